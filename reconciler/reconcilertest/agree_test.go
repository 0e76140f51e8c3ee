package reconcilertest_test

import (
	"fmt"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	nodev1 "k8s.io/api/node/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	appsv1apply "k8s.io/client-go/applyconfigurations/apps/v1"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
	metav1apply "k8s.io/client-go/applyconfigurations/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler/reconcilertest"
)

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: "default", Name: name} }

func deployment(name, container string) *appsv1apply.DeploymentApplyConfiguration {
	labels := map[string]string{"app": name}
	return appsv1apply.Deployment(name, "default").WithSpec(appsv1apply.DeploymentSpec().
		WithSelector(metav1apply.LabelSelector().WithMatchLabels(labels)).
		WithTemplate(corev1apply.PodTemplateSpec().WithLabels(labels).
			WithSpec(corev1apply.PodSpec().WithContainers(corev1apply.Container().WithName(container).WithImage("image")))))
}

func job(name string) *batchv1.Job {
	pod := corev1.PodSpec{RestartPolicy: "Never", Containers: []corev1.Container{{Name: "main", Image: "image"}}}
	return &batchv1.Job{ObjectMeta: named(name), Spec: batchv1.JobSpec{Template: corev1.PodTemplateSpec{Spec: pod}}}
}

func site(name string) *unstructured.Unstructured {
	obj := note()
	obj.SetName(name)
	return obj
}

// testAnswers has what each of a few requests must lead to, on either server. Each uses objects of its own.
func testAnswers(t *testing.T, c *reconcilertest.Cluster) {
	ctx, reason := t.Context(), apierrors.ReasonForError
	containers := func(name string) (names []string) {
		d := &appsv1.Deployment{ObjectMeta: named(name)}
		c.Read(d)
		for _, each := range d.Spec.Template.Spec.Containers {
			names = append(names, each.Name)
		}
		return names
	}
	for _, row := range []struct {
		name, want string
		send       func() []any
	}{
		{"a second manager's apply merges a list", "[[main side] [main other]]", func() []any {
			tc.Must(t, c.Apply(ctx, deployment("merged", "main"), client.FieldOwner("one")))
			tc.Must(t, c.Apply(ctx, deployment("merged", "side"), client.FieldOwner("two")))
			both := containers("merged")
			tc.Must(t, c.Apply(ctx, deployment("merged", "other"), client.FieldOwner("two")))
			return []any{both, containers("merged")}
		}},
		{"an apply counts generations, and the same again changes nothing", "[1 true 2]", func() []any {
			first, same, other := deployment("counted", "a"), deployment("counted", "a"), deployment("counted", "b")
			for _, each := range []*appsv1apply.DeploymentApplyConfiguration{first, same, other} {
				tc.Must(t, c.Apply(ctx, each, client.FieldOwner("one")))
			}
			return []any{*first.Generation, *first.ResourceVersion == *same.ResourceVersion, *other.Generation}
		}},
		{"an apply of the status changes only that", "[3 1 [main] NotFound]", func() []any {
			tc.Must(t, c.Apply(ctx, deployment("status", "main"), client.FieldOwner("one")))
			status := deployment("status", "other").WithStatus(appsv1apply.DeploymentStatus().WithReplicas(3))
			tc.Must(t, c.Status().Apply(ctx, status, client.FieldOwner("two")))
			missing := c.Status().Apply(ctx, deployment("absent", "main"), client.FieldOwner("two"))
			return []any{*status.Status.Replicas, *status.Generation, containers("status"), reason(missing)}
		}},
		{"the status of a custom kind is apart from the rest", "[ here 1]", func() []any {
			obj := site("apart")
			obj.Object["status"] = map[string]any{"url": "lost"}
			c.Put(obj)
			url := func() string { url, _, _ := unstructured.NestedString(obj.Object, "status", "url"); return url }
			created, applied := url(), site("apart")
			applied.Object["status"] = map[string]any{"url": "here"}
			tc.Must(t, c.Status().Apply(ctx, client.ApplyConfigurationFromUnstructured(applied), client.FieldOwner("one")))
			c.Edit(obj, func() { obj.Object["status"] = map[string]any{"url": "lost"} })
			return []any{created, url(), obj.GetGeneration()}
		}},
		{"cluster-scoped kinds", "[<nil> <nil>]", func() []any {
			name := metav1.ObjectMeta{Name: "class"}
			return []any{
				c.Create(ctx, &networkingv1.IngressClass{ObjectMeta: name, Spec: networkingv1.IngressClassSpec{Controller: "a.io/b"}}),
				c.Create(ctx, &nodev1.RuntimeClass{ObjectMeta: name, Handler: "h"}),
			}
		}},
		{"a creationTimestamp is set, and stays", "[false true]", func() []any {
			first, second := configMap("timed", "a"), configMap("timed", "b")
			c.Put(first)
			tc.Must(t, c.Update(ctx, second))
			return []any{first.CreationTimestamp.IsZero(), first.CreationTimestamp.Equal(&second.CreationTimestamp)}
		}},
		{"stringData becomes data", "[map[] a b]", func() []any {
			secret := &corev1.Secret{ObjectMeta: named("plain"), StringData: map[string]string{"one": "a"}}
			c.Put(secret)
			tc.Must(t, c.Apply(ctx, corev1apply.Secret("plain", "default").WithStringData(map[string]string{"two": "b"}), client.FieldOwner("one")))
			c.Read(secret)
			return []any{secret.StringData, string(secret.Data["one"]), string(secret.Data["two"])}
		}},
		{"an update that changes nothing, a stale one, and one of a custom kind with no version", "[true Conflict Invalid]", func() []any {
			obj := configMap("versioned", "a")
			c.Put(obj)
			stale := obj.DeepCopy()
			tc.Must(t, c.Update(ctx, obj))
			same := obj.ResourceVersion == stale.ResourceVersion
			c.Edit(obj, func() { obj.Data["v"] = "b" })
			c.Put(site("versioned"))
			return []any{same, reason(c.Update(ctx, stale)), reason(c.Update(ctx, site("versioned")))}
		}},
		{"the forms of a patch", "[[side main] UnsupportedMediaType Invalid]", func() []any {
			tc.Must(t, c.Apply(ctx, deployment("patched", "main"), client.FieldOwner("one")))
			d := &appsv1.Deployment{ObjectMeta: named("patched")}
			strategic := client.RawPatch(types.StrategicMergePatchType, []byte(`{"spec":{"template":{"spec":{"containers":[{"name":"side","image":"i"}]}}}}`))
			tc.Must(t, c.Patch(ctx, d, strategic))
			c.Put(site("patched"))
			failing := client.RawPatch(types.JSONPatchType, []byte(`[{"op":"test","path":"/metadata/name","value":"other"}]`))
			return []any{containers("patched"), reason(c.Patch(ctx, site("patched"), strategic)), reason(c.Patch(ctx, d, failing))}
		}},
		{"finalizers hold an object, and no more can be added", "[2 Invalid NotFound]", func() []any {
			obj := site("held")
			obj.SetFinalizers([]string{"a.io/one"})
			c.Put(obj)
			tc.Must(t, c.Delete(ctx, obj))
			c.Read(obj)
			generation, more := obj.GetGeneration(), obj.DeepCopy()
			more.SetFinalizers([]string{"a.io/one", "a.io/two"})
			refused := c.Update(ctx, more)
			c.Edit(obj, func() { obj.SetFinalizers(nil) })
			return []any{generation, reason(refused), reason(c.Get(ctx, client.ObjectKeyFromObject(obj), obj))}
		}},
		{"a deletion that is left to the garbage collector", "[[orphan] [foregroundDeletion]]", func() []any {
			orphaning, waiting := job("orphaning"), job("waiting")
			c.Put(orphaning)
			c.Put(waiting)
			tc.Must(t, c.Delete(ctx, orphaning))
			tc.Must(t, c.Delete(ctx, waiting, client.PropagationPolicy(metav1.DeletePropagationForeground)))
			c.Read(orphaning)
			c.Read(waiting)
			return []any{orphaning.Finalizers, waiting.Finalizers}
		}},
		{"300 objects in protobuf, listed in pages and deleted at once under a watch", "[200 100 300]", func() []any {
			config := rest.CopyConfig(c.Config)
			config.ContentType = "application/vnd.kubernetes.protobuf"
			at, many := kubernetes.NewForConfigOrDie(config).CoreV1().ConfigMaps("default"), metav1.ListOptions{LabelSelector: "many"}
			for range 300 {
				_, err := at.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "m-", Labels: map[string]string{"many": ""}}}, metav1.CreateOptions{})
				tc.Must(t, err)
			}
			first, err := at.List(ctx, metav1.ListOptions{LabelSelector: "many", Limit: 200})
			tc.Must(t, err)
			second, err := at.List(ctx, metav1.ListOptions{LabelSelector: "many", Continue: first.Continue})
			tc.Must(t, err)
			changes, err := at.Watch(ctx, metav1.ListOptions{LabelSelector: "many", ResourceVersion: first.ResourceVersion})
			tc.Must(t, err)
			defer changes.Stop()
			tc.Must(t, at.DeleteCollection(ctx, metav1.DeleteOptions{}, many))
			deleted := 0
			for deleted < 300 && (<-changes.ResultChan()).Type == watch.Deleted {
				deleted++
			}
			return []any{len(first.Items), len(second.Items), deleted}
		}},
	} {
		if got := fmt.Sprint(row.send()); got != row.want {
			t.Errorf("%s: got %s, want %s", row.name, got, row.want)
		}
	}
}
