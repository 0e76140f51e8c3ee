package reconciler

import (
	"context"
	"errors"
	"math"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/playloop-io/playloop/internal/drain"
	"github.com/playloop-io/playloop/internal/live"
)

// The reasons to end a run that are no failure, besides a shutdown.
var (
	errMoved    = errors.New("the object now belongs to another operator")
	errGone     = errors.New("the object is gone, and its run has had the drain time")
	errOutdated = errors.New("the object has been edited or deleted")
)

// runContext outlives the manager's context by the drain time, but not the manager's patience.
func (r *Reconciler) runContext(parent context.Context, obj client.Object) (context.Context, <-chan struct{}, func()) {
	ctx, stopping, cancel := drain.After(parent, r.options.Drain)
	detach := context.AfterFunc(r.siblings.lifetime, func() { cancel(drain.ErrStopping) })
	r.memory.of(obj, func(rec *record) {
		rec.cancel = cancel
		r.interruptIfDue(rec) // for what has happened since the object was read
	})
	return ctx, stopping, func() {
		r.memory.ifKnown(client.ObjectKeyFromObject(obj), func(rec *record) { rec.cancel = nil })
		detach()
		cancel(nil)
	}
}

// noteForRun calls note on the record of obj, and then sees whether its run should end.
func (r *Reconciler) noteForRun(obj client.Object, note func(*record)) {
	r.memory.ifKnown(client.ObjectKeyFromObject(obj), func(rec *record) {
		if rec.uid == obj.GetUID() {
			note(rec)
			r.interruptIfDue(rec)
		}
	})
}

func (r *Reconciler) interruptIfDue(rec *record) {
	cancel, grace := rec.cancel, r.options.Drain
	switch {
	case cancel == nil:
	case r.options.Triggers.Interrupt && rec.schedule.IsOutdated(rec.editedTo, rec.gone || rec.deleting):
		cancel(errOutdated)
	case rec.gone: // or else a run that hangs would keep its worker for ever
		if grace == math.MaxInt64 { // that is meant for a shutdown
			grace = defaultDrain
		}
		time.AfterFunc(grace, func() { cancel(errGone) })
	}
}

// interruptIfMoved ends a run whose object another operator may be about to run.
func (r *Reconciler) interruptIfMoved(obj client.Object) {
	var cancel context.CancelCauseFunc
	r.memory.ifKnown(client.ObjectKeyFromObject(obj), func(rec *record) { cancel = rec.cancel })
	if cancel == nil {
		return
	}
	go func() {
		if now, err := live.Get(r.siblings.lifetime, r.client, obj); err == nil && !r.options.covers(now) {
			cancel(errMoved)
		}
	}()
}

// interruption returns why a run's outcome must not be reported.
func interruption(ctx context.Context, stopping <-chan struct{}, err error) error {
	switch cause := context.Cause(ctx); {
	case errors.Is(cause, errMoved), errors.Is(cause, errOutdated), errors.Is(cause, drain.ErrStopping):
		return cause
	case errors.Is(cause, errGone) && err != nil: // a cleanup that succeeds makes its object go
		return cause
	}
	select {
	case <-stopping:
		if errors.Is(err, drain.ErrStopping) {
			return err
		}
	default:
	}
	return nil
}
