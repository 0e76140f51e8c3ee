package schedule

import (
	"slices"
	"time"

	"github.com/playloop-io/playloop/runner"
)

const (
	// promptRuns is how many runs in a row one subject brings at once. The waits then double from a second.
	promptRuns  = 5
	longestWait = time.Minute
	// patientRuns is when the fight for an object that nobody owns is given up, after about five minutes.
	patientRuns = 15
)

// Claim says whose a child is, and so how long an object insists on its repair.
type Claim uint8

const (
	// Ours is repaired for ever.
	Ours Claim = iota
	// Nobodys is repaired for some minutes.
	Nobodys
	// Theirs is left to the other controller after the prompt runs.
	Theirs
)

// Notice is something that the object's owner should hear of. Each comes once in a streak.
type Notice uint8

const (
	// Slowed means that a subject changes again after each run, and that its runs now wait.
	Slowed Notice = iota + 1
	// Yielded means that a child is left to the writer who keeps changing it.
	Yielded
)

// streak is the runs that one child or reference has brought, each soon after the one before.
type streak struct {
	subject string
	cause   runner.Cause
	rival   string
	runs    int
	// waiting is true if the subject has changed since the last run began, and served while that run lasts.
	waiting, served, yielded bool
	// last is the end of its last run or, once yielded, its last change. After a quiet time from then it is over.
	last  time.Time
	quiet time.Duration
}

func (s *streak) isOver(now time.Time) bool {
	return !s.waiting && !s.served && now.Sub(s.last) > s.quiet
}

func (s *streak) readyAt() time.Time {
	if s.runs < promptRuns {
		return s.last
	}
	return s.last.Add(min(time.Second<<min(s.runs-promptRuns, 10), longestWait))
}

type streaks []*streak

func (all *streaks) observe(e Event, now time.Time) (matters bool, notice Notice) {
	all.dropOver(now)
	at := slices.IndexFunc(*all, func(s *streak) bool { return s.subject == e.Subject })
	if at < 0 {
		at, *all = len(*all), append(*all, &streak{subject: e.Subject, last: now})
	}
	s := (*all)[at]
	s.quiet = 10 * time.Second
	if e.Claim != Ours {
		s.quiet = 2 * longestWait // the rival may be waiting as we are
	}
	switch {
	case s.waiting:
		return false, 0
	case e.Claim == Theirs && s.runs >= promptRuns, e.Claim == Nobodys && s.runs >= patientRuns:
		if !s.yielded {
			notice = Yielded
		}
		s.yielded, s.last = true, now
		return false, notice
	case s.runs == promptRuns:
		notice = Slowed
	}
	s.cause, s.rival, s.waiting = e.Cause, e.Rival, true
	return true, notice
}

// strongest returns the strongest cause that need wait no longer.
func (all streaks) strongest(now time.Time) (cause runner.Cause) {
	for _, s := range all {
		if s.waiting && !now.Before(s.readyAt()) && isStronger(s.cause, cause) {
			cause = s.cause
		}
	}
	return cause
}

// rival returns who has made the change that a cause stands for, if that is known.
func (all streaks) rival(cause runner.Cause) string {
	for _, s := range all {
		if s.waiting && s.cause == cause {
			return s.rival
		}
	}
	return ""
}

// next returns the earliest end of a wait among the causes that count, or the zero time.
func (all streaks) next(counts func(runner.Reason) bool) (at time.Time) {
	for _, s := range all {
		if s.waiting && counts(s.cause.Reason) {
			at = earliest(at, s.readyAt())
		}
	}
	return at
}

// start has a run serve every subject that waits, whatever its own cause.
func (all streaks) start() {
	for _, s := range all {
		if s.waiting {
			s.waiting, s.served = false, true
			s.runs++
		}
	}
}

func (all *streaks) finish(now time.Time) {
	for _, s := range *all {
		if s.served {
			s.served, s.last = false, now
		}
	}
	all.dropOver(now)
}

func (all *streaks) dropOver(now time.Time) {
	*all = slices.DeleteFunc(*all, func(s *streak) bool { return s.isOver(now) })
}

// earliest takes the zero time for never.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
