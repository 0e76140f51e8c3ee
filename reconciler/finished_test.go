package reconciler_test

import (
	"context"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler"
	"github.com/playloop-io/playloop/runner"
)

func TestAJobThatItsTimeToLiveRemovesBringsNoRun(t *testing.T) {
	t.Parallel()
	references := waiting
	references.Triggers.Tracking.References = true
	for name, opts := range map[string]reconciler.Options{"by default": {}, "waiting": waiting, "with references": references} {
		t.Run(name, func(t *testing.T) {
			o := newOperatorOn(t, &working)
			o.start(o.ensuring(briefJob), opts)
			w := o.widget("w", nil)
			o.expect("w", "spec")
			o.movePods(1, corev1.PodPending, podSucceeded)
			o.AwaitGone(o.described(briefJob))
			o.Await(w, "Ready", metav1.ConditionTrue)
			o.settle()
			tc.Equal(t, o.causes("w"), nil)
		})
	}
}

func TestAJobThatComesAndGoesDuringTheRunCounts(t *testing.T) {
	t.Parallel()
	for end, want := range map[string]metav1.ConditionStatus{podSucceeded: metav1.ConditionTrue, podFailed: metav1.ConditionFalse} {
		o, gone := newOperatorOn(t, &working), make(chan struct{})
		o.start(func(ctx context.Context, req runner.Request) (runner.Result, error) {
			res, err := o.ensuring(briefJob)(ctx, req)
			select {
			case <-gone:
			case <-ctx.Done():
			}
			return res, err
		}, waiting)
		w := o.widget("w", nil)
		o.movePods(1, corev1.PodPending, end)
		o.AwaitGone(o.described(briefJob))
		close(gone)
		o.settle()
		if o.Await(w, "Ready", want); end == podFailed {
			o.awaitUnhealthy(w, "Job NS/x: it has failed, and is gone: BackoffLimitExceeded")
		}
		o.expect("w", "spec")
	}
}

func TestAJobThatIsGoneKeepsItsVerdictAcrossARestart(t *testing.T) {
	t.Parallel()
	for end, want := range map[string]metav1.ConditionStatus{podSucceeded: metav1.ConditionTrue, podFailed: metav1.ConditionFalse} {
		o := newOperatorOn(t, &working)
		stop := o.start(o.once(briefJob), waiting)
		w := o.widget("w", nil)
		o.awaitUnhealthy(w, "it has not completed")
		o.movePods(1, corev1.PodPending, end)
		o.AwaitGone(o.described(briefJob))
		if o.Await(w, "Ready", want); end == podFailed {
			o.awaitUnhealthy(w, "it has failed, and is gone")
		}
		o.expect("w", "spec")
		o.restartQuietly(w, stop, o.once(briefJob))
		o.rerunTo(w, metav1.ConditionTrue) // that is how to give a failure up
	}
}

func TestOnlyAPodThatHadFinishedMayGoWithoutARun(t *testing.T) {
	t.Parallel()
	o := newOperatorOn(t, &working)
	o.start(o.ensuring(barePod), waiting)
	w, pod := o.widget("w", nil), o.described(barePod)
	o.movePods(1, corev1.PodPending, podReady)
	o.Await(w, "Ready", metav1.ConditionTrue)

	// A kubelet gives a Pod that is deleted a last phase before it lets it go.
	o.Edit(pod, func() { pod.SetFinalizers([]string{"test.playloop.io/kubelet"}) })
	tc.Must(t, o.Delete(t.Context(), pod))
	o.expect("w", "spec", "drift of Pod x")
	o.report(pod, podSucceeded)
	o.Edit(pod, func() { pod.SetFinalizers(nil) })
	o.expect("w", "drift of Pod x")

	o.movePods(1, corev1.PodPending, podSucceeded)
	o.Await(w, "Ready", metav1.ConditionTrue)
	o.Remove(o.described(barePod))
	o.settle()
	tc.Equal(t, o.causes("w"), nil)
	o.Await(w, "Ready", metav1.ConditionTrue)
}
