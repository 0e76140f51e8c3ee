package reconciler

import (
	"context"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/playloop-io/playloop/internal/live"
	"github.com/playloop-io/playloop/internal/phase"
	"github.com/playloop-io/playloop/reconciler/internal/health"
	"github.com/playloop-io/playloop/reconciler/internal/once"
	"github.com/playloop-io/playloop/runner"
)

// runsOnce is false for a cleanup, which runs as always.
func (r *Reconciler) runsOnce(obj client.Object) bool {
	return r.options.Triggers.Once && !isDeleting(obj)
}

// onceRecord returns what an object has been through. What this process knows goes before
// the annotation, which the cache may not show yet, and which a kubectl replace takes off.
func (r *Reconciler) onceRecord(obj client.Object) (once.Record, once.Object) {
	seen := r.oneShot(obj)
	var known *once.Record
	r.memory.of(obj, func(rec *record) { known = rec.once })
	if known != nil {
		return *known, seen
	}
	return once.Recall(seen), seen
}

func (r *Reconciler) oneShot(obj client.Object) once.Object {
	stored := storedStatus(obj)
	return once.Object{
		Key:        client.ObjectKeyFromObject(obj),
		UID:        obj.GetUID(),
		Generation: obj.GetGeneration(),
		Request:    obj.GetAnnotations()[RunAnnotation],
		Record:     obj.GetAnnotations()[once.Annotation],
		Status:     stored,
		Paused:     isPaused(obj),
		Settled:    r.options.Status.Succeeded(stored, obj.GetGeneration()),
	}
}

func (r *Reconciler) isFinished(obj client.Object) bool {
	if !r.runsOnce(obj) {
		return false
	}
	known, seen := r.onceRecord(obj)
	return known.IsFinished(seen)
}

// isAskedAgain goes by the record, since the schedule may have seen a request that came too late for that.
func (r *Reconciler) isAskedAgain(obj client.Object) bool {
	if !r.runsOnce(obj) || isPaused(obj) {
		return false
	}
	known, seen := r.onceRecord(obj)
	return known.IsAskedAgain(seen)
}

// beginOnce stores that a run begins, unless none may. That tells a backup from now on that the object may have run.
func (r *Reconciler) beginOnce(ctx context.Context, obj client.Object) error {
	if !r.runsOnce(obj) || isStopping(ctx) {
		return nil
	}
	known, seen := r.onceRecord(obj)
	if known.IsFinished(seen) {
		return nil
	}
	if known.HasRun() {
		now := r.scheduled(obj)
		r.memory.of(obj, func(rec *record) { rec.schedule.Request(now) })
	}
	return r.storeOnce(ctx, obj, once.Start(seen, r.options.Rollout.Revision))
}

// endOnce stores that a run was the last, ahead of the status that says so.
// It returns the refusal of the runner's status.
func (r *Reconciler) endOnce(ctx context.Context, obj client.Object, res runner.Result, runErr error) error {
	outcome := phase.Of(res, runErr)
	if !r.runsOnce(obj) || outcome != phase.Succeeded && outcome != phase.Stalled {
		return nil
	}
	known, _ := r.onceRecord(obj)
	if known.HasRun() { // the status is being tried again
		return nil
	}
	// No later run can write the runner's own status, such as where a backup is, so that goes first.
	if len(res.Status)+len(res.Conditions) > 0 || res.Reason != "" {
		if err := r.ownStatus.End(ctx, obj, res, runErr); refusesContent(err) {
			return err
		}
	}
	ended := known.End(res, runErr)
	if runErr == nil && r.unhealthy(obj) != "" {
		ended.State = once.Waiting
	}
	if err := client.IgnoreNotFound(r.storeOnce(ctx, obj, ended)); err != nil { // keepVerdict tries again
		log.FromContext(ctx).Error(err, "The verdict could not be stored, so a restart may run the object again")
		r.warn(obj, "StatusNotWritten", err)
	}
	return nil
}

// awaitChildren returns the record of an object that waits for its children, as they have it now.
func (r *Reconciler) awaitChildren(ctx context.Context, cached client.Object, known once.Record) (once.Record, error) {
	if !r.options.Children.Wait { // it has been switched off
		known.State = once.Succeeded
		return known, nil
	}
	obj, err := live.Get(ctx, r.client, cached)
	if err != nil {
		return known, err
	}
	key := client.ObjectKeyFromObject(obj)
	if _, stored := health.RecordOn(obj); !stored && r.monitor.Problem(key) == "" {
		return known.Fail("ChildFailed", "Its run has succeeded, but which children it waited for is no longer known"), nil
	}
	problem, err := r.monitor.Resume(ctx, obj)
	if ctx.Err() != nil { // no child could be read
		return known, ctx.Err()
	}
	r.tellIfUnstored(ctx, obj, err)
	if lost := r.monitor.Lost(key); lost != "" {
		r.eventsOf(obj).Warn(string(phase.Stalled), lost)
		return known.Fail("ChildFailed", lost), nil
	}
	r.tellOfHealth(obj, problem)
	if problem == "" {
		known.State = once.Succeeded
	}
	return known, nil
}

// releaseChildren lets them go once there is a verdict. None of them counts for a run that someone asks for later.
func (r *Reconciler) releaseChildren(ctx context.Context, obj client.Object) error {
	if r.monitor != nil {
		r.monitor.Forget(client.ObjectKeyFromObject(obj))
	}
	return r.annotate(ctx, obj, health.Annotation, "")
}

// keepVerdict ends each reconcile of an object that has had its run. It has the annotation and the status say
// the verdict, after an edit, a restore, a kill or the end of a Job. It returns when to try again, or zero.
func (r *Reconciler) keepVerdict(ctx context.Context, obj client.Object) time.Duration {
	if !r.isFinished(obj) || isStopping(ctx) {
		return 0
	}
	if err := client.IgnoreNotFound(r.updateVerdict(ctx, obj)); err != nil {
		log.FromContext(ctx).Error(err, "The verdict could not be written")
		return retryRecord
	}
	return 0
}

func (r *Reconciler) updateVerdict(ctx context.Context, obj client.Object) (err error) {
	known, seen := r.onceRecord(obj)
	var edited, unwritten bool
	now := r.scheduled(obj)
	r.memory.of(obj, func(rec *record) {
		edited, unwritten = rec.schedule.Skip(now), rec.unwritten != nil
	})
	if known.State == once.Waiting {
		known, err = r.awaitChildren(ctx, obj, known)
		if err != nil {
			return err
		}
	}
	if edited && obj.GetGeneration() == 0 || obj.GetGeneration() > known.Generation {
		r.eventsOf(obj).Warn("EditIgnored", "The edit has no effect, since the object runs only once. "+
			"To run it again, set the annotation "+RunAnnotation+" to a new value")
		known.Generation = obj.GetGeneration()
	}
	if err := r.storeOnce(ctx, obj, known); err != nil {
		return err
	}
	if known.State != once.Waiting {
		if err := r.releaseChildren(ctx, obj); err != nil {
			return err
		}
	}
	if unwritten || !r.showsRuns || known.IsShownBy(seen, r.options.Status) { // the status of the run goes first
		return nil
	}
	return r.showVerdict(ctx, obj, known)
}

func (r *Reconciler) showVerdict(ctx context.Context, cached client.Object, known once.Record) error {
	obj, err := live.Get(ctx, r.client, cached)
	if err != nil || isDeleting(obj) {
		return err
	}
	if known.IsShownBy(r.oneShot(obj), r.options.Status) {
		return nil // only the cache was behind
	}
	res, verdict := known.Outcome()
	if err := r.writeOutcome(ctx, obj, res, verdict, known.Revision); err != nil || !isPaused(obj) {
		return err
	}
	return r.status.Pause(ctx, obj)
}

// storeOnce remembers a record, and writes it even while the operator stops.
func (r *Reconciler) storeOnce(ctx context.Context, obj client.Object, known once.Record) error {
	r.memory.of(obj, func(rec *record) { rec.once = &known })
	return r.annotate(context.WithoutCancel(ctx), obj, once.Annotation, known.String())
}
