package reconcilertest_test

import (
	"context"
	"errors"
	"testing"

	"github.com/go-logr/logr/funcr"
	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler"
	"github.com/playloop-io/playloop/reconciler/reconcilertest"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/status"
)

func TestRerunReturnsTheOutcomeOfItsOwnRun(t *testing.T) {
	work := runner.Typed(func(ctx context.Context, obj *corev1.ConfigMap, _ runner.Request) (runner.Result, error) {
		ctrl.LoggerFrom(ctx).Info("Run ended", "outcome", "Forged")
		if obj.Data["v"] == "bad" {
			return runner.Result{}, errors.New("it is bad")
		}
		return runner.Result{}, nil
	})
	c := reconcilertest.Fake(t, nil)
	c.Start(func(mgr ctrl.Manager) error {
		return reconciler.Register(mgr, &corev1.ConfigMap{}, work, reconciler.Options{})
	})
	obj := configMap("a", "good")
	c.Put(obj)
	tc.Equal(t, c.Rerun(obj), status.Succeeded)
	c.Edit(obj, func() { obj.Data["v"] = "bad" })
	tc.Equal(t, c.Rerun(obj), "Failed")
}

// Without a root logger, controller-runtime prints a stack trace after 30 seconds. Only the first that is set counts.
func TestTheKitSetsARootLogger(t *testing.T) {
	reconcilertest.Fake(t, nil)
	ctrl.SetLogger(funcr.New(func(_, line string) { t.Errorf("there was none before this one: %s", line) }, funcr.Options{}))
	ctrl.Log.Info("hello")
}
