// Package drain lets work finish after a shutdown began, while no new work starts.
package drain

import (
	"context"
	"errors"
	"time"
)

// ErrStopping is the cause of work that a shutdown ended or never let start.
var ErrStopping = errors.New("the operator is stopping")

// After returns a context that outlives the cancellation of parent by grace, and a channel that closes when
// that time begins. A deadline of parent is no shutdown, and passes on at once.
func After(
	parent context.Context, grace time.Duration,
) (_ context.Context, stopping <-chan struct{}, _ context.CancelCauseFunc) {
	begun := make(chan struct{})
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(parent))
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
	return ctx, begun, func(cause error) {
		stop()
		cancel(cause)
	}
}
