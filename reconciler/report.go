package reconciler

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/playloop-io/playloop/internal/failure"
	"github.com/playloop-io/playloop/internal/live"
	"github.com/playloop-io/playloop/internal/redact"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/status"
)

// conclude puts a run's outcome into the ledger, the status, an Event and the log. It returns the final error.
func (r *Reconciler) conclude(ctx context.Context, obj client.Object, secrets redact.Masker, res runner.Result, err error) (status.Phase, error) {
	if err != nil {
		err = r.ledger.fail(obj, err)
	}
	write := func(ctx context.Context) error {
		return redact.Error(secrets, r.status.End(ctx, obj, res, err)) // a refusal quotes the value
	}
	writeErr := write(ctx)
	if refusesContent(writeErr) && len(res.Status)+len(res.Conditions) > 0 {
		// What the runner wants in the status must not keep the object from saying so.
		if res.Status, res.Conditions = nil, nil; err == nil {
			err = r.ledger.fail(obj, fmt.Errorf("the runner's status was refused: %w", writeErr))
		}
		writeErr = write(ctx)
	}
	phase, recovered := r.ledger.finish(obj, res, err)
	if writeErr != nil {
		r.writeLater(ctx, obj, write, writeErr)
	}

	switch {
	case err != nil:
		r.warn(obj, string(phase), err)
	case phase == status.Succeeded && isDeleting(obj):
		r.recorder.Event(r.reference(obj), corev1.EventTypeNormal, "CleanedUp", "The cleanup succeeded")
	case recovered:
		r.recorder.Event(r.reference(obj), corev1.EventTypeNormal, "Recovered", "A run succeeded after a failure")
	}
	report := status.Report{Result: res, Err: err}
	log.FromContext(ctx).Info("Run ended", "outcome", string(phase), "message", report.Message())
	return phase, err
}

func refusesContent(err error) bool {
	return apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || apierrors.IsRequestEntityTooLargeError(err) ||
		err != nil && (strings.Contains(err.Error(), "request is too large") || strings.Contains(err.Error(), "larger than max")) // from etcd
}

// idle tries again a status that could not be written, and returns the wait until there is more to do.
func (r *Reconciler) idle(ctx context.Context, obj client.Object) reconcile.Result {
	if write := r.ledger.unwritten(obj); write != nil {
		r.writeLater(ctx, obj, write, write(ctx))
	}
	return r.ledger.requeue(obj)
}

// writeLater reports the failure of a status write, and keeps the write. Without a failure it drops it.
func (r *Reconciler) writeLater(ctx context.Context, obj client.Object, write func(context.Context) error, err error) {
	if err == nil {
		r.ledger.keepUnwritten(obj, nil)
		return
	}
	log.FromContext(ctx).Error(err, "The status could not be written")
	r.warn(obj, "StatusNotWritten", err)
	r.ledger.keepUnwritten(obj, write)
}

func (r *Reconciler) pause(ctx context.Context, obj client.Object) {
	log.FromContext(ctx).Info("Paused")
	r.recorder.Event(r.reference(obj), corev1.EventTypeNormal, "Paused", "Nothing runs until the annotation "+PausedAnnotation+" is removed")
	r.ledger.of(obj, func(e *entry) { e.paused = true })
	write := func(ctx context.Context) error { return r.status.Pause(ctx, obj) }
	r.writeLater(ctx, obj, write, write(ctx))
}

// cannotStart shows an error that came before any work, and has a run follow once it is gone.
func (r *Reconciler) cannotStart(ctx context.Context, obj client.Object, err error) error {
	if apierrors.IsNotFound(err) || isStopping(ctx) {
		return nil
	}
	r.forget(client.ObjectKeyFromObject(obj))
	r.warn(obj, "CannotRun", err)
	if stored, readErr := live.Get(ctx, r.client, obj); readErr == nil { // obj may be from the cache
		_ = r.status.End(ctx, stored, runner.Result{}, err) // the Event and the log have it too
	}
	return err
}

func (r *Reconciler) warn(obj client.Object, reason string, err error) {
	r.recorder.Event(r.reference(obj), corev1.EventTypeWarning, reason, failure.Message(err))
}

func (r *Reconciler) reference(obj client.Object) *corev1.ObjectReference {
	return &corev1.ObjectReference{
		APIVersion: r.kind.GroupVersion().String(), Kind: r.kind.Kind,
		Namespace: obj.GetNamespace(), Name: obj.GetName(), UID: obj.GetUID(),
	}
}
