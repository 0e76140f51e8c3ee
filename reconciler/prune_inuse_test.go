package reconciler_test

import (
	"context"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/runner"
)

func TestARunningJobStaysWithItsRightsUntilItEnds(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	const rest, dropped = "main a b c d", "account role binding job"
	o.start(o.build, pruning)
	w := o.ready("w", fields{"want": rest + " " + dropped})
	o.want(w, fields{"want": rest})
	tc.Equal(t, o.existing(dropped), dropped)
	for child, why := range map[string]string{
		"/job ": "still running", "/account ": "/job refers to it", "/binding ": "gives rights", "/role ": "/binding refers to it",
	} {
		tc.Equal(t, o.awaitNotice("NotPruned", child+"is no longer used", why), 1)
	}

	o.complete(o.manifest("job"))
	for name := range strings.FieldsSeq(dropped) {
		o.AwaitGone(o.manifest(name))
	}
	o.settle()
	o.expect("w", "spec", "confirmation", "spec", "confirmation")
}

// mounting applies the Deployment "web" with the ConfigMap that spec.mount names.
func (o *operator) mounting(ctx context.Context, req runner.Request) (runner.Result, error) {
	c, _ := req.Cluster.Client()
	web := o.manifest("web")
	volumes := []any{fields{"name": "v", "configMap": fields{"name": spec(req, "mount")}}}
	tc.Must(o.t, unstructured.SetNestedSlice(web.Object, volumes, "spec", "template", "spec", "volumes"))
	if err := c.Apply(ctx, client.ApplyConfigurationFromUnstructured(web), client.FieldOwner("role")); err != nil {
		return runner.Result{}, err
	}
	return o.build(ctx, req)
}

func TestWhatARemainingWorkloadRefersToStays(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	o.start(o.mounting, pruning)
	w := o.ready("w", fields{"want": "old other", "mount": "old"})
	o.want(w, fields{"want": "", "mount": "old"})
	tc.Equal(t, o.existing("old other"), "old")
	o.awaitNotice("NotPruned", "/old", "/web refers to it")
}

func TestTheOldConfigMapStaysUntilTheRollOutHasEnded(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	o.start(o.mounting, pruning)
	w, web := o.ready("w", fields{"want": "old", "mount": "old"}), o.manifest("web")
	o.report(web, `{observedGeneration: 1, replicas: 2, updatedReplicas: 2, readyReplicas: 2, availableReplicas: 2}`)
	o.want(w, fields{"want": "new", "mount": "new"})
	tc.Equal(t, o.existing("old new"), "old new")
	o.awaitNotice("NotPruned", "/old", "roll-out of Deployment")

	pod := &corev1.Pod{ObjectMeta: o.child("straggler").ObjectMeta, Spec: corev1.PodSpec{Containers: []corev1.Container{{
		Name: "c", Image: "i",
		EnvFrom: []corev1.EnvFromSource{{ConfigMapRef: &corev1.ConfigMapEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: "old"}}}},
	}}}}
	o.Put(pod)
	o.report(web, `{observedGeneration: 2}`)
	o.awaitNotice("NotPruned", "/old", "/straggler refers to it")
	o.Remove(pod)
	o.awaitNotice("Pruned", "/old")
}

func TestARunningJobKeepsItsRightsThoughItsAccountIsNotDropped(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	const rest, dropped = "main a b c account", "role binding job"
	o.start(o.build, pruning)
	w := o.ready("w", fields{"want": rest + " " + dropped})
	o.want(w, fields{"want": rest})
	tc.Equal(t, o.existing(dropped), dropped)
	o.complete(o.manifest("job"))
	for name := range strings.FieldsSeq(dropped) {
		o.AwaitGone(o.manifest(name))
	}
}
