package reconciler_test

import (
	"context"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler"
	"github.com/playloop-io/playloop/runner"
)

// startWithOneLate holds back the runs of one object, before their first request.
func (o *operator) startWithOneLate(name string) (letGo func()) {
	opts, gate := pruning, make(chan struct{})
	opts.Workers = 2
	o.start(func(ctx context.Context, req runner.Request) (runner.Result, error) {
		if req.Object.GetName() == name {
			select {
			case <-gate:
			case <-ctx.Done():
			}
		}
		return o.build(ctx, req)
	}, opts)
	return func() { close(gate) }
}

func TestASharedChildOutlivesARestartWhoeverRunsFirst(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	stop := o.start(o.build, pruning)
	maker := o.ready("maker", fields{"want": "main extra secret"})
	o.ready("user", fields{"want": "secret"})
	o.expect("maker", "spec")
	before, after := o.manifest("secret"), o.manifest("secret")
	o.Read(before)
	stop()

	o.setSpec(maker, fields{"want": "main"})
	letGo := o.startWithOneLate("user")
	o.Await(maker, "Ready", metav1.ConditionTrue)
	tc.Equal(t, o.existing("main extra secret"), "main extra secret")
	o.awaitNotice("NotPruned", "/secret", "have yet to run")

	letGo()
	o.awaitNotice("Pruned", "/extra")
	o.awaitNotice("NotPruned", "/secret", "/user uses it")
	o.Read(after)
	tc.Equal(t, after.GetUID(), before.GetUID())
	o.settle()
	o.expect("maker", "spec", "startup")
}

func TestASharedFarChildOutlivesAnOwnerThatWasDeletedWhileDown(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	stop := o.start(o.build, pruning)
	maker := o.ready("maker", fields{"want": "far global"})
	o.ready("user", fields{"want": "global"})
	before, after := o.manifest("global"), o.manifest("global")
	o.Read(before)
	stop()

	tc.Must(t, o.Delete(t.Context(), maker))
	letGo := o.startWithOneLate("user")
	o.awaitNotice("NotPruned", "ClusterRole", "have yet to run")
	tc.Equal(t, o.existing("far global"), "far global")

	letGo()
	o.Remove(maker)
	tc.Equal(t, o.existing("far global"), "global")
	o.Read(after)
	tc.Equal(t, after.GetUID(), before.GetUID())
}

func TestPruningDoesNotWaitForAnObjectThatCannotRun(t *testing.T) {
	reconciler.ShortenPatience(t)
	o := newOperator(t)
	stop := o.start(o.build, pruning)
	maker := o.ready("maker", fields{"want": "main extra"})
	paused := o.ready("paused", nil)
	stop()

	o.annotateAlso(paused, "playloop.io/paused", "true")
	o.widget("failing", fields{"end": "failed"})
	o.widget("hanging", nil)
	o.setSpec(maker, fields{"want": "main"})
	o.startWithOneLate("hanging")
	o.awaitNotice("Pruned", "/extra")
}

func TestAnObjectThatAShutdownKeptFromRunningStillHoldsPruningBack(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	stop := o.start(o.build, pruning)
	maker := o.ready("maker", fields{"want": "main secret"})
	o.ready("user", fields{"want": "secret"})
	stop()

	o.setSpec(maker, fields{"want": "main"})
	turnedAway, noteTurnedAway := context.WithCancel(t.Context())
	defer noteTurnedAway()
	o.Start(func(mgr ctrl.Manager) error {
		r, err := reconciler.New(mgr, tc.Object(o.kind, "", "", nil), runner.Func(o.build), pruning)
		if err != nil {
			return err
		}
		asInAShutdown := reconcile.Func(func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
			if req.Name == "maker" {
				<-turnedAway.Done()
				return r.Reconcile(ctx, req)
			}
			defer noteTurnedAway()
			ctx, cancel := context.WithCancel(ctx)
			cancel()
			return r.Reconcile(ctx, req)
		})
		return ctrl.NewControllerManagedBy(mgr).Named("widget").WatchesRawSource(r.Source()).
			WithOptions(controller.Options{MaxConcurrentReconciles: 2}).Complete(asInAShutdown)
	})
	o.Await(maker, "Ready", metav1.ConditionTrue)
	tc.Equal(t, o.existing("secret"), "secret")
}
