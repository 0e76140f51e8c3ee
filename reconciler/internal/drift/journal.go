package drift

import (
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"

	"github.com/playloop-io/playloop/reconciler/internal/fingerprint"
	"github.com/playloop-io/playloop/reconciler/internal/inventory"
)

// journal knows the writes of runs that are under way, and the latest that have been answered.
type journal struct {
	mu       sync.Mutex
	inFlight []*flight
	// recent is a ring. A write that has dropped out before its event came costs one run too many.
	recent [4096]authored
	next   int
}

type flight struct {
	key     inventory.Key // without a name, if the server chooses it
	waiting []func()
}

type authored struct{ version, author fingerprint.Sum }

// begin notes a write that is about to be sent. Call end once its answer has been recorded.
func (j *journal) begin(key inventory.Key) (end func()) {
	f := &flight{key: key}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.inFlight = append(j.inFlight, f)
	return func() {
		j.mu.Lock()
		j.inFlight = slices.DeleteFunc(j.inFlight, func(other *flight) bool { return other == f })
		j.mu.Unlock()
		for _, resume := range f.waiting {
			resume()
		}
	}
}

// afterWrites calls f once the writes to an object that are now under way have been answered,
// since an event can overtake the answer. With none, it calls f at once.
func (j *journal) afterWrites(key inventory.Key, f func()) {
	left := 0
	resume := func() {
		j.mu.Lock()
		left--
		last := left == 0
		j.mu.Unlock()
		if last {
			f()
		}
	}
	j.mu.Lock()
	for _, w := range j.inFlight {
		if w.key == key || w.key == (inventory.Key{Resource: key.Resource, Namespace: key.Namespace}) {
			left++
			w.waiting = append(w.waiting, resume)
		}
	}
	none := left == 0
	j.mu.Unlock()
	if none {
		f()
	}
}

func (j *journal) record(version fingerprint.Sum, owner types.UID) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.recent[j.next] = authored{version, fingerprint.Of(string(owner))}
	j.next = (j.next + 1) % len(j.recent)
}

// author says whether any run wrote a version, and whether it was one of this owner.
func (j *journal) author(version fingerprint.Sum, owner types.UID) (anyRun, ownRun bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	at := slices.IndexFunc(j.recent[:], func(a authored) bool { return a.version == version })
	return at >= 0, at >= 0 && j.recent[at].author == fingerprint.Of(string(owner))
}
