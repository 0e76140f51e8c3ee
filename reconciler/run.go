package reconciler

import (
	"context"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/rand"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/playloop-io/playloop/internal/drain"
	"github.com/playloop-io/playloop/internal/text"
	"github.com/playloop-io/playloop/reconciler/internal/schedule"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/status"
)

// run goes from the first status write to the last. It returns the run's failure.
func (r *Reconciler) run(parent context.Context, obj client.Object, t schedule.Run) error {
	ended := r.harness.BeforeRun(parent, obj)
	id := rand.String(10)
	logger := log.FromContext(parent).WithValues("run", id)
	if request := obj.GetAnnotations()[RunAnnotation]; request != "" { // so that whoever asked can find the run
		logger = logger.WithValues("request", text.Cut(request, 64))
	}
	parent = log.IntoContext(parent, logger)
	ctx, stopping, stop := r.runContext(parent, obj)
	defer stop()

	if !t.Repeat {
		// End reports a status that cannot be written. The work is worth doing without one.
		if err := r.status.Begin(ctx, obj); apierrors.IsNotFound(err) {
			r.forget(client.ObjectKeyFromObject(obj))
			return nil
		}
	}
	logger.Info("Run started", "cause", t.Cause.String(), "generation", obj.GetGeneration(), "attempt", t.Attempt)
	done := r.metrics.started(t.Cause)
	end := r.execute(ctx, obj, runner.Request{ID: id, Attempt: t.Attempt, Cause: t.Cause, Stopping: stopping})

	if why := interruption(ctx, stopping, end.err); why != nil {
		done("interrupted")
		log.FromContext(ctx).Info("Run interrupted", "reason", why.Error())
		switch {
		case errors.Is(why, errOutdated):
			r.memory.of(obj, func(rec *record) { rec.schedule.Abandon() })
		case errors.Is(why, drain.ErrStopping): // a run that is draining may still prune
			r.startAfresh(client.ObjectKeyFromObject(obj))
		default:
			r.forget(client.ObjectKeyFromObject(obj))
		}
		return nil
	}
	if r.monitor != nil {
		r.judgeChildren(ctx, obj, t, end)
	}
	verdict := r.conclude(ctx, obj, end)
	done(string(verdict.Phase))
	ended(status.Phase(verdict.Phase), verdict.Err)
	return verdict.Err
}

func isStopping(ctx context.Context) bool { return errors.Is(ctx.Err(), context.Canceled) }
