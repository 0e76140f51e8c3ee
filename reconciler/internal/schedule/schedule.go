// Package schedule decides when one object runs, and why.
//
// controller-runtime cannot: it forgets why a name was enqueued, retries after
// 5 ms, and skips only one requeue for a terminal error. There is no client,
// queue or clock here: the time is an argument.
package schedule

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v4"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/playloop-io/playloop/internal/failure"
	"github.com/playloop-io/playloop/internal/phase"
	"github.com/playloop-io/playloop/runner"
)

// Object is what the schedule needs to know of the object as it is now.
type Object struct {
	Generation int64
	// Request is the value of the annotation that asks for a run.
	Request          string
	Paused, Deleting bool
	// HasCleanups means that one of the reconciler's finalizers is on it.
	HasCleanups bool
	// StatusUnwritten means that the status of the last run is not stored yet, so that no run could confirm it.
	StatusUnwritten bool
	// Finished means that it runs only once, and has.
	Finished bool
	// Resync is the period for a healthy object, or zero for none.
	Resync time.Duration
}

func (o Object) isCleanedUp() bool { return o.Deleting && !o.HasCleanups }

// Event is something that may call for a run, and that the object itself does not show.
type Event struct {
	// Cause has the reason Spec for an edit that no generation shows, or Reference, Drift or External.
	Cause runner.Cause
	// StatusOnly is no drift, but may be what a pending run waits for.
	StatusOnly bool
	// Subject names the child or the reference. One that keeps changing brings runs ever more slowly.
	Subject string
	Claim   Claim
	// Rival has the field managers that may have made the change.
	Rival string
}

// Run is a run that has been granted.
type Run struct {
	Cause   runner.Cause
	Attempt int
	// Rival has the field managers that may have made the change which Cause names.
	Rival string
	// Repeat means that this generation has succeeded, so its status need not show the run.
	Repeat bool
}

// Outcome is how a run went, with what it takes to choose the next wait.
type Outcome struct {
	Result  runner.Result
	Err     error
	Backoff func() backoff.BackOff
	// Spread, from 0 to 1, lengthens the resync period by up to a tenth.
	Spread float32
}

// Verdict is an outcome in the light of those before it.
type Verdict struct {
	Phase phase.Phase
	// Err is terminal if, and only if, there will be no retry.
	Err error
	// Recovered is true for the first success after a failure.
	Recovered bool
}

// State is the schedule of one object. The zero value is that of a new one.
// None of it needs to survive a restart, since every object is then run once.
type State struct {
	// What has happened since the last run began.
	noted    runner.Cause
	progress string // a child whose status moved
	streaks  streaks

	// What the last run was given.
	generation int64
	request    string
	deleting   bool

	running, paused bool
	resumed         bool // at start-up, the status said that a run of the generation had ended

	// How the last run went. The phase is empty before the first one.
	spread    float32
	phase     phase.Phase
	endedAt   time.Time
	wait      time.Duration // zero leaves the next run to the resync
	confirmAt time.Time     // zero unless pruning has asked for one more run
	retry     *retry        // nil for a healthy object, which keeps the state small
}

// retry is what the runs since the last success have used up.
type retry struct {
	failures        int
	attempts, polls Steps
}

// Resume says that the operator has started and found that this generation has run, so that no edit is waiting.
func (s *State) Resume(obj Object) {
	if s.phase == "" && !s.running {
		s.resumed, s.generation, s.request = true, obj.Generation, obj.Request
	}
}

// Observe notes an event, and reports whether it may bring a run.
func (s *State) Observe(e Event, now time.Time) (matters bool, notice Notice) {
	switch {
	case e.StatusOnly:
		matters = s.phase == phase.Pending || s.running // the run in progress may end as pending
		if matters {
			s.progress = e.Cause.Object
		}
		return matters, 0
	case e.Subject != "":
		return s.streaks.observe(e, now)
	case isStronger(e.Cause, s.noted):
		s.noted = e.Cause
	}
	return true, 0
}

func isStronger(a, b runner.Cause) bool {
	weakestFirst := []runner.Reason{"", runner.External, runner.Drift, runner.Reference, runner.Spec}
	return slices.Index(weakestFirst, a.Reason) > slices.Index(weakestFirst, b.Reason)
}

// Confirm asks for one more run at a time, unless another comes first. It follows a Finish.
func (s *State) Confirm(at time.Time) { s.confirmAt = at }

func (s *State) confirmation(obj Object) time.Time {
	if obj.StatusUnwritten {
		return time.Time{}
	}
	return s.confirmAt
}

// Pause says that the object has been found paused. The end of the pause brings a run.
func (s *State) Pause() { s.paused = true }

// Paused reports whether Pause has been called since the last run.
func (s *State) Paused() bool { return s.paused }

// IsAsked reports an edit that no generation shows, or a pause, that no run has followed yet.
func (s *State) IsAsked() bool { return s.noted.Reason == runner.Spec || s.paused }

// Skip uses up the causes of a finished object without a run, and reports whether one was an edit
// that no generation shows.
func (s *State) Skip(obj Object) (edited bool) {
	edited = s.noted.Reason == runner.Spec
	s.noted, s.streaks, s.paused = runner.Cause{}, nil, s.paused && obj.Paused
	return edited
}

// Request has the next run of an object that was finished count as requested, whatever else has happened since.
func (s *State) Request(obj Object) {
	*s = State{resumed: true, generation: obj.Generation}
}

// Phase is how the last run went, or "" before the first.
func (s *State) Phase() phase.Phase { return s.phase }

// Due says whether obj should run now, and why. The cases stand strongest first.
func (s *State) Due(obj Object, now time.Time) (_ runner.Cause, due bool) {
	because := func(reason runner.Reason) (runner.Cause, bool) { return runner.Cause{Reason: reason}, true }
	timer, noted := s.timer(obj), s.streaks.strongest(now)
	if isStronger(s.noted, noted) {
		noted = s.noted
	}
	timeIsUp := !timer.IsZero() && !now.Before(timer)
	switch {
	case obj.Paused, obj.Finished, obj.isCleanedUp(), s.running:
		return runner.Cause{}, false
	case obj.Deleting && !s.deleting:
		return because(runner.Deletion)
	case obj.Generation != s.generation, noted.Reason == runner.Spec, s.phase == "" && !s.resumed:
		return because(runner.Spec)
	case obj.Request != "" && obj.Request != s.request, s.paused:
		return because(runner.Requested)
	case noted.Reason == runner.Reference:
		return noted, true
	case s.phase == phase.Stalled, s.phase == phase.Failed && !timeIsUp:
		return runner.Cause{}, false
	case noted.Reason != "":
		return noted, true
	case s.phase == phase.Pending && s.progress != "":
		return runner.Cause{Reason: runner.Drift, Object: s.progress}, true
	case s.phase == "":
		return because(runner.Startup)
	case !s.confirmation(obj).IsZero() && !now.Before(s.confirmAt):
		return because(runner.Confirmation)
	case !timeIsUp:
		return runner.Cause{}, false
	case s.phase == phase.Succeeded:
		return because(runner.Resync)
	}
	return because(runner.Retry)
}

// Start grants a run if one is due, and uses up its causes.
func (s *State) Start(obj Object, now time.Time) (run Run, due bool) {
	run.Cause, due = s.Due(obj, now)
	if !due {
		return run, false
	}
	switch {
	case s.retry == nil, run.Cause.Reason == runner.Spec, run.Cause.Reason == runner.Deletion:
		s.retry = &retry{}
	case s.phase == phase.Stalled:
		s.retry = &retry{failures: s.retry.failures}
	}
	run.Attempt = s.retry.failures + 1
	run.Repeat = s.phase == phase.Succeeded && s.generation == obj.Generation && !s.paused && !obj.Deleting
	if obj.Deleting {
		run.Cause = runner.Cause{Reason: runner.Deletion}
	}
	run.Rival = s.streaks.rival(run.Cause)
	s.streaks.start()
	s.confirmAt = time.Time{}
	s.noted, s.progress, s.paused, s.running = runner.Cause{}, "", false, true
	s.generation, s.deleting, s.request = obj.Generation, obj.Deleting, obj.Request
	return run, true
}

// IsOutdated reports a run in progress, other than a cleanup, whose object someone has edited or deleted since.
func (s *State) IsOutdated(editedTo int64, deleted bool) bool {
	return s.running && !s.deleting && (deleted || editedTo > s.generation || s.noted.Reason == runner.Spec)
}

// Abandon ends the run that Start granted, with no outcome. Another is due at once.
func (s *State) Abandon() {
	s.running, s.noted = false, runner.Cause{Reason: runner.Spec}
}

// Finish ends the run that Start granted, and sets the wait until the next.
func (s *State) Finish(o Outcome, now time.Time) Verdict {
	s.retry = cmp.Or(s.retry, &retry{})
	wasFailing := s.retry.failures > 0 || s.phase == phase.Failed || s.phase == phase.Stalled
	s.wait = max(o.Result.RequeueAfter, 0)
	switch {
	case o.Err != nil:
		o.Err = s.fail(o)
	case !o.Result.Pending:
		s.retry = nil
	case s.wait == 0:
		s.wait, _ = s.retry.polls.Next(o.Backoff)
		s.wait = min(s.wait, cmp.Or(max(o.Result.MaxWait, 0), s.wait))
	}
	s.phase, s.endedAt, s.spread, s.running = phase.Of(o.Result, o.Err), now, o.Spread, false
	s.streaks.finish(now)
	return Verdict{Phase: s.phase, Err: o.Err, Recovered: wasFailing && s.phase == phase.Succeeded}
}

func (s *State) fail(o Outcome) error {
	var stopped bool
	s.retry.failures++
	s.wait, stopped = s.retry.attempts.Next(o.Backoff)
	switch {
	case s.deleting: // or the object could never go
		return failure.Retryable(o.Err)
	case stopped && !failure.IsTerminal(o.Err):
		return reconcile.TerminalError(fmt.Errorf("%w (no retries left after %d attempts)", o.Err, s.retry.failures))
	}
	return o.Err
}

// Next returns when time alone makes a run due, or the zero time. A routine run can wait behind all others.
func (s *State) Next(obj Object) (at time.Time, routine bool) {
	if obj.Paused || obj.Finished || obj.isCleanedUp() || s.deleting && s.phase == phase.Succeeded {
		return time.Time{}, true
	}
	damped := s.streaks.next(func(reason runner.Reason) bool {
		return reason == runner.Reference || s.phase != phase.Failed && s.phase != phase.Stalled
	})
	urgent := earliest(damped, s.confirmation(obj))
	at = earliest(s.timer(obj), urgent)
	return at, s.wait == 0 && (urgent.IsZero() || at.Before(urgent))
}

// timer returns the end of the back-off or of the resync period, or the zero time.
func (s *State) timer(obj Object) time.Time {
	wait := cmp.Or(s.wait, obj.Resync+time.Duration(float64(obj.Resync)*float64(s.spread)/10))
	if wait <= 0 || s.phase == "" || s.phase == phase.Stalled || s.paused {
		return time.Time{}
	}
	return s.endedAt.Add(wait)
}
