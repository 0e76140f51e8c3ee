package reconciler_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/playloop-io/playloop/internal/drain"
	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler"
	"github.com/playloop-io/playloop/reconciler/finalizer"
	"github.com/playloop-io/playloop/runner"
)

// startWithOneLate holds back the runs of one object, before their first request.
func (o *operator) startWithOneLate(name string) (letGo func()) {
	opts, gate := pruning, make(chan struct{})
	opts.Workers, opts.Triggers.Interrupt = 2, true
	o.start(func(ctx context.Context, req runner.Request) (runner.Result, error) {
		if req.Object.GetName() == name {
			select {
			case <-gate:
			case <-ctx.Done():
				return runner.Result{}, ctx.Err()
			}
		}
		return o.build(ctx, req)
	}, opts)
	return func() { close(gate) }
}

// expectToStay looks at the UID, since the user's run would make a deleted child again.
func (o *operator) expectToStay(child string, during func()) {
	o.t.Helper()
	before, after := o.manifest(child), o.manifest(child)
	o.Read(before)
	during()
	tc.Must(o.t, client.IgnoreNotFound(o.Get(o.t.Context(), client.ObjectKeyFromObject(after), after)))
	tc.Equal(o.t, after.GetUID(), before.GetUID())
}

func TestASharedChildOutlivesARestartWhoeverRunsFirst(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	stop := o.start(o.build, pruning)
	maker := o.ready("maker", fields{"want": "main extra secret"})
	o.ready("user", fields{"want": "secret"})
	o.expect("maker", "spec")
	stop()

	o.expectToStay("secret", func() {
		o.setSpec(maker, fields{"want": "main"})
		letGo := o.startWithOneLate("user")
		o.Await(maker, "Ready", metav1.ConditionTrue)
		tc.Equal(t, o.existing("main extra secret"), "main extra secret")
		o.awaitNotice("NotPruned", "/secret", "have yet to run")

		letGo()
		o.awaitNotice("Pruned", "/extra")
		o.awaitNotice("NotPruned", "/secret", "/user uses it")
	})
	o.settle()
	o.expect("maker", "spec", "startup")
}

func TestASharedFarChildOutlivesAnOwnerThatWasDeletedWhileDown(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	stop := o.start(o.build, pruning)
	maker := o.ready("maker", fields{"want": "far global"})
	o.ready("user", fields{"want": "global"})
	stop()

	o.expectToStay("global", func() {
		tc.Must(t, o.Delete(t.Context(), maker))
		letGo := o.startWithOneLate("user")
		o.awaitNotice("NotPruned", "ClusterRole", "have yet to run")
		tc.Equal(t, o.existing("far global"), "far global")

		letGo()
		o.Remove(maker)
		tc.Equal(t, o.existing("far global"), "global")
	})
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

// dropWhileDown leaves a Secret that "maker" has made and no longer wants, and that "user" still reads.
func (o *operator) dropWhileDown() (maker, user *unstructured.Unstructured) {
	stop := o.start(o.build, pruning)
	maker, user = o.ready("maker", fields{"want": "main secret"}), o.ready("user", fields{"want": "secret"})
	stop()
	o.setSpec(maker, fields{"want": "main"})
	return maker, user
}

// registerUnless is Register, but the objects that skips names never get their turn.
func (o *operator) registerUnless(mgr ctrl.Manager, opts reconciler.Options, skips func(name string) bool) error {
	r, err := reconciler.New(mgr, tc.Object(o.kind, "", "", nil), runner.Func(o.build), opts)
	if err != nil {
		return err
	}
	return ctrl.NewControllerManagedBy(mgr).Named("picky").WatchesRawSource(r.Source()).
		Complete(reconcile.Func(func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
			if skips(req.Name) {
				return reconcile.Result{}, nil
			}
			return r.Reconcile(ctx, req)
		}))
}

func TestPruningDoesNotWaitForEverForAnObjectThatGetsNoTurn(t *testing.T) {
	reconciler.ShortenPatience(t)
	o := newOperator(t)
	o.dropWhileDown()
	o.Start(func(mgr ctrl.Manager) error {
		return o.registerUnless(mgr, pruning, func(name string) bool { return name == "user" })
	})
	o.awaitNotice("Pruned", "/secret")
}

func TestAnObjectThatCouldNotBeReadStillHoldsPruningBack(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	maker, _ := o.dropWhileDown()
	o.intercept(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if strings.HasSuffix(req.URL.Path, "/widgets/user") {
			return nil, errors.New("not now")
		}
		return next.RoundTrip(req)
	})
	o.expectToStay("secret", func() {
		o.start(o.build, pruning)
		o.Await(maker, "Ready", metav1.ConditionTrue)
		o.settle()
	})
}

func TestAnObjectWhoseFirstRunIsInterruptedStillHoldsPruningBack(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	maker, user := o.dropWhileDown()
	o.expect("user", "spec")
	o.setSpec(user, fields{"want": "secret", "edit": "first"})
	o.expectToStay("secret", func() {
		o.startWithOneLate("user")
		o.Await(maker, "Ready", metav1.ConditionTrue)
		o.Await(user, "Ready", metav1.ConditionUnknown)
		o.setSpec(user, fields{"want": "secret", "edit": "second"})
		o.expect("user", "spec")
		o.settle()
	})
}

func TestARunThatDrainsSparesWhatAStoppedRunUses(t *testing.T) {
	for _, userHasRun := range []bool{false, true} {
		o, opts := newOperator(t), pruning
		opts.Workers, opts.Drain = 2, time.Minute
		maker, user := o.dropWhileDown()
		if userHasRun {
			o.setSpec(maker, fields{"want": "main secret"})
		}
		var holding atomic.Bool
		holding.Store(!userHasRun)
		began, userIsDone := make(chan struct{}, 2), make(chan struct{})
		work := func(ctx context.Context, req runner.Request) (runner.Result, error) {
			if !holding.Load() {
				return o.build(ctx, req)
			}
			if began <- struct{}{}; req.Object.GetName() == "user" {
				<-req.Stopping
				context.AfterFunc(ctx, func() { close(userIsDone) }) // when the reconciler is through with the run
				return runner.Result{}, drain.ErrStopping            // as behind runner.Limit
			}
			<-userIsDone
			return o.build(ctx, req)
		}
		o.expectToStay("secret", func() {
			o.expect("user", "spec")
			stop := o.start(work, opts)
			if userHasRun {
				o.expect("user", "startup")
				o.Await(maker, "Ready", metav1.ConditionTrue)
				holding.Store(true)
				o.setSpec(user, fields{"want": "secret", "again": true})
				o.setSpec(maker, fields{"want": "main"})
			}
			<-began
			<-began
			stop()
		})
	}
}

func TestACleanupSparesWhatIsUsedUnderAnotherController(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	var lagging atomic.Bool
	o.Start(func(mgr ctrl.Manager) error {
		other := pruning
		other.Name = "other"
		return errors.Join(
			reconciler.Register(mgr, tc.Widget("", "", nil), o.recorded(succeed), other),
			o.registerUnless(mgr, pruning, func(string) bool { return lagging.Load() }),
		)
	})
	maker := o.widget("maker", fields{"want": "global"})
	o.Read(o.manifest("global"))
	o.widget("user", fields{"want": "global main"})
	o.Read(o.manifest("main"))
	lagging.Store(true)
	o.Remove(maker)
	tc.Equal(t, o.existing("global"), "global")
}

func TestAnObjectThatCannotStartStillUsesWhatItsLastRunUsed(t *testing.T) {
	t.Parallel()
	o, opts := newOperator(t), pruning
	opts.Finalizers = finalizer.Chain{finalizer.New("example.com/cleanup", runner.Func(succeed))}
	var refusing atomic.Bool
	o.intercept(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if refusing.Load() && req.Method == http.MethodPatch && strings.HasSuffix(req.URL.Path, "/widgets/user") {
			return nil, errors.New("not now")
		}
		return next.RoundTrip(req)
	})
	o.start(o.build, opts)
	maker, user := o.ready("maker", fields{"want": "main secret"}), o.ready("user", fields{"want": "secret"})
	refusing.Store(true)
	tc.Must(t, o.Patch(t.Context(), user, client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`))))
	o.awaitNotice("CannotRun", "not now")
	o.expectToStay("secret", func() {
		o.setSpec(maker, fields{"want": "main"})
		o.Await(maker, "Ready", metav1.ConditionTrue)
	})
}
