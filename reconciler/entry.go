package reconciler

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v4"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/status"
)

// entry is what is remembered of one object. None of it needs to survive a
// restart, since every object is then run once.
type entry struct {
	uid types.UID

	// What has happened since the last run began. Queue items carry only a name, and coalesce.
	noted    runner.Cause
	progress string   // a child whose status moved
	edits    []string // resourceVersions with a change that no generation shows

	// What the last run was given.
	generation int64
	deleting   bool
	request    string
	paused     bool

	// How it went. The phase is empty before the first run.
	phase   status.Phase
	settled bool // at start-up, the status said that the generation had succeeded
	endedAt time.Time
	wait    time.Duration // until the next run; zero leaves that to the resync
	jitter  float32
	trouble *trouble // nil for a healthy object, which keeps the entry small

	cancel context.CancelCauseFunc // of the run in progress
}

type trouble struct {
	failures                 int
	retries, polls, rewrites steps
	// unwritten is a status that could not be written. It is tried again without another run.
	unwritten func(context.Context) error
	rewriteAt time.Time
}

// steps is a back-off that is made on first use.
type steps struct {
	backoff backoff.BackOff
	last    time.Duration
}

// next returns the next wait. Once the back-off has stopped, it repeats the last one and says so.
func (s *steps) next(create func() backoff.BackOff) (wait time.Duration, stopped bool) {
	if s.backoff == nil {
		s.backoff = create()
		s.backoff.Reset()
	}
	if wait = s.backoff.NextBackOff(); wait == backoff.Stop {
		return max(s.last, time.Second), true
	}
	s.last = max(wait, time.Millisecond)
	return s.last, false
}

func (e *entry) troubles() *trouble {
	if e.trouble == nil {
		e.trouble = &trouble{}
	}
	return e.trouble
}

// note keeps the strongest of the causes that events bring.
func (e *entry) note(cause runner.Cause) {
	strength := []runner.Reason{"", runner.External, runner.Drift, runner.Reference}
	if slices.Index(strength, cause.Reason) > slices.Index(strength, e.noted.Reason) {
		e.noted = cause
	}
}

// due says whether obj should run now, and why. The cases stand strongest first.
func (e *entry) due(obj client.Object, edited, timeIsUp bool) (runner.Cause, bool) {
	request := obj.GetAnnotations()[RunAnnotation]
	cause := func(reason runner.Reason) (runner.Cause, bool) { return runner.Cause{Reason: reason}, true }
	switch {
	case isDeleting(obj) && !e.deleting:
		return cause(runner.Deletion)
	case obj.GetGeneration() != e.generation, edited, e.phase == "" && !e.settled:
		return cause(runner.Spec)
	case request != "" && request != e.request, e.paused:
		return cause(runner.Requested)
	case e.noted.Reason == runner.Reference:
		return e.noted, true
	case e.phase == status.Stalled, e.phase == status.Failed && !timeIsUp:
		return runner.Cause{}, false
	case e.noted.Reason != "":
		return e.noted, true
	case e.phase == status.Pending && e.progress != "":
		return runner.Cause{Reason: runner.Drift, Object: e.progress}, true
	case e.phase == "":
		return cause(runner.Startup)
	case !timeIsUp:
		return runner.Cause{}, false
	case e.phase == status.Succeeded:
		return cause(runner.Resync)
	}
	return cause(runner.Retry)
}

// nextRun returns when time alone brings a run, or the zero time.
func (e *entry) nextRun(resync time.Duration) time.Time {
	wait := cmp.Or(e.wait, resync+time.Duration(float64(resync)*float64(e.jitter)))
	if wait <= 0 || e.phase == "" || e.phase == status.Stalled || e.paused {
		return time.Time{}
	}
	return e.endedAt.Add(wait)
}
