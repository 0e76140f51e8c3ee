package main

import (
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler/gateway"
	"github.com/playloop-io/playloop/reconciler/reconcilertest"
	"github.com/playloop-io/playloop/runner/ansible"
)

var shared = testcluster.Shared{Options: testcluster.Options{CRDs: []string{"config/crd.yaml"}}}

func TestMain(m *testing.M) { shared.Main(m) }

func TestThePartsWorkAlone(t *testing.T) {
	cluster := shared.Get(t)
	project, err := ansible.Open(t.Context(), ansible.Config{FS: roles})
	testcluster.Must(t, err)
	t.Cleanup(project.Close)
	var seen reconcilertest.Recorder
	c := reconcilertest.Connect(t, cluster.Config, nil)
	var r *bannerReconciler
	c.Start(func(mgr ctrl.Manager) error {
		gate, err := gateway.New(mgr, gateway.Options{})
		testcluster.Must(t, err)
		t.Cleanup(gate.Close)
		r, err = setup(mgr, gate, project, &seen)
		return err
	})

	cluster.Kubectl(t, "apply", "-f", "config/sample.yaml")
	banner := newBanner()
	banner.SetNamespace("default")
	banner.SetName("maintenance")
	c.Await(banner, "Published", metav1.ConditionTrue)
	if want := []string{"Gathering Facts: ok", "Check the length: ok", "Publish the banner: changed"}; !slices.Equal(seen.Tasks()[:3], want) {
		t.Errorf("the tasks were %q", seen.Tasks())
	}
	child := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "maintenance"}}
	c.Read(child)
	testcluster.Equal(t, child.OwnerReferences[0].UID, banner.GetUID())

	// It waits for the health of its children, and then follows it.
	c.Edit(banner, func() { banner.Object["spec"] = map[string]any{"text": "Back soon", "serve": true} })
	testcluster.Contains(t, c.Await(banner, "Published", metav1.ConditionFalse).Message, "Deployment default/maintenance: 0 of 1")
	server := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "maintenance"}}
	c.Read(server)
	server.Status = appsv1.DeploymentStatus{
		ObservedGeneration: server.Generation, Replicas: 1, UpdatedReplicas: 1, ReadyReplicas: 1, AvailableReplicas: 1,
		Conditions: []appsv1.DeploymentCondition{
			{Type: appsv1.DeploymentAvailable, Status: corev1.ConditionTrue},
			{Type: appsv1.DeploymentProgressing, Status: corev1.ConditionTrue, Reason: "NewReplicaSetAvailable"},
		},
	}
	server.ResourceVersion = ""
	testcluster.Must(t, c.Status().Patch(t.Context(), server, client.Merge))
	c.Await(banner, "Published", metav1.ConditionTrue)

	// A preview shows what an edit would change and prune, and writes nothing.
	edited := banner.DeepCopy()
	edited.Object["spec"] = map[string]any{"text": "Back", "serve": false}
	diffs, err := r.preview(t.Context(), edited)
	testcluster.Must(t, err)
	if len(diffs) != 2 || diffs[0].After.Object["data"].(map[string]any)["text"] != "Back" || !diffs[1].Pruned {
		t.Errorf("the preview has %v", diffs)
	}
	c.Read(child)
	c.Read(server)
	testcluster.Equal(t, child.Data["text"], "Back soon")

	c.Edit(banner, func() { banner.Object["spec"] = edited.Object["spec"] })
	c.AwaitGone(server)

	c.Edit(banner, func() { banner.Object["spec"] = map[string]any{"text": strings.Repeat("x", 81)} })
	if got := c.Await(banner, "Published", metav1.ConditionFalse).Message; !strings.HasPrefix(got, "spec.text has 81 characters") {
		t.Errorf("the message is %q", got)
	}

	c.Remove(banner)
	c.AwaitGone(child)
}
