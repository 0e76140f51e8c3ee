package children

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v4"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/playloop-io/playloop/internal/failure"
	"github.com/playloop-io/playloop/reconciler/internal/fingerprint"
	"github.com/playloop-io/playloop/reconciler/internal/inventory"
	"github.com/playloop-io/playloop/reconciler/internal/schedule"
	"github.com/playloop-io/playloop/runner"
)

// sweepTimeout bounds a sweep. What it has not reached by then waits for the next.
const sweepTimeout = 2 * time.Minute

// sweep is the state of one call of Prune or Retry, or of one cleanup.
type sweep struct {
	*pass
	evidence
	asRun    client.Client
	recorder *inventory.Recorder

	outcome Outcome
	told    []fingerprint.Sum
	// unsettled means that something may come right by itself: a request has failed, or a child is still in use.
	unsettled bool
	// named has the children that the run has asked for, and returned those of them that had been skipped.
	named    []fingerprint.Sum
	returned int
	// wantsRun is for a child that only one more run can tell something about.
	wantsRun bool
	// madeNew is for a child that no run has asked for before.
	madeNew bool
	// staying has the owner's other children that stay, and blind means that some could not be listed.
	staying []*candidate
	blind   bool
	// leaving has the children that are being deleted, and so keep nothing that they use.
	leaving sets.Set[types.UID]
}

// afterFailure deletes nothing. But what even a failed run has named, it has not left out.
func (s *sweep) afterFailure(ctx context.Context) Outcome {
	s.noteStart()
	s.noteAsked()
	if !s.run.Cleanup && ctx.Err() == nil {
		s.recoverPlaces(ctx)
	}
	return Outcome{}
}

func (s *sweep) afterSuccess(ctx context.Context, res runner.Result) Outcome {
	m := s.memory
	s.noteStart()
	if s.dryRun && len(res.NotPreviewed) > 0 { // the requests may have been made up from what the preview did not find out
		s.run.Refusals = nil
	}
	s.evidence = s.weigh(s.evidence, res)
	last := s.summary(s.evidence, res)
	s.noteAsked()
	m.retries = schedule.Steps{}

	if s.dryRun {
		s.previewSweep(ctx)
	} else {
		s.sweep(ctx)
	}
	s.outcome.RunNow = s.wantsRun && !s.extra && !s.dryRun
	last.named, last.askedForMore, last.unseen = s.named, s.outcome.RunNow, s.explained && s.blind
	last.alwaysNew = s.madeNew && (s.extra || s.before.makesNewEachTime())
	m.last, m.runs = last, s.number
	m.explained, m.editedWhileDown, m.killed, m.askedSince = false, false, 0, nil
	return s.outcome
}

// again repeats the last sweep. The session takes over that run's inventory, so that its tracker goes on as before.
func (s *sweep) again(ctx context.Context, recorder *inventory.Recorder) Outcome {
	earlier := s.memory.unfinished
	if earlier == nil || s.run.Cleanup || earlier.run.Generation != s.run.Generation {
		recorder.Note(func(inv *inventory.Inventory) { inv.Unfinished = true })
		return Outcome{}
	}
	s.evidence, s.memory.unfinished = *earlier, nil
	recorder.Replay(s.run)
	s.sweep(ctx)
	if s.wantsRun && s.outcome.RunAfter == 0 && len(s.memory.leftOut) > 0 {
		s.outcome.RunAfter = time.Millisecond
	}
	return s.outcome
}

// noteAsked takes from any run what it has not left out.
func (s *sweep) noteAsked() {
	for _, e := range s.run.Entries {
		if e.Last != nil {
			delete(s.memory.leftOut, e.Last.UID)
		}
		if e.Last != nil && s.memory.killed != 0 && !slices.Contains(s.memory.askedSince, e.Last.UID) {
			s.memory.askedSince = append(s.memory.askedSince, e.Last.UID)
		}
	}
}

// sweep notes on each child that the run has asked for it, and then deals with those that it has left out.
func (s *sweep) sweep(ctx context.Context) {
	m := s.memory
	s.recoverPlaces(ctx)
	used := s.noteNamed(ctx)

	// A place that the run has touched stays, or a scratch object would cost two writes in every run.
	empty := s.declared.without(used)
	if len(empty.without(m.guessed)) > 0 || s.mayHaveDropped() {
		found, failed := s.list(ctx, func(place) bool { return true })
		s.judge(ctx, found)
		m.children, m.complete = nil, len(failed) == 0
		for _, c := range s.staying {
			failed = append(failed, c.place)
			if c.isProven(s.mark) {
				m.remember(c.Key, c.object.UID)
			}
		}
		empty = empty.without(failed)
	}
	m.guessed = nil
	if err := s.redeclare(ctx, nil, empty); client.IgnoreNotFound(err) != nil {
		s.fail("The annotation "+inventory.PlacesAnnotation+" could not be updated", err)
	} else if !s.dryRun {
		isUnusual := func(where place) bool { return where.namespace != "" || where.shared || s.isFar(where) }
		s.pruner.usual.Store(new(slices.DeleteFunc(slices.Clone(s.declared), isUnusual)))
	}

	m.told = s.told
	if s.unsettled && !s.dryRun {
		m.unfinished = new(s.evidence)
		s.outcome.RetryAfter, _ = m.retries.Next(retryWaits)
	}
}

func retryWaits() backoff.BackOff {
	return backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(time.Second), backoff.WithMaxInterval(2*time.Minute), backoff.WithMaxElapsedTime(0))
}

func (s *sweep) mayHaveDropped() bool {
	named := make(map[fingerprint.Sum]bool, len(s.run.Entries))
	for key, e := range s.run.Entries {
		named[addressSum(key)] = true
		if e.Existed && e.Last == nil { // only a list shows its labels
			return true
		}
	}
	isLeftOut := func(c knownChild) bool { return !named[c.address] }
	return !s.memory.complete || slices.ContainsFunc(s.memory.children, isLeftOut)
}

func (s *sweep) fail(what string, err error) {
	s.unsettled = s.unsettled || !apierrors.IsForbidden(err)
	err = fmt.Errorf("%s: %w", what, failure.Explain(err))
	s.outcome.Err = errors.Join(s.outcome.Err, err)
	s.leaveUndecided("%v", err)
	if s.isNews(err.Error()) {
		s.outcome.Failed = append(s.outcome.Failed, err.Error())
	}
}

// isNews reports a notice that the sweep before did not give.
func (s *sweep) isNews(notice string) bool {
	sum := fingerprint.Of(notice)
	s.told = append(s.told, sum)
	return !slices.Contains(s.memory.told, sum)
}
