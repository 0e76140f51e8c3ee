// Package drain lets work finish after a shutdown began, while no new work starts.
package drain

import (
	"context"
	"errors"
	"time"
)

// ErrStopping is the cause of work that a shutdown ended or never let start.
var ErrStopping = errors.New("the operator is stopping")

type begunKey struct{}

// After returns a context that outlives the cancellation of parent by grace.
// A deadline of parent is no shutdown, and passes on at once.
func After(parent context.Context, grace time.Duration) (context.Context, context.CancelCauseFunc) {
	begun := make(chan struct{})
	ctx, cancel := context.WithCancelCause(context.WithValue(context.WithoutCancel(parent), begunKey{}, begun))
	stop := context.AfterFunc(parent, func() {
		if errors.Is(parent.Err(), context.DeadlineExceeded) {
			cancel(parent.Err())
			return
		}
		close(begun)
		select {
		case <-time.After(grace):
			cancel(ErrStopping)
		case <-ctx.Done():
		}
	})
	return ctx, func(cause error) {
		stop()
		cancel(cause)
	}
}

// Begun returns a channel that closes when the shutdown begins. It is nil outside [After].
func Begun(ctx context.Context) <-chan struct{} {
	begun, _ := ctx.Value(begunKey{}).(chan struct{})
	return begun
}
