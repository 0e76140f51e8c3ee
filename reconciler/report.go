package reconciler

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/playloop-io/playloop/internal/failure"
	"github.com/playloop-io/playloop/internal/live"
	"github.com/playloop-io/playloop/internal/phase"
	"github.com/playloop-io/playloop/internal/redact"
	"github.com/playloop-io/playloop/reconciler/internal/announce"
	"github.com/playloop-io/playloop/reconciler/internal/changes"
	"github.com/playloop-io/playloop/reconciler/internal/conditions"
	"github.com/playloop-io/playloop/reconciler/internal/execute"
	"github.com/playloop-io/playloop/reconciler/internal/inventory"
	"github.com/playloop-io/playloop/reconciler/internal/schedule"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/status"
)

// conclude puts a run's outcome into the schedule, the status, an Event and the log.
// With isShown, the status has it already.
func (r *Reconciler) conclude(
	ctx context.Context,
	obj client.Object,
	end execute.Ending,
	isShown bool,
) schedule.Verdict {
	res, err, secrets := end.Result, end.Err, end.Secrets
	// A failure is judged first, since the status must say whether it is the last. A success
	// is judged last, since it becomes a failure if the status that it asks for is refused.
	var verdict schedule.Verdict
	if err != nil {
		verdict = r.finish(obj, schedule.Outcome{Err: err})
	}
	write := func(ctx context.Context) error {
		err := r.endOnce(ctx, obj, res, verdict.Err)
		if err == nil {
			err = r.writeOutcome(ctx, obj, res, verdict.Err, r.options.Rollout.Revision)
		}
		return redact.Error(secrets, err) // a refusal quotes the value
	}
	var writeErr error
	if !isShown {
		writeErr = write(ctx)
	}
	if refusesContent(writeErr) && len(res.Status)+len(res.Conditions)+len(res.Reason) > 0 {
		// What the runner wants in the status must not keep the object from saying so.
		res.Status, res.Conditions, res.Reason = nil, nil, ""
		if err == nil {
			refusal := fmt.Errorf("the runner's status was refused: %w", writeErr)
			if r.runsOnce(obj) { // the work is done, and a retry would do it again
				refusal = reconcile.TerminalError(refusal)
			}
			verdict = r.finish(obj, schedule.Outcome{Err: refusal})
			r.memory.of(obj, func(rec *record) { rec.succeeded = nil })
		}
		writeErr = write(ctx)
	}
	if verdict.Err == nil {
		verdict = r.finish(obj, schedule.Outcome{Result: res})
		r.planPruning(obj, end.Pruning)
	}
	r.keepIfUnwritten(ctx, obj, write, writeErr)

	switch {
	case verdict.Err != nil:
		r.warn(obj, string(verdict.Phase), verdict.Err)
	case verdict.Phase == phase.Succeeded && isDeleting(obj):
		r.inform(obj, "CleanedUp", "The cleanup succeeded")
	case verdict.Recovered:
		r.inform(obj, "Recovered", "A run succeeded after a failure")
	}
	report := status.Report{Result: res, Err: verdict.Err}
	log.FromContext(ctx).Info("Run ended", "outcome", string(verdict.Phase), "message", report.Message())
	return verdict
}

// writeOutcome has the revision go along with the status of a run, so that it costs no request.
func (r *Reconciler) writeOutcome(
	ctx context.Context, obj client.Object, res runner.Result, runErr error, revision string,
) error {
	write := func(res runner.Result) error { return r.status.EndWithHealth(ctx, obj, res, runErr, r.unhealthy(obj)) }
	if revision == "" || !r.showsRuns || r.refusesRevision.Load() {
		return write(res)
	}
	named := res
	named.Conditions = slices.Concat([]metav1.Condition{conditions.Revision(revision)}, res.Conditions)
	refusal := write(named)
	if !apierrors.IsInvalid(refusal) {
		return refusal
	}
	if err := write(res); err != nil {
		return err
	}
	if !r.refusesRevision.Swap(true) {
		r.log.Info("The CRD's schema refuses the condition Revision, so objects do not show it: allow that type, and restart")
	}
	return nil
}

// tellOfChanges gives a run that has changed something its one Event, and the log a line for each object.
func (r *Reconciler) tellOfChanges(ctx context.Context, obj client.Object, run changes.Run, end execute.Ending) {
	if len(end.Changes) == 0 {
		return
	}
	// A run may make a name or a key from what it has read in a Secret.
	all := changes.Masked(end.Changes, end.Secrets.Mask)
	for _, change := range all {
		log.FromContext(ctx).Info("Changed", "message", change.String())
	}
	run.Namespace, run.Generation, run.NewRevision = obj.GetNamespace(), obj.GetGeneration(), r.newRevision(obj)
	r.eventsOf(obj).Changed(changes.Message(run, all))
}

func refusesContent(err error) bool {
	said := fmt.Sprint(err)
	tooLargeForEtcd := strings.Contains(said, "request is too large") || strings.Contains(said, "larger than max")
	return apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || apierrors.IsRequestEntityTooLargeError(err) ||
		tooLargeForEtcd
}

// unwrittenStatus is a write that failed. It is tried again without another run.
type unwrittenStatus struct {
	write   func(context.Context) error
	retryAt time.Time
	waits   schedule.Steps
}

// idle tries again a status that could not be written and pruning that had to wait, and returns the wait until there is more to do.
func (r *Reconciler) idle(ctx context.Context, obj client.Object) reconcile.Result {
	var write func(context.Context) error
	r.memory.of(obj, func(rec *record) {
		if rec.unwritten != nil && !time.Now().Before(rec.unwritten.retryAt) {
			write = rec.unwritten.write
		}
	})
	if write != nil {
		r.keepIfUnwritten(ctx, obj, write, write(ctx))
	}
	r.retryPruningIfDue(ctx, obj)
	if r.options.Triggers.Once {
		return r.requeue(obj, r.keepVerdict(ctx, obj))
	}
	return r.requeue(obj, r.followRollout(ctx, obj))
}

// keepIfUnwritten reports the failure of a status write, and keeps the write. Without a failure it drops it.
func (r *Reconciler) keepIfUnwritten(
	ctx context.Context,
	obj client.Object,
	write func(context.Context) error,
	err error,
) {
	if err == nil {
		r.memory.of(obj, func(rec *record) { rec.unwritten = nil })
		return
	}
	log.FromContext(ctx).Error(err, "The status could not be written")
	r.warn(obj, "StatusNotWritten", err)
	r.memory.of(obj, func(rec *record) {
		rec.unwritten = cmp.Or(rec.unwritten, &unwrittenStatus{})
		wait, _ := rec.unwritten.waits.Next(DefaultBackoff)
		rec.unwritten.write, rec.unwritten.retryAt = write, time.Now().Add(wait)
	})
}

func (r *Reconciler) pause(ctx context.Context, obj client.Object) (reconcile.Result, error) {
	// What keeps children from being lost or leaked does not wait for the end of the pause.
	if r.pruner != nil {
		if err := r.pruner.Prepare(ctx, obj); err != nil {
			return retrySoon(), client.IgnoreNotFound(err)
		}
	}
	var isNews bool
	r.memory.of(obj, func(rec *record) {
		isNews = !rec.schedule.Paused()
		rec.schedule.Pause()
	})
	if isNews {
		log.FromContext(ctx).Info("Paused")
		r.inform(obj, "Paused", "Nothing runs until the annotation "+PausedAnnotation+" is removed")
		write := func(ctx context.Context) error { return r.status.Pause(ctx, obj) }
		r.keepIfUnwritten(ctx, obj, write, write(ctx))
		r.judgeWithoutRun(obj)
	}
	return r.idle(ctx, obj), nil
}

// cannotStart shows an error that came before any work, and has a run follow once it is gone.
func (r *Reconciler) cannotStart(ctx context.Context, obj client.Object, err error) error {
	if apierrors.IsNotFound(err) || isStopping(ctx) {
		return nil
	}
	r.memory.of(obj, func(rec *record) { rec.schedule, rec.succeeded, rec.unwritten = schedule.State{}, nil, nil })
	r.warn(obj, "CannotRun", err)
	if stored, readErr := live.Get(ctx, r.client, obj); readErr == nil { // obj may be from the cache
		_ = r.status.End(ctx, stored, runner.Result{}, err) // the Event and the log have it too
	}
	return err
}

func (r *Reconciler) inform(obj client.Object, reason, message string) {
	r.eventsOf(obj).Inform(reason, message)
}

func (r *Reconciler) warn(obj client.Object, reason string, err error) {
	r.eventsOf(obj).Warn(reason, failure.Message(err))
}

func (r *Reconciler) eventsOf(obj client.Object) announce.Events {
	return r.announcer.About(inventory.Owner{Kind: r.kind, Key: client.ObjectKeyFromObject(obj), UID: obj.GetUID()})
}
