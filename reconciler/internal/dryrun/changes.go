package dryrun

import (
	"reflect"
	"slices"

	"github.com/playloop-io/playloop/reconciler/internal/fingerprint"
)

// Change is what a run would do to one object. Before is nil for a new one, and After for one that would go.
type Change struct {
	Before, After *object
	Pruned        bool
}

// Changes returns them in the order of the run's first writes. A status, an Event or a mark for pruning is none.
func (s *Stage) Changes() (changes []Change) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, key := range s.order {
		entry := s.objects[key]
		before := entry.before
		if key.IsEvent() {
			continue
		}
		if before != nil && entry.replaced {
			changes, before = append(changes, Change{Before: before, Pruned: entry.pruned}), nil
		}
		if entry.now != nil && (before == nil || !sameContent(before, entry.now)) {
			changes = append(changes, Change{Before: before, After: entry.now})
		}
	}
	return changes
}

func sameContent(a, b *object) bool {
	return fingerprint.Content(a.Object) == fingerprint.Content(b.Object) &&
		slices.Equal(a.GetFinalizers(), b.GetFinalizers()) &&
		reflect.DeepEqual(a.GetOwnerReferences(), b.GetOwnerReferences())
}
