package reconciler

import (
	"math/rand/v2"
	"reflect"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/playloop-io/playloop/reconciler/internal/schedule"
)

// scheduled returns obj as its schedule sees it.
func (r *Reconciler) scheduled(obj client.Object) schedule.Object {
	var unwritten bool
	r.memory.of(obj, func(rec *record) { unwritten = rec.unwritten != nil })
	return schedule.Object{
		StatusUnwritten: unwritten,
		Generation:      obj.GetGeneration(), Request: obj.GetAnnotations()[RunAnnotation],
		Paused: isPaused(obj), Deleting: isDeleting(obj),
		HasCleanups: r.hasCleanups(obj),
		Finished:    r.isFinished(obj),
		Resync:      r.resync(obj),
	}
}

// resync hands the author's function the author's type. A live object is raw data, so that no field is lost.
func (r *Reconciler) resync(obj client.Object) time.Duration {
	if r.options.Triggers.Resync == nil {
		return defaultResync
	}
	if reflect.TypeOf(obj) != reflect.TypeOf(r.prototype) {
		var err error
		obj, err = r.privateCopy(obj)
		if err != nil { // its run will say so
			return defaultResync
		}
	}
	return r.options.Triggers.Resync(obj)
}

// hasWork reports whether there may be something to do: a run, a pause to show, or a finalizer to set.
func (r *Reconciler) hasWork(obj client.Object) (work bool) {
	now := r.scheduled(obj)
	r.memory.of(obj, func(rec *record) {
		_, due := rec.schedule.Due(now, time.Now())
		work = due || now.Paused && !rec.schedule.Paused()
	})
	if r.isHeld(obj) {
		work = false
	}
	if work || r.isAskedAgain(obj) || r.pruner != nil && !r.pruner.IsPrepared(obj) {
		return true
	}
	return !now.Paused && (r.lacksFinalizers(obj) || r.hasStaleFinalizer(obj))
}

// start grants a run if one is due. Its outcome takes the place of any status that is still unwritten.
func (r *Reconciler) start(obj client.Object) (run schedule.Run, due bool) {
	now := r.scheduled(obj)
	r.memory.of(obj, func(rec *record) {
		run, due = rec.schedule.Start(now, time.Now())
		if due {
			rec.unwritten, rec.retryPruning = nil, time.Time{}
		}
	})
	return run, due
}

// finish ends the run in the schedule.
func (r *Reconciler) finish(obj client.Object, outcome schedule.Outcome) (verdict schedule.Verdict) {
	outcome.Backoff, outcome.Spread = r.options.Backoff, rand.Float32()
	r.memory.of(obj, func(rec *record) { verdict = rec.schedule.Finish(outcome, time.Now()) })
	return verdict
}

// requeue returns the remaining wait. The queue keeps only the earliest time of a key, so every reconcile must.
// The caller may have a wait of its own, or zero.
func (r *Reconciler) requeue(obj client.Object, own time.Duration) reconcile.Result {
	var (
		now     = r.scheduled(obj)
		next    time.Time
		routine bool
	)
	r.memory.of(obj, func(rec *record) {
		next, routine = rec.schedule.Next(now)
		sooner := func(at time.Time) {
			if !at.IsZero() && (next.IsZero() || at.Before(next)) {
				next, routine = at, false
			}
		}
		sooner(rec.retryPruning)
		if own > 0 {
			sooner(time.Now().Add(own))
		}
		if rec.unwritten != nil {
			sooner(rec.unwritten.retryAt)
		}
	})
	result := reconcile.Result{Priority: new(0)}
	if routine {
		*result.Priority = handler.LowPriority
	}
	if !next.IsZero() {
		result.RequeueAfter = max(time.Until(next), time.Millisecond)
	}
	return result
}

// retrySoon goes with an error. Without a priority of its own, the retry of a resync would stay behind all others.
func retrySoon() reconcile.Result { return reconcile.Result{Priority: new(0)} }
