package inventory

import (
	"context"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Recorder holds the inventory of a run in progress, with what else the pruner needs of its session.
type Recorder struct {
	// Marker, if set, marks what the run creates.
	Marker Marker
	// Aside returns a client with the run's identity, for Playloop's own requests. The run has not asked for what they name.
	Aside func() (client.Client, error)

	mu        sync.Mutex
	inventory Inventory
}

// Marker prepares a run's children for pruning.
type Marker interface {
	// Mark is what goes on each child. It names the controller, so that two controllers of one object keep apart.
	Mark() Mark
	// ForDryRun returns a Marker that writes and remembers nothing.
	ForDryRun() Marker
	// Declare is called before a create, which is refused if it fails. The name may be empty.
	Declare(context.Context, Address) error
	// Enlist is called before the owner becomes a further user of a child, and may edit the child's labels.
	Enlist(context.Context, Address, *metav1.ObjectMeta) error
	// Current returns the owner's resourceVersion for a run that has seen the given one. It
	// differs if Declare has changed the owner since, which must not cost the run a conflict.
	Current(resourceVersion string) string
}

// Note calls f on the inventory, under a lock.
func (r *Recorder) Note(f func(*Inventory)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f(&r.inventory)
}

// Replay replaces what has been recorded with the inventory of an earlier run.
func (r *Recorder) Replay(earlier Inventory) {
	r.Note(func(inv *Inventory) { *inv = earlier.Clone() })
}

// Inventory returns a copy of what has been recorded so far.
func (r *Recorder) Inventory() Inventory {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.inventory.Clone()
}
