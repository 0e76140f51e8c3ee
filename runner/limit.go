package runner

import (
	"context"
	"errors"
	"fmt"

	"github.com/playloop-io/playloop/internal/drain"
)

// Limit returns middleware that lets n runs go on at a time, among all the
// runners that it wraps. The wait counts towards a run's timeout. A limited
// runner that calls another under the same limit uses one place, not two.
func Limit(n int) func(Runner) Runner {
	places := make(chan struct{}, max(n, 0))
	return func(next Runner) Runner { return limited{places, next} }
}

type limited struct {
	places chan struct{}
	next   Runner
}

type holdsPlace struct{ in chan struct{} }

func (l limited) Run(ctx context.Context, req Request) (Result, error) {
	if cap(l.places) == 0 {
		return Result{}, l.Validate()
	}
	if ctx.Value(holdsPlace{l.places}) != nil {
		return l.next.Run(ctx, req)
	}
	if err := l.enter(ctx); err != nil {
		return Result{}, err
	}
	defer func() { <-l.places }()
	return l.next.Run(context.WithValue(ctx, holdsPlace{l.places}, true), req)
}

func (l limited) enter(ctx context.Context) error {
	select {
	case l.places <- struct{}{}: // a run that need not wait goes on while the manager drains
		return nil
	default:
	}
	select {
	case l.places <- struct{}{}:
		return nil
	case <-drain.Begun(ctx):
		return drain.ErrStopping
	case <-ctx.Done():
		return fmt.Errorf("%w, while waiting behind the limit of %d runs", context.Cause(ctx), cap(l.places))
	}
}

func (l limited) Validate() error {
	if cap(l.places) == 0 {
		return errors.New("runner.Limit would let nothing run: give it 1 or more")
	}
	return Validate(l.next)
}
