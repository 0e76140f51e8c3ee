package schedule

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/playloop-io/playloop/internal/failure"
	"github.com/playloop-io/playloop/internal/phase"
	"github.com/playloop-io/playloop/runner"
)

const retryWait = time.Hour

var outcomes = map[phase.Phase]Outcome{
	phase.Succeeded: {},
	phase.Pending:   {Result: runner.Result{Pending: true}},
	phase.Failed:    {Err: errors.New("not now")},
	phase.Stalled:   {Err: reconcile.TerminalError(errors.New("never"))},
}

// scene is a schedule with its object and its clock.
type scene struct {
	State
	obj Object
	now time.Time
}

func newScene() *scene {
	return &scene{obj: Object{Generation: 1, HasCleanups: true, Resync: 10 * time.Hour}, now: time.Unix(1e9, 0)}
}

// run returns the reason of the run that was due, if any.
func (s *scene) run(end phase.Phase) runner.Reason {
	run, due := s.Start(s.obj, s.now)
	if due {
		s.end(outcomes[end])
	}
	return run.Cause.Reason
}

func (s *scene) end(o Outcome) Verdict {
	if o.Backoff == nil {
		o.Backoff = func() backoff.BackOff { return backoff.NewConstantBackOff(retryWait) }
	}
	return s.Finish(o, s.now)
}

func (s *scene) see(reason runner.Reason, subject string) {
	s.Observe(Event{Cause: runner.Cause{Reason: reason, Object: subject}, Subject: subject}, s.now)
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got)\n%s", diff)
	}
}

// The table of triggers in docs/architecture.md.
func TestTriggers(t *testing.T) {
	const none = runner.Reason("")
	always := func(r runner.Reason) [4]runner.Reason { return [4]runner.Reason{r, r, r, r} }
	for name, c := range map[string]struct {
		happens func(*scene)
		after   [4]runner.Reason // a run that succeeded, was pending, failed, stalled
	}{
		"nothing":          {func(*scene) {}, always(none)},
		"deletion":         {func(s *scene) { s.obj.Deleting = true }, always(runner.Deletion)},
		"nothing to clean": {func(s *scene) { s.obj.Deleting, s.obj.HasCleanups = true, false }, always(none)},
		"a generation":     {func(s *scene) { s.obj.Generation++ }, always(runner.Spec)},
		"an edit":          {func(s *scene) { s.see(runner.Spec, "") }, always(runner.Spec)},
		"a request":        {func(s *scene) { s.obj.Request = "1" }, always(runner.Requested)},
		"a pause":          {func(s *scene) { s.obj.Paused = true; s.obj.Generation++ }, always(none)},
		"a pause's end":    {func(s *scene) { s.Pause() }, always(runner.Requested)},
		"a reference":      {func(s *scene) { s.see(runner.Reference, "r") }, always(runner.Reference)},
		"drift":            {func(s *scene) { s.see(runner.Drift, "c") }, [4]runner.Reason{runner.Drift, runner.Drift}},
		"a source":         {func(s *scene) { s.see(runner.External, "") }, [4]runner.Reason{runner.External, runner.External}},
		"a child's status": {
			func(s *scene) { s.Observe(Event{Cause: runner.Cause{Object: "c"}, StatusOnly: true}, s.now) },
			[4]runner.Reason{1: runner.Drift},
		},
		"the back-off": {func(s *scene) { s.now = s.now.Add(retryWait) }, [4]runner.Reason{1: runner.Retry, 2: runner.Retry}},
		"the period": {
			func(s *scene) { s.now = s.now.Add(s.obj.Resync) }, [4]runner.Reason{runner.Resync, runner.Retry, runner.Retry},
		},
		"several at once": {
			func(s *scene) { s.see(runner.External, ""); s.see(runner.Reference, "r"); s.see(runner.Drift, "c") },
			always(runner.Reference),
		},
	} {
		t.Run(name, func(t *testing.T) {
			var got [4]runner.Reason
			for i, last := range []phase.Phase{phase.Succeeded, phase.Pending, phase.Failed, phase.Stalled} {
				s := newScene()
				equal(t, s.run(last), runner.Spec)
				c.happens(s)
				got[i] = s.run(phase.Succeeded)
				equal(t, s.run(phase.Succeeded), none) // one run serves all
			}
			equal(t, got, c.after)
		})
	}
}

func TestAHealthyObjectRunsOnceAfterAStartAndThenAtLeisure(t *testing.T) {
	s := newScene()
	s.obj.Request = "old"
	s.Resume(s.obj)
	run, _ := s.Start(s.obj, s.now)
	equal(t, run.Cause.Reason, runner.Startup)
	s.end(Outcome{Spread: 0.5})
	at, routine := s.Next(s.obj)
	equal(t, at.Sub(s.now), 10*time.Hour+30*time.Minute)
	equal(t, routine, true)
}

func TestRetriesRunOutExceptInACleanup(t *testing.T) {
	s, failed := newScene(), outcomes[phase.Failed]
	failed.Backoff = func() backoff.BackOff { return backoff.WithMaxRetries(backoff.NewConstantBackOff(time.Second), 1) }
	try := func(attempt int, want phase.Phase) Verdict {
		t.Helper()
		s.now = s.now.Add(time.Second)
		run, _ := s.Start(s.obj, s.now)
		verdict := s.end(failed)
		equal(t, []any{run.Attempt, verdict.Phase, failure.IsTerminal(verdict.Err)}, []any{attempt, want, want == phase.Stalled})
		return verdict
	}
	try(1, phase.Failed)
	equal(t, failure.Message(try(2, phase.Stalled).Err), "not now (no retries left after 2 attempts)")
	s.obj.Request = "again"
	try(3, phase.Failed)
	s.obj.Deleting = true
	for attempt := range 4 {
		try(attempt+1, phase.Failed)
	}
	s.now = s.now.Add(time.Second)
	s.Start(s.obj, s.now)
	equal(t, s.end(Outcome{}).Recovered, true)
}

// fight has a rival change a subject a moment after each run, for some time. It returns when the runs were, in seconds.
func (s *scene) fight(e Event, end phase.Phase, lasts time.Duration) (runs []int, notices []Notice) {
	start := s.now
	for changed := false; s.now.Sub(start) < lasts; s.now = s.now.Add(10 * time.Millisecond) {
		if !changed {
			if _, notice := s.Observe(e, s.now); notice != 0 {
				notices = append(notices, notice)
			}
		}
		if changed = s.run(end) == ""; !changed {
			runs = append(runs, int(s.now.Sub(start).Seconds()))
		}
	}
	return runs, notices
}

func TestAFightIsDamped(t *testing.T) {
	slowed := []int{0, 0, 0, 0, 0, 1, 3, 7, 15, 31, 63, 123, 183, 243, 303, 363}
	for name, c := range map[string]struct {
		reason  runner.Reason
		claim   Claim
		end     phase.Phase
		runs    []int
		notices []Notice
	}{
		"our child is repaired for ever":      {runner.Drift, Ours, phase.Succeeded, slowed, []Notice{Slowed}},
		"nobody's is given up after minutes":  {runner.Drift, Nobodys, phase.Succeeded, slowed[:15], []Notice{Slowed, Yielded}},
		"another controller's is left to it":  {runner.Drift, Theirs, phase.Succeeded, slowed[:5], []Notice{Yielded}},
		"a busy reference respects a failure": {runner.Reference, Ours, phase.Failed, slowed, []Notice{Slowed}},
		"a busy reference respects a stall":   {runner.Reference, Ours, phase.Stalled, slowed, []Notice{Slowed}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene()
			s.run(c.end)
			e := Event{Cause: runner.Cause{Reason: c.reason}, Subject: "c", Claim: c.claim}
			runs, notices := s.fight(e, c.end, 400*time.Second)
			equal(t, runs, c.runs)
			equal(t, notices, c.notices)
		})
	}
}

func TestAFightDelaysNothingElseAndIsForgotten(t *testing.T) {
	s, e := newScene(), Event{Cause: runner.Cause{Reason: runner.Drift}, Subject: "c"}
	s.run(phase.Succeeded)
	s.fight(e, phase.Succeeded, 40*time.Second)
	s.see(runner.Drift, "another child")
	equal(t, s.run(phase.Succeeded), runner.Drift)

	s.see(runner.Drift, "c") // the rival's last word
	at, routine := s.Next(s.obj)
	equal(t, []any{at.Sub(s.now), routine}, []any{time.Minute, false})
	s.now = at
	equal(t, s.run(phase.Succeeded), runner.Drift)

	for range 20 {
		s.now = s.now.Add(11 * time.Second)
		s.see(runner.Drift, "c")
		equal(t, s.run(phase.Succeeded), runner.Drift)
	}
	equal(t, len(s.streaks), 1)
}

// The queue wakes an object only at Next, or for an event that matters. Nothing may be due at any other time.
func TestRandomHistories(t *testing.T) {
	phases := []phase.Phase{phase.Succeeded, phase.Succeeded, phase.Pending, phase.Failed, phase.Stalled}
	reasons := []runner.Reason{runner.Drift, runner.Drift, runner.Reference, runner.External, runner.Spec}
	for seed := range uint64(200) {
		s, choose := newScene(), rand.New(rand.NewPCG(seed, 0))
		var unserved []runner.Reason
		observe := func() bool {
			e := Event{Cause: runner.Cause{Reason: reasons[choose.IntN(len(reasons))]}}
			if e.Cause.Reason == runner.Drift || e.Cause.Reason == runner.Reference {
				e.Subject = string(e.Cause.Reason)
			}
			unserved = append(unserved, e.Cause.Reason)
			matters, _ := s.Observe(e, s.now)
			return matters
		}
		reconcileAll := func() {
			for _, due := s.Start(s.obj, s.now); due; _, due = s.Start(s.obj, s.now) {
				if unserved = nil; choose.IntN(3) == 0 {
					observe()
				}
				if _, again := s.Start(s.obj, s.now); again {
					t.Fatalf("seed %d: two runs overlap", seed)
				}
				s.end(outcomes[phases[choose.IntN(len(phases))]])
			}
		}
		reconcileAll()
		for range 300 {
			next, _ := s.Next(s.obj)
			switch s.now = s.now.Add(time.Duration(choose.ExpFloat64() * float64(2*time.Second))); {
			case !next.IsZero() && !next.After(s.now):
				if _, due := s.Due(s.obj, next); !due {
					t.Fatalf("seed %d: woken for nothing", seed)
				}
				reconcileAll()
			case choose.IntN(20) == 0:
				s.obj.Generation++
				reconcileAll()
			case observe():
				reconcileAll()
			}
			if cause, due := s.Due(s.obj, s.now); due {
				t.Fatalf("seed %d: %v is due, and nothing wakes it", seed, cause)
			}
			owed := slices.Contains(unserved, runner.Reference) || len(unserved) > 0 && s.phase == phase.Succeeded
			if _, due := s.Due(s.obj, s.now.Add(longestWait)); owed && !due {
				t.Fatalf("seed %d: %v is lost", seed, unserved)
			}
		}
	}
}

func TestAConfirmationWaitsForItsTimeAndForTheStatus(t *testing.T) {
	s := newScene()
	s.run(phase.Succeeded)
	s.Confirm(s.now.Add(time.Minute))
	at, routine := s.Next(s.obj)
	equal(t, []any{at.Sub(s.now), routine}, []any{time.Minute, false})
	equal(t, s.run(phase.Succeeded), "")

	s.now, s.obj.StatusUnwritten = at, true
	equal(t, s.run(phase.Succeeded), "")
	s.obj.StatusUnwritten = false
	equal(t, s.run(phase.Succeeded), runner.Confirmation)
	equal(t, s.run(phase.Succeeded), "")

	s.Confirm(s.now)
	s.see(runner.Drift, "c")
	equal(t, s.run(phase.Succeeded), runner.Drift) // any run serves
	equal(t, s.run(phase.Succeeded), "")
}
