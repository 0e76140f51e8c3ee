package dryrun

import (
	"reflect"
	"slices"
	"time"

	"github.com/playloop-io/playloop/reconciler/internal/fingerprint"
	"github.com/playloop-io/playloop/runner"
)

// Change is what a run would do to one object. Before is nil for a new one, and After for one that would go.
type Change struct {
	Before, After *object
	Pruned        bool
	// Uncertain means that it was last changed after something was left out.
	Uncertain bool
}

// Changes returns them in the order of the run's first writes. An Event, a mark for pruning and
// the status of the run's own object are none.
func (s *Stage) Changes() (changes []Change) {
	s.mu.Lock()
	defer s.mu.Unlock()
	omissions := s.Omissions()
	for _, key := range s.order {
		entry := s.objects[key]
		if key.IsEvent() {
			continue
		}
		isEarlier := func(o runner.Omission) bool { return !o.Time.After(entry.written) }
		before, uncertain := entry.before, slices.ContainsFunc(omissions, isEarlier)
		if before != nil && entry.replaced {
			changes = append(changes, Change{Before: before, Pruned: entry.pruned, Uncertain: uncertain})
			before = nil
		}
		if entry.now == nil {
			continue
		}
		if before == nil || !sameContent(before, entry.now) || entry.changesStatus() {
			changes = append(changes, Change{Before: before, After: entry.shown(), Uncertain: uncertain})
		}
	}
	return changes
}

func (e *staged) changesStatus() bool {
	return e.statusWritten && !e.isOwner && !reflect.DeepEqual(e.before.Object["status"], e.now.Object["status"])
}

// shown returns the object with its earlier status, unless the run has written that. Controllers write it all the time.
func (e *staged) shown() *object {
	if e.before == nil || e.replaced || e.changesStatus() {
		return e.now
	}
	obj := e.now.DeepCopy()
	delete(obj.Object, "status")
	if status, has := e.before.Object["status"]; has {
		obj.Object["status"] = status
	}
	return obj
}

// isUnreal reports an object that the server has otherwise than the run sees it.
func (e *staged) isUnreal() bool {
	if e.stored == nil || e.now == nil {
		return e.stored != e.now
	}
	return e.replaced || !sameContent(e.stored, e.now)
}

func sameContent(a, b *object) bool {
	return fingerprint.Content(a.Object) == fingerprint.Content(b.Object) &&
		slices.Equal(a.GetFinalizers(), b.GetFinalizers()) &&
		reflect.DeepEqual(a.GetOwnerReferences(), b.GetOwnerReferences())
}

// Omit notes what the preview could not show. It keeps the first of those that say the same.
func (s *Stage) Omit(omissions ...runner.Omission) {
	s.omissionsMu.Lock()
	defer s.omissionsMu.Unlock()
	for _, next := range omissions {
		isSame := func(o runner.Omission) bool { return o.Task == next.Task && o.Why == next.Why }
		if !slices.ContainsFunc(s.omissions, isSame) {
			s.omissions = append(s.omissions, next)
		}
	}
}

func (s *Stage) omit(why string) { s.Omit(runner.Omission{Why: why, Time: time.Now()}) }

// Omissions returns what the preview could not show, the earliest first.
func (s *Stage) Omissions() []runner.Omission {
	s.omissionsMu.Lock()
	defer s.omissionsMu.Unlock()
	return slices.SortedStableFunc(slices.Values(s.omissions), func(a, b runner.Omission) int {
		return a.Time.Compare(b.Time)
	})
}
