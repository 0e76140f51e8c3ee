package reconciler_test

import (
	"errors"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/status"

	"github.com/playloop-io/playloop/reconciler"
)

func TestAfterARestartOnlyAnEditHasTheCauseSpec(t *testing.T) {
	t.Parallel()
	for _, policy := range []status.Policy{status.Standard(), status.Legacy()} {
		o := newOperator(t)
		ctx, writer := t.Context(), status.NewWriter(o, policy)
		failed := errors.New("not now")
		for _, name := range []string{"stalled", "failed", "pending", "unhealthy", "edited", "killed"} {
			w := o.widget(name, fields{"round": int64(1)})
			tc.Must(t, writer.Begin(ctx, w))
			switch name {
			case "stalled":
				tc.Must(t, writer.End(ctx, w, runner.Result{}, reconcile.TerminalError(failed)))
			case "pending":
				tc.Must(t, writer.End(ctx, w, runner.Result{Pending: true}, nil))
			case "unhealthy":
				tc.Must(t, writer.EndWithHealth(ctx, w, runner.Result{}, nil, "a child is down"))
			default:
				tc.Must(t, writer.End(ctx, w, runner.Result{}, failed))
			}
			if name == "edited" || name == "killed" {
				o.setSpec(w, fields{"round": int64(2)})
			}
			if name == "killed" { // the edit's run had begun
				tc.Must(t, writer.Begin(ctx, w))
			}
		}
		o.start(succeed, reconciler.Options{Status: policy})
		for _, name := range []string{"stalled", "failed", "pending", "unhealthy"} {
			o.expect(name, "startup")
		}
		o.expect("edited", "spec")
		o.expect("killed", "spec")
	}
}
