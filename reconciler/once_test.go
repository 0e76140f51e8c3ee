package reconciler_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v4"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler"
	"github.com/playloop-io/playloop/reconciler/finalizer"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/status"
)

func newOneShots(t *testing.T) *fleet {
	f := newFleet(t, 0)
	f.opts.Triggers.Once = true
	f.opts.Backoff = func() backoff.BackOff { return backoff.WithMaxRetries(backoff.NewConstantBackOff(time.Millisecond), 1) }
	return f
}

// backUp makes a child, and fails for an object whose name says so.
func backUp(ctx context.Context, req runner.Request) (runner.Result, error) {
	if _, err := stampChild(ctx, req); err != nil || strings.HasPrefix(req.Object.GetName(), "failing") {
		return runner.Result{}, errors.Join(err, errors.New("no space"))
	}
	return runner.Result{Message: "saved", Status: fields{"location": "s3"}, RequeueAfter: time.Millisecond}, nil
}

// restore replaces an object by what a backup has of it, under a name.
func (f *fleet) restore(obj *unstructured.Unstructured, name string) *unstructured.Unstructured {
	f.Read(obj)
	restored := tc.Object(f.kind, f.Namespace, name, nil)
	restored.SetAnnotations(obj.GetAnnotations())
	if name == obj.GetName() {
		f.Remove(obj)
	}
	f.Put(restored)
	return restored
}

func TestAnObjectThatRunsOnceNeverRunsAgainByItself(t *testing.T) {
	t.Parallel()
	f := newOneShots(t)
	f.opts.Children.Prune, f.opts.Rollout.MaxUnready, f.opts.Triggers.Annotations = true, 1, true
	f.opts.Triggers.Resync = func(client.Object) time.Duration { return time.Millisecond }
	cleanups := &atomic.Int32{}
	f.opts.Finalizers = finalizer.Chain{finalizer.New("x.io/f", runner.Func(func(context.Context, runner.Request) (runner.Result, error) {
		cleanups.Add(1)
		return runner.Result{}, nil
	}))}
	f.ship("v1", backUp)
	w := f.widget("w", fields{"n": "1"})
	f.awaitReady(w)
	f.expect("w", "spec")
	f.Read(f.child("w"))

	f.Remove(f.child("w"))
	f.Edit(w, func() {
		w.SetAnnotations(labels.Merge(w.GetAnnotations(), labels.Set{reconciler.PausedAnnotation: "true"}))
	})
	f.Await(w, "Paused", metav1.ConditionTrue)
	f.Edit(w, func() { w.SetAnnotations(nil) }) // as kubectl replace does
	f.awaitRecord("w", `"state":"succeeded"`)
	f.awaitGauge("ready=1")
	f.setSpec(w, fields{"n": "2"})
	tc.Contains(t, f.AwaitEvent(w, "EditIgnored"), "runs only once", reconciler.RunAnnotation)
	tc.Equal(t, f.Await(w, "Ready", metav1.ConditionTrue).Message, "saved")
	if shown := fmt.Sprint(w.Object["status"]); strings.Contains(shown, "Paused") || !strings.Contains(shown, "location:s3") {
		t.Error(shown)
	}
	f.expect("w")

	f.ship("v2", backUp)
	f.awaitGauge("ready=1")
	f.settle()
	f.expect("w")
	f.awaitCondition("w", "Revision", "v1")

	w = f.get("w")
	tc.Equal(t, f.Rerun(w), status.Succeeded)
	f.awaitIdle("w")
	f.expect("w", "requested")
	f.Read(f.child("w"))
	f.awaitCondition("w", "Revision", "v2")
	f.Remove(w)
	tc.Equal(t, cleanups.Load(), 1)
	f.expect("w")
	if strings.Contains(f.Log(), "Pruned") {
		t.Error("pruning has looked at its children")
	}
}

func TestAVerdictOutlastsARestartAndARestore(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		policy            status.Policy
		succeeded, failed string
	}{{status.Standard(), "Ready", "Stalled"}, {status.Legacy(), "Successful", "Failure"}} {
		f := newOneShots(t)
		f.opts.Status = c.policy
		f.ship("v1", backUp)
		w, failing := f.widget("w", nil), f.widget("failing", nil)
		f.expect("failing", "spec", "retry")
		f.awaitCondition("failing", c.failed, "no space (no retries left after 2 attempts)")
		f.Await(w, c.succeeded, metav1.ConditionTrue)

		user := "restarted-" + f.Namespace
		f.Config = shared.Get(t).Audited(t, user)
		f.ship("v2", backUp)
		f.awaitGauge("ready=1 stalled=1")
		f.stop()
		writes, _ := shared.Get(t).Writes(t, user)
		tc.Equal(t, writes, nil)

		w, failing = f.restore(w, "w"), f.restore(failing, "failing")
		f.ship("v2", backUp)
		f.Await(w, c.succeeded, metav1.ConditionTrue)
		f.awaitCondition("w", "Revision", "v1")
		f.awaitCondition("failing", c.failed, "no space (no retries left after 2 attempts)")
		f.Await(f.restore(w, "copy"), c.succeeded, metav1.ConditionTrue)
		tc.Equal(t, f.reached(), []string{"copy"})
		tc.Equal(t, f.Rerun(failing), status.Failed)
		f.expect("failing", "requested", "retry")
	}
}

func TestARunThatIsCutOffIsRepeatedButNotAfterARestore(t *testing.T) {
	t.Parallel()
	f := newOneShots(t)
	f.opts.Drain = -1
	f.ship("v1", func(ctx context.Context, _ runner.Request) (runner.Result, error) {
		<-ctx.Done()
		return runner.Result{}, ctx.Err()
	})
	w, restored := f.widget("w", nil), f.widget("restored", nil)
	f.Await(w, "Ready", metav1.ConditionUnknown)
	f.Await(restored, "Ready", metav1.ConditionUnknown)
	f.stop()
	restored = f.restore(restored, "restored")
	f.ship("v1", backUp)
	f.Await(w, "Ready", metav1.ConditionTrue)
	tc.Equal(t, f.Await(restored, "Stalled", metav1.ConditionTrue).Reason, "MayHaveRun")
	tc.Equal(t, f.reached(), []string{"w"})
	tc.Equal(t, f.Rerun(restored), status.Succeeded)
}

func TestObjectsThatRanBeforeTheirKindRanOnceAreDone(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 0)
	f.opts.Status = status.Legacy()
	f.create("w failing")
	f.ship("v1", backUp)
	f.Await(f.get("w"), "Successful", metav1.ConditionTrue)
	f.Await(f.get("failing"), "Failure", metav1.ConditionTrue)
	f.opts.Triggers.Once = true
	f.ship("v2", succeed)
	f.awaitRecord("w", `"state":"succeeded"`)
	f.awaitRecord("failing", `"state":"succeeded"`)
	tc.Equal(t, f.reached(), []string{"failing"})

	f.Start(func(mgr ctrl.Manager) error {
		r, err := reconciler.New(mgr, tc.Widget("", "", nil), runner.Func(backUp), f.opts)
		tc.Must(t, err)
		for name, want := range map[string]int{"w": 0, "new": 1} {
			obj := tc.Widget(f.Namespace, name, nil)
			changes, err := r.Preview(t.Context(), obj)
			tc.Must(t, err)
			tc.Equal(t, len(changes), want)
		}
		return nil
	})
}

func TestAVerdictThatCannotBeStoredBringsNoSecondRun(t *testing.T) {
	t.Parallel()
	f := newOneShots(t)
	var down atomic.Bool
	f.intercept(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if down.Load() && req.Method == http.MethodPatch && strings.Contains(req.URL.Path, "/widgets/w") {
			return nil, errors.New("the API server is down")
		}
		return next.RoundTrip(req)
	})
	f.ship("v1", func(_ context.Context, req runner.Request) (runner.Result, error) {
		if req.Object.GetName() == "refused" {
			return runner.Result{Reason: "not one word"}, nil
		}
		down.Store(true)
		return runner.Result{Status: fields{"location": "s3"}}, nil
	})
	w := f.widget("w", nil)
	f.AwaitEvent(w, "StatusNotWritten")
	down.Store(false)
	f.Await(w, "Ready", metav1.ConditionTrue)
	f.awaitRecord("w", `"state":"succeeded"`)
	tc.Contains(t, w.Object["status"], "location:s3")
	f.expect("w", "spec")

	tc.Contains(t, f.Await(f.widget("refused", nil), "Stalled", metav1.ConditionTrue).Message, "status was refused")
	f.expect("refused", "spec")
}

func TestWithWaitingTheVerdictIsThatOfTheJob(t *testing.T) {
	t.Parallel()
	const (
		complete = `{startTime: "2026-01-01T00:00:00Z", completionTime: "2026-01-01T00:00:01Z", succeeded: 1,
			conditions: [{type: SuccessCriteriaMet, status: "True"}, {type: Complete, status: "True"}]}`
		failed = `{startTime: "2026-01-01T00:00:00Z", failed: 1, conditions: [
			{type: FailureTarget, status: "True", reason: BackoffLimitExceeded}, {type: Failed, status: "True", reason: BackoffLimitExceeded}]}`
	)
	f := newOneShots(t)
	f.opts.Children.Wait = true
	job := func(name string) *unstructured.Unstructured {
		child := f.described(lastingJob)
		child.SetName(name)
		return child
	}
	remove := func(name string) {
		tc.Must(t, f.Delete(t.Context(), job(name), client.PropagationPolicy(metav1.DeletePropagationBackground)))
	}
	work := func(ctx context.Context, req runner.Request) (runner.Result, error) {
		c, _ := req.Cluster.Client()
		name := req.Object.GetName() + req.Object.GetAnnotations()[reconciler.RunAnnotation]
		return runner.Result{Message: "saved"}, c.Create(ctx, job(name))
	}
	const all = "good bad deleted good-later bad-later unseen"
	f.ship("v1", work)
	f.create(all)
	for name := range strings.FieldsSeq(all) {
		f.awaitUnhealthy(f.get(name), "it has not completed")
	}
	f.report(job("good"), complete)
	f.report(job("bad"), failed)
	remove("deleted")
	f.awaitCondition("good", "Ready", "saved")
	f.awaitCondition("bad", "Stalled", "it has failed: BackoffLimitExceeded")
	f.awaitCondition("deleted", "Stalled", "it is missing")
	f.awaitGauge("not_ready=3 ready=1 stalled=2")
	remove("good")

	f.stop()
	f.report(job("bad-later"), failed)
	remove("unseen")
	f.ship("v2", work)
	f.awaitCondition("bad-later", "Stalled", "it has failed: BackoffLimitExceeded")
	f.awaitCondition("unseen", "Stalled", "nobody has seen how it ended")
	f.report(job("good-later"), complete)
	f.awaitCondition("good-later", "Ready", "saved")
	f.awaitGauge("ready=2 stalled=4")
	f.awaitCondition("good", "Ready", "saved")
	tc.Equal(t, len(f.reached()), 0)

	bad := f.get("bad") // the Job that has failed is still there
	f.Edit(bad, func() {
		bad.SetAnnotations(labels.Merge(bad.GetAnnotations(), labels.Set{reconciler.RunAnnotation: "-again"}))
	})
	f.awaitUnhealthy(bad, "bad-again: it has not completed")
	f.report(job("bad-again"), complete)
	f.awaitCondition("bad", "Ready", "saved")
}

func TestARequestDuringTheOnlyRunBringsOneMoreAndIsRecorded(t *testing.T) {
	t.Parallel()
	f := newOneShots(t)
	f.opts.Children.Prune = true
	f.ship("v1", func(ctx context.Context, req runner.Request) (runner.Result, error) {
		ask := client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"annotations":{"playloop.io/run":"now"}}}`))
		res, err := backUp(ctx, req)
		return res, errors.Join(err, f.Patch(ctx, req.Object, ask))
	})
	f.create("w")
	f.expect("w", "spec", "requested")
	f.awaitRecord("w", `"request":"ed5eb9a37e2d","revision":"v1","state":"succeeded"`)
	f.expect("w")
}
