package reconciler

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/playloop-io/playloop/internal/failure"
	"github.com/playloop-io/playloop/internal/live"
	"github.com/playloop-io/playloop/internal/phase"
	"github.com/playloop-io/playloop/reconciler/internal/conditions"
	"github.com/playloop-io/playloop/reconciler/internal/rollout"
)

// retryRecord is the wait before a record that could not be stored is tried again.
const retryRecord = 5 * time.Second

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

// admit takes obj through the gate. Its record is stored before the run, so that a kill cannot hide what a revision has reached.
func (r *Reconciler) admit(ctx context.Context, obj client.Object) (admitted bool, _ error) {
	if r.gate == nil || isDeleting(obj) || isStopping(ctx) {
		return true, nil
	}
	record, admitted := r.gate.Admit(r.gated(obj), r.isAsked(obj))
	if !admitted {
		return false, nil
	}
	r.wakeNext() // it may have been the last of its rank
	return true, r.annotate(ctx, obj, rollout.Annotation, record)
}

// followRollout ends each reconcile. It tells the gate how obj is, or has obj say that it is held.
// It returns when to look again, or zero.
func (r *Reconciler) followRollout(ctx context.Context, obj client.Object) time.Duration {
	if r.gate == nil || isStopping(ctx) {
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
	if err := r.annotate(ctx, obj, rollout.Annotation, record); client.IgnoreNotFound(err) != nil {
		log.FromContext(ctx).Error(err, "The state of the roll-out could not be stored")
		return retryRecord
	}
	return 0
}

func (r *Reconciler) showHold(ctx context.Context, obj client.Object) (askAgain time.Duration) {
	notice := r.gate.Notice(time.Now())
	var told string
	r.memory.of(obj, func(rec *record) { told = rec.toldOfHold })
	if told == notice.Message || told != "" && !notice.IsSettled {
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

// annotate stores a record on obj, unless it is there or is empty.
func (r *Reconciler) annotate(ctx context.Context, obj client.Object, key, record string) error {
	if record == "" || obj.GetAnnotations()[key] == record {
		return nil
	}
	raw, err := live.EditMetadata(ctx, r.client, obj, func(raw *unstructured.Unstructured) {
		annotations := raw.GetAnnotations()
		if annotations == nil {
			annotations = map[string]string{}
		}
		annotations[key] = record
		raw.SetAnnotations(annotations)
	})
	switch {
	case err != nil:
		return failure.Explain(fmt.Errorf("writing the annotation %s: %w", key, err))
	case raw.GetGeneration() != obj.GetGeneration(): // the edit has a reconcile of its own
		return nil
	}
	return live.Store(raw, obj)
}
