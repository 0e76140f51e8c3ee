package runner

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/playloop-io/playloop/internal/drain"
	"github.com/playloop-io/playloop/internal/revision"
)

// Limit returns middleware that lets n runs go on at a time, among all the
// runners that it wraps. The wait counts towards a run's timeout. A limited
// runner that passes its request to another under the same limit uses one place, not two.
func Limit(n int) func(Runner) Runner {
	places := make(semaphore, max(n, 0))
	return func(next Runner) Runner { return limited{places, next} }
}

// semaphore has one element for each run in progress.
type semaphore chan struct{}

type limited struct {
	places semaphore
	next   Runner
}

func (l limited) Run(ctx context.Context, req Request) (Result, error) {
	if cap(l.places) == 0 {
		return Result{}, l.Validate()
	}
	if slices.Contains(req.limits, l.places) {
		return l.next.Run(ctx, req)
	}
	if err := l.enter(ctx, req.Stopping); err != nil {
		return Result{}, err
	}
	defer func() { <-l.places }()
	req.limits = append(slices.Clip(req.limits), l.places)
	return l.next.Run(ctx, req)
}

func (l limited) enter(ctx context.Context, stopping <-chan struct{}) error {
	select {
	case l.places <- struct{}{}: // a run that need not wait goes on while the manager drains
		return nil
	default:
	}
	select {
	case l.places <- struct{}{}:
		return nil
	case <-stopping:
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

func (l limited) Revision() string { return revision.Of(l.next) }
