package reconciler

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/playloop-io/playloop/internal/phase"
	"github.com/playloop-io/playloop/reconciler/internal/conditions"
	"github.com/playloop-io/playloop/reconciler/internal/health"
	"github.com/playloop-io/playloop/reconciler/internal/rollout"
)

// gated returns obj as the gate sees it.
func (r *Reconciler) gated(obj client.Object) rollout.Object {
	return rollout.Object{
		Key:        client.ObjectKeyFromObject(obj),
		UID:        obj.GetUID(),
		Generation: obj.GetGeneration(),
		Request:    obj.GetAnnotations()[RunAnnotation],
		Record:     obj.GetAnnotations()[rollout.Annotation],
		Status:     storedStatus(obj),
		Paused:     isPaused(obj),
		Deleting:   isDeleting(obj),
	}
}

// showGate is for each version of an object that the watch shows.
func (r *Reconciler) showGate(obj client.Object, atStart bool) {
	if r.gate == nil || !r.options.covers(obj) {
		return
	}
	seen := r.gated(obj)
	seen.MayHaveRun = atStart && !r.showsRuns
	r.gate.Observe(seen)
}

// isAsked reports an edit that no generation shows, or the end of a pause.
func (r *Reconciler) isAsked(obj client.Object) (asked bool) {
	r.memory.of(obj, func(rec *record) { asked = rec.schedule.IsAsked() })
	return asked
}

func (r *Reconciler) isHeld(obj client.Object) bool {
	return r.gate != nil && r.gate.Holds(r.gated(obj), r.isAsked(obj))
}

// admit takes obj through the gate.
// Its record is stored before the run, so that a kill cannot hide what a revision has reached.
func (r *Reconciler) admit(ctx context.Context, obj client.Object) (admitted bool, _ error) {
	if r.gate == nil || isDeleting(obj) || isStopping(ctx) {
		return true, nil
	}
	seen := r.gated(obj)
	if !r.gate.HasReached(seen.Key) && !r.isHeld(obj) {
		seen.Children = r.judgeBeforeRollout(ctx, obj)
	}
	record, admitted := r.gate.Admit(seen, r.isAsked(obj))
	if !admitted {
		return false, nil
	}
	r.wakeNext() // it may have been the last of its rank
	return true, r.annotate(ctx, obj, rollout.Annotation, record)
}

// judgeBeforeRollout looks at the children as the old revision has left them.
// The status and the record may be days old.
func (r *Reconciler) judgeBeforeRollout(ctx context.Context, obj client.Object) rollout.Children {
	if _, stored := health.RecordOn(obj); !stored {
		return rollout.Unjudged
	}
	problem, _ := r.monitor.Resume(ctx, obj) // the run that follows stores them again, and tells if it cannot
	switch {
	case problem != "":
		return rollout.Unhealthy
	case r.shownVerdict(obj).exists:
		return rollout.Healthy
	}
	return rollout.Unjudged
}

// followRollout ends each reconcile. It tells the gate how obj is, or has obj say that it is held.
// It returns when to look again, or zero.
func (r *Reconciler) followRollout(ctx context.Context, obj client.Object) time.Duration {
	if r.gate == nil {
		return 0
	}
	defer r.wakeNext()
	key := client.ObjectKeyFromObject(obj)
	if r.gate.IsHeld(key) {
		return r.showHold(ctx, obj)
	}
	var last phase.Phase
	r.memory.of(obj, func(rec *record) { last = rec.schedule.Phase() })
	if last == "" || isDeleting(obj) {
		return 0
	}
	record := r.gate.Report(key, last == phase.Succeeded && r.monitor.Problem(key) == "")
	if record == "" {
		return 0
	}
	// A run may end while the operator stops, and the next to start may have another revision.
	err := r.annotate(context.WithoutCancel(ctx), obj, rollout.Annotation, record)
	if client.IgnoreNotFound(err) != nil {
		log.FromContext(ctx).Error(err, "The state of the roll-out could not be stored")
		return retryRecord
	}
	return 0
}

func (r *Reconciler) showHold(ctx context.Context, obj client.Object) (askAgain time.Duration) {
	notice := r.gate.Notice(time.Now())
	var told string
	r.memory.of(obj, func(rec *record) { told = rec.toldOfHold })
	if isStopping(ctx) || told == notice.Message || told != "" && !notice.IsSettled {
		return notice.AskAgain
	}
	var err error
	if r.showsRuns {
		err = r.status.Hold(ctx, obj, notice.Message)
	}
	switch {
	case !r.showsRuns, apierrors.IsInvalid(err): // there is no place for the condition
		r.eventsOf(obj).Held(notice.Message)
	case err != nil:
		log.FromContext(ctx).Error(err, "The status could not be written")
		return max(notice.AskAgain, retryRecord)
	}
	log.FromContext(ctx).Info("Held", "message", notice.Message)
	r.memory.of(obj, func(rec *record) { rec.toldOfHold = notice.Message })
	return notice.AskAgain
}

func (r *Reconciler) wakeNext() {
	for _, key := range r.gate.Next() {
		r.queue.add(key, 0)
	}
}

// newRevision returns the revision, if the status of obj says that another one ran last.
func (r *Reconciler) newRevision(obj client.Object) string {
	revision := r.options.Rollout.Revision
	if same, known := conditions.Status(storedStatus(obj)).RanRevision(revision); same || !known {
		return ""
	}
	return revision
}
