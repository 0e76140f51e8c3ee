package reconciler_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/status"
)

var waiting = reconciler.Options{Children: reconciler.Children{Wait: true}, Backoff: every(time.Hour), Drain: -1}

// report writes a status as the object's controller would.
func (o *operator) report(obj client.Object, format string, args ...any) {
	o.t.Helper()
	patch, err := yaml.ToJSON(fmt.Appendf(nil, "status: "+strings.ReplaceAll(format, "\t", " "), args...))
	tc.Must(o.t, err)
	tc.Must(o.t, o.Status().Patch(o.t.Context(), obj, client.RawPatch(types.MergePatchType, patch)))
}

func (o *operator) scale(available int) {
	o.t.Helper()
	web := o.manifest("web")
	o.Read(web)
	o.report(web, `{observedGeneration: %d, replicas: 2, updatedReplicas: 2, readyReplicas: %d, availableReplicas: %[2]d,
		conditions: [{type: Available, status: "True"}, {type: Progressing, status: "True", reason: NewReplicaSetAvailable}]}`,
		web.GetGeneration(), available)
}

// awaitUnhealthy waits for Ready to be False with this message, in which NS stands for the namespace.
func (o *operator) awaitUnhealthy(w *unstructured.Unstructured, message string) {
	o.t.Helper()
	o.Eventually(func() error {
		ready := o.Await(w, "Ready", metav1.ConditionFalse)
		if ready.Reason != "ChildNotReady" || !strings.Contains(ready.Message, strings.ReplaceAll(message, "NS", o.Namespace)) {
			return fmt.Errorf("Ready is %+v, want %q", ready, message)
		}
		return nil
	})
	o.Await(w, "Reconciling", metav1.ConditionTrue)
}

func TestReadyFollowsTheWorkloadWithNoRunAndNoWorker(t *testing.T) {
	t.Parallel()
	o, opts := newOperator(t), waiting
	opts.Workers, opts.Status = 1, status.Join(status.Legacy(), status.Standard())
	opts.Triggers.Tracking.IgnoreChildren = true
	var readyTooSoon, healthy atomic.Bool
	o.intercept(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		resp, err := next.RoundTrip(req)
		if w := tc.Widget(o.Namespace, "w", nil); strings.HasSuffix(req.URL.Path, "/w/status") && !healthy.Load() {
			o.Read(w)
			readyTooSoon.CompareAndSwap(false, status.Standard().Succeeded(w.Object["status"].(fields), w.GetGeneration()))
		}
		return resp, err
	})
	o.start(func(ctx context.Context, req runner.Request) (runner.Result, error) {
		res, err := o.build(ctx, req)
		res.Message = "all made"
		return res, err
	}, opts)
	w := o.widget("w", fields{"want": "main web"})
	o.awaitUnhealthy(w, "Deployment NS/web: 0 of 2 available")
	o.Await(w, "Successful", metav1.ConditionTrue)
	o.Await(o.widget("blocker", fields{"end": "hangs"}), "Ready", metav1.ConditionUnknown)

	o.scale(1)
	o.awaitUnhealthy(w, "Deployment NS/web: 1 of 2 available")
	tc.Equal(t, readyTooSoon.Load(), false)
	healthy.Store(true)
	for range 2 {
		o.scale(2)
		tc.Equal(t, o.Await(w, "Ready", metav1.ConditionTrue).Message, "all made")
		o.scale(0)
		o.awaitUnhealthy(w, "0 of 2 available")
	}
	o.Remove(o.manifest("web"))
	o.awaitUnhealthy(w, "Deployment NS/web: it is missing")
	o.expect("w", "spec")
}

func TestAfterARestartReadyFollowsBeforeTheFirstRun(t *testing.T) {
	t.Parallel()
	o, opts := newOperator(t), waiting
	opts.Workers = 1
	stop := o.start(o.build, opts)
	w := o.widget("w", fields{"want": "web"})
	o.scale(2)
	o.Await(w, "Ready", metav1.ConditionTrue)
	stop()
	o.scale(0)
	o.widget("blocker", fields{"end": "hangs"})
	o.start(o.build, opts)
	o.awaitUnhealthy(w, "0 of 2 available")
}

func TestAPodsTroubleReachesTheMessage(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	o.intercept(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if strings.HasSuffix(req.URL.Path, "/pods") && req.URL.Query().Has("watch") {
			t.Error("Pods are watched")
		}
		return next.RoundTrip(req)
	})
	o.start(o.build, waiting)
	w := o.widget("w", fields{"want": "web"})
	o.awaitUnhealthy(w, "0 of 2 available")
	pod := &corev1.Pod{ObjectMeta: o.child("web-1").ObjectMeta, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "c", Image: "i"}}}}
	pod.Labels = map[string]string{"app": "a"}
	o.Put(pod)
	o.report(pod, `{containerStatuses: [{name: c, state: {waiting: {reason: ImagePullBackOff, message: no such image}}}]}`)
	o.awaitUnhealthy(w, "Deployment NS/web: 0 of 2 available: Pod web-1: ImagePullBackOff: no such image")
}

func TestJobsClaimsAndCustomResources(t *testing.T) {
	t.Parallel()
	o, opts := newOperator(t), waiting
	shared.Get(t).Install(t, tc.Definition("Part"))
	o.Put(&storagev1.StorageClass{
		ObjectMeta: metav1.ObjectMeta{Name: o.Namespace}, Provisioner: "x.io/p", VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer),
	})
	opts.Children.Health = func(child *unstructured.Unstructured) (string, bool) {
		if child.GetName() == "panics" {
			panic("oops")
		}
		return child.GetLabels()["problem"], child.GetName() == "main"
	}
	opts.Triggers.Tracking.IgnoreChildren = true
	o.start(o.build, opts)
	w := o.ready("w", fields{"want": "claim main"})
	main := o.manifest("main")
	o.Edit(main, func() { main.SetLabels(map[string]string{"problem": "wrong"}) })
	o.awaitUnhealthy(w, "ConfigMap NS/main: wrong")

	o.setSpec(w, fields{"want": "panics"})
	o.awaitUnhealthy(w, "judging its health panicked: oops")

	o.setSpec(w, fields{"want": "part"})
	o.awaitUnhealthy(w, "Part NS/part: it has no status yet")
	o.report(o.manifest("part"), `{conditions: [{type: Ready, status: "True"}]}`)
	o.Await(w, "Ready", metav1.ConditionTrue)

	o.setSpec(w, fields{"want": "job"})
	o.awaitUnhealthy(w, "Job NS/job: it has not completed")
	o.report(o.manifest("job"), `{startTime: "2026-01-01T00:00:00Z", conditions: [{type: FailureTarget, status: "True"},
		{type: Failed, status: "True", reason: BackoffLimitExceeded}]}`)
	o.awaitUnhealthy(w, "Job NS/job: it has failed: BackoffLimitExceeded")
	tc.Equal(t, len(w.Object["status"].(fields)["conditions"].([]any)), 3) // with Revision, and not Stalled
	o.expect("w", "spec", "spec", "spec", "spec")
}

func TestAChildThatMayNotBeReadNamesTheRule(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	o.restrict(rule("apps", "deployments", "create", "patch"))
	o.start(o.build, waiting)
	o.awaitUnhealthy(o.widget("w", fields{"want": "web", "apply": true}), `resources: ["deployments"], verbs: ["get"]`)
}

func TestAChildWithoutAStatusCostsNoRequest(t *testing.T) {
	t.Parallel()
	requestsWith := func(opts reconciler.Options) int32 {
		o := newOperator(t)
		var count atomic.Int32
		o.intercept(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
			path := req.URL.Path
			if strings.HasSuffix(path, "/main") || strings.Contains(path, "/widgets/w") || strings.HasPrefix(path, "/apis/apps/") {
				count.Add(1)
			}
			return next.RoundTrip(req)
		})
		o.start(o.build, opts)
		o.ready("w", fields{"want": "main"})
		o.settle()
		return count.Load()
	}
	tc.Equal(t, requestsWith(waiting), requestsWith(reconciler.Options{}))
}

func TestWithoutTheRightToStoreTheChildrenReadyStillFollows(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	_, o.Config = shared.Get(t).User(t, o.Namespace,
		rule("apps", "deployments", "get", "list", "watch", "create"), rule("", "events", "create", "patch"),
		rule(tc.Group, "widgets", "get", "list", "watch"), rule(tc.Group, "widgets/status", "patch"))
	o.start(o.build, waiting)
	w := o.widget("w", fields{"want": "web"})
	o.awaitUnhealthy(w, "0 of 2 available")
	o.awaitNotice("HealthNotStored", `resources: ["widgets"], verbs: ["patch"]`)
	o.scale(2)
	o.Await(w, "Ready", metav1.ConditionTrue)
}
