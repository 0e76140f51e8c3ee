package reconcilertest_test

import (
	"bytes"
	"errors"
	"fmt"
	"net/url"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/util/exec"
	kstatus "sigs.k8s.io/cli-utils/pkg/kstatus/status"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/cluster"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler/gateway"
	"github.com/playloop-io/playloop/reconciler/reconcilertest"
	"github.com/playloop-io/playloop/reconciler/reconcilertest/verify"
)

func TestTheStandIn(t *testing.T) {
	onBoth(t, func(t *testing.T, c *reconcilertest.Cluster) {
		t.Run("workloads", func(t *testing.T) { testWorkloads(t, c) })
		t.Run("garbage", func(t *testing.T) { testGarbage(t, c) })
	})
}

func templateOf(app string) (*metav1.LabelSelector, corev1.PodTemplateSpec) {
	labels := map[string]string{"app": app}
	return &metav1.LabelSelector{MatchLabels: labels}, corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: labels},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "image"}}},
	}
}

func podsOf(t *testing.T, c *reconcilertest.Cluster, app string) (pods []string) {
	var list corev1.PodList
	tc.Must(t, c.List(t.Context(), &list, client.MatchingLabels{"app": app}))
	for _, pod := range list.Items {
		pods = append(pods, fmt.Sprint(pod.Spec.Containers[0].Image, " ", pod.Status.Phase))
	}
	return pods
}

func testWorkloads(t *testing.T, c *reconcilertest.Cluster) {
	web, db, agent := &appsv1.Deployment{ObjectMeta: named("web")}, &appsv1.StatefulSet{ObjectMeta: named("db")}, &appsv1.DaemonSet{ObjectMeta: named("agent")}
	web.Spec.Selector, web.Spec.Template = templateOf("web")
	db.Spec.Selector, db.Spec.Template = templateOf("db")
	agent.Spec.Selector, agent.Spec.Template = templateOf("agent")
	web.Spec.Replicas, db.Spec.Replicas = new(int32(2)), new(int32(2))
	db.Spec.VolumeClaimTemplates = []corev1.PersistentVolumeClaim{{ObjectMeta: metav1.ObjectMeta{Name: "data"}, Spec: corev1.PersistentVolumeClaimSpec{
		AccessModes: []corev1.PersistentVolumeAccessMode{"ReadWriteOnce"},
		Resources:   corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{"storage": resource.MustParse("1Gi")}},
	}}}
	c.Put(web) // before it is at work
	defer c.StandIn()()
	once, claim := job("once"), &corev1.PersistentVolumeClaim{ObjectMeta: named("data-db-1")}
	for _, obj := range []client.Object{db, agent, once} {
		c.Put(obj)
	}
	for _, obj := range []client.Object{web, db, agent, once, claim, &corev1.Pod{ObjectMeta: named("db-1")}} {
		c.Eventually(func() error {
			c.Read(obj)
			content, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(obj)
			raw := &unstructured.Unstructured{Object: content}
			kind, _ := c.GroupVersionKindFor(obj)
			raw.SetGroupVersionKind(kind)
			if verdict, err := kstatus.Compute(raw); err != nil || verdict.Status != kstatus.CurrentStatus {
				return fmt.Errorf("%s is %v (%w)", obj.GetName(), verdict, err)
			}
			return nil
		})
	}
	tc.Equal(t, once.Status.Conditions[1].Type, batchv1.JobComplete)
	tc.Equal(t, podsOf(t, c, "web"), []string{"image Running", "image Running"})

	for command, want := range map[string]corev1.PodPhase{"sleep": corev1.PodRunning, "migrate": corev1.PodSucceeded} {
		pod := &corev1.Pod{ObjectMeta: named(command), Spec: job("").Spec.Template.Spec}
		pod.Spec.Containers[0].Command = []string{command}
		c.Put(pod)
		c.Read(pod)
		tc.Equal(t, pod.Status.Phase, want)
	}
	c.Edit(claim, func() { claim.Spec.Resources.Requests["storage"] = resource.MustParse("2Gi") })

	// It acts before a write is answered.
	c.Edit(web, func() { web.Spec.Replicas, web.Spec.Template.Spec.Containers[0].Image = new(int32(1)), "new" })
	tc.Equal(t, podsOf(t, c, "web"), []string{"new Running"})
	c.Remove(&corev1.Pod{ObjectMeta: named("db-0")})
	tc.Equal(t, podsOf(t, c, "db"), []string{"image Running", "image Running"})
	c.Remove(db)
	tc.Equal(t, podsOf(t, c, "db"), nil)
	c.Remove(claim)
}

func testGarbage(t *testing.T, c *reconcilertest.Cluster) {
	owned := func(name string, owners ...*corev1.ConfigMap) *corev1.ConfigMap {
		obj := configMap(name, "v")
		for _, owner := range owners {
			obj.OwnerReferences = append(obj.OwnerReferences, metav1.OwnerReference{APIVersion: "v1", Kind: "ConfigMap", Name: owner.Name, UID: owner.UID})
		}
		c.Put(obj)
		return obj
	}
	a, b, orphaning, waiting := owned("a"), owned("b"), owned("orphaning"), owned("waiting")
	grandchild := owned("grandchild", owned("child", a))
	owned("shared", a, b)
	owned("orphan", orphaning)
	owned("awaited", waiting)
	c.Remove(a)
	c.StandIn()
	c.AwaitGone(grandchild)
	tc.Must(t, c.Delete(t.Context(), orphaning, client.PropagationPolicy(metav1.DeletePropagationOrphan)))
	tc.Must(t, c.Delete(t.Context(), waiting, client.PropagationPolicy(metav1.DeletePropagationForeground)))
	tc.Equal(t, describe(t, c), "b=v orphan=v shared=v")
}

func TestTheStandInAnswersExecInBothProtocols(t *testing.T) {
	tc.NeedsTools(t)
	c := reconcilertest.Envtest(t, nil)
	c.StandIn(verify.Answer{Command: "^db --version$", Stdout: "7\n"}, verify.Answer{Command: "fail", Stderr: "no", ExitCode: 3})
	_, template := templateOf("p")
	c.Put(&corev1.Pod{ObjectMeta: named("p"), Spec: template.Spec})
	var config *rest.Config
	c.Start(func(mgr ctrl.Manager) error { config = mgr.GetConfig(); return nil })
	gate, err := gateway.New(must(cluster.New(config)), gateway.Options{})
	tc.Must(t, err)
	defer gate.Close()
	owner := configMap("owner", "v")
	c.Put(owner)
	session, err := gate.Open(t.Context(), owner)
	tc.Must(t, err)
	defer session.Close()
	through := must(session.Config())

	for _, protocol := range []string{"WebSocket", "SPDY"} {
		run := func(pod, command string) string {
			address := through.Host + "/api/v1/namespaces/default/pods/" + pod + "/exec?stdout=true&stderr=true&" + command
			executor := must(remotecommand.NewWebSocketExecutor(through, "GET", address))
			if protocol == "SPDY" {
				executor = must(remotecommand.NewSPDYExecutor(through, "POST", must(url.Parse(address))))
			}
			var stdout, stderr bytes.Buffer
			err := executor.StreamWithContext(t.Context(), remotecommand.StreamOptions{Stdout: &stdout, Stderr: &stderr})
			if exit, ok := errors.AsType[exec.CodeExitError](err); ok {
				return fmt.Sprint(stderr.String(), " ", exit.Code)
			}
			return fmt.Sprint(stdout.String(), err)
		}
		tc.Equal(t, run("p", "command=db&command=--version"), "7\n<nil>")
		tc.Equal(t, run("p", "command=fail"), "no 3")
		tc.Equal(t, run("p", "command=other"), "<nil>")
		tc.Contains(t, run("absent", "command=other"), "not found")
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
