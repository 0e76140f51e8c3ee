package schedule

import (
	"time"

	"github.com/cenkalti/backoff/v4"
)

// Steps is a back-off that is made on first use.
type Steps struct {
	backoff backoff.BackOff
	last    time.Duration
}

// Next returns the next wait. Once the back-off has stopped, it repeats the last one and says so.
func (s *Steps) Next(create func() backoff.BackOff) (wait time.Duration, stopped bool) {
	if s.backoff == nil {
		s.backoff = create()
		s.backoff.Reset()
	}
	wait = s.backoff.NextBackOff()
	if wait == backoff.Stop {
		return max(s.last, time.Second), true
	}
	s.last = max(wait, time.Millisecond)
	return s.last, false
}
