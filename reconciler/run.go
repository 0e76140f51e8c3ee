package reconciler

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/rand"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/playloop-io/playloop/events"
	"github.com/playloop-io/playloop/internal/text"
	"github.com/playloop-io/playloop/reconciler/internal/changes"
	"github.com/playloop-io/playloop/reconciler/internal/execute"
	"github.com/playloop-io/playloop/reconciler/internal/schedule"
	"github.com/playloop-io/playloop/reconciler/internal/watchdog"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/status"
)

// firstProgress is when a long run first says which task it is in.
var firstProgress = 30 * time.Second

// runIfDue returns the run's failure. With again, the run asks for another at once, and obj is as it has left it.
func (r *Reconciler) runIfDue(ctx context.Context, obj client.Object, dog *watchdog.Watchdog) (again bool, _ error) {
	if isStopping(ctx) || isPaused(obj) || !r.options.covers(obj) { // the last write may have shown a newer version
		return false, nil
	}
	granted, due := r.start(obj)
	if !due {
		return false, nil
	}
	return r.run(ctx, obj, granted, dog)
}

// run goes from the first status write to the last.
func (r *Reconciler) run(
	parent context.Context, obj client.Object, granted schedule.Run, dog *watchdog.Watchdog,
) (again bool, _ error) {
	ended := r.harness.BeforeRun(parent, obj)
	id := rand.String(10)
	logger := log.FromContext(parent).WithValues("run", id)
	if request := obj.GetAnnotations()[RunAnnotation]; request != "" { // so that whoever asked can find the run
		logger = logger.WithValues("request", text.Cut(request, 64))
	}
	ctx, stopping, stop := r.runContext(log.IntoContext(parent, logger), obj)
	defer stop()

	if !granted.Repeat {
		// End reports a status that cannot be written. The work is worth doing without one.
		if err := r.status.Begin(ctx, obj); apierrors.IsNotFound(err) {
			r.forget(client.ObjectKeyFromObject(obj))
			return false, nil
		}
	}
	logger.Info(
		"Run started",
		"cause",
		granted.Cause.String(),
		"generation",
		obj.GetGeneration(),
		"attempt",
		granted.Attempt,
	)
	done := r.metrics.Started(granted.Cause)
	req := runner.Request{ID: id, Attempt: granted.Attempt, Cause: granted.Cause, Stopping: stopping}
	end := r.execute(ctx, obj, req, dog)
	r.tellOfChildren(ctx, obj, end)
	r.tellOfChanges(ctx, obj, changes.Run{ID: id, Cause: granted.Cause, Rival: granted.Rival}, end)

	if why := interruption(ctx, stopping, end.Err); why != nil {
		done("interrupted")
		logger.Info("Run interrupted", "reason", why.Error())
		r.keepChildren(ctx, obj, end)
		if errors.Is(why, errOutdated) {
			r.memory.of(obj, func(rec *record) { rec.schedule.Abandon() })
		} else {
			r.forget(client.ObjectKeyFromObject(obj))
		}
		return false, nil
	}
	r.checkChildren(ctx, obj, &end)
	version := obj.GetResourceVersion()
	verdict := r.conclude(ctx, obj, end, r.saysTheSame(obj, granted, end))
	done(string(verdict.Phase))
	ended(status.Phase(verdict.Phase), verdict.Err)
	if verdict.Err == nil && end.Pruning.RunNow {
		return r.refresh(ctx, obj, version), nil
	}
	return false, verdict.Err
}

// execute has a real run tell the object how it is getting on.
func (r *Reconciler) execute(
	ctx context.Context, obj client.Object, req runner.Request, dog *watchdog.Watchdog,
) execute.Ending {
	about := r.eventsOf(obj)
	progress := about.FollowProgress(firstProgress)
	defer progress.Stop()
	req.Observer = events.HandlerFunc(func(ctx context.Context, event events.Event) {
		progress.Note(event)
		if warning, ok := event.(events.Warning); ok {
			about.Warn("Warning", warning.Message)
		}
		r.options.Observer.Handle(ctx, event)
	})
	job, err := r.jobFor(obj, req)
	if err != nil {
		return execute.Failed(err)
	}
	job.Watchdog = dog
	job.CleanedUp = func(res runner.Result) {
		_ = r.status.End(ctx, obj, res, nil) // a failed write is tried again, and reported, if the object stays
	}
	return r.executor.Run(ctx, job)
}

func (r *Reconciler) jobFor(obj client.Object, req runner.Request) (_ execute.Job, err error) {
	req.Object, err = r.privateCopy(obj)
	if err != nil {
		err = reconcile.TerminalError(fmt.Errorf("the object does not fit the Go type %T: %w", r.prototype, err))
	}
	return execute.Job{Request: req, Stored: obj}, err
}

func isStopping(ctx context.Context) bool { return errors.Is(ctx.Err(), context.Canceled) }
