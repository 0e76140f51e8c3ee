// Package drift tells the changes of others from a run's own, for all that the run asked for.
//
// The deciding is in index, follower and judge, and needs no cluster. A [Tracker]
// adds the watches that feed it, and a [Run] is its side of a gateway session.
package drift

import (
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/playloop-io/playloop/reconciler/internal/inventory"
	"github.com/playloop-io/playloop/reconciler/internal/schedule"
)

// Rules say what is followed. They convert from gateway.Tracking.
type Rules struct {
	References, IgnoreChildren, IgnoreClusterScoped bool
	IgnoreKinds                                     []schema.GroupKind
	ByNamespace                                     bool
}

type rules struct {
	Rules
	// ownedOnly follows no child that does not name its owner.
	ownedOnly bool
	// everyChange is as in [Listener].
	everyChange bool
}

// Change is something that an owner's schedule should know of.
type Change struct {
	Owner types.NamespacedName
	schedule.Event
}

// Listener takes what a Tracker finds. Its functions must not block.
type Listener struct {
	Changed func(Change)
	// NotReleased is told each time that a child which is to be kept could not be taken from its owner.
	// Without it, no child is released.
	NotReleased func(inventory.Owner, error)
	// EveryChange also reports the removal of a Job or a Pod that has finished, which must bring no run.
	EveryChange bool
}

// Tracker follows what the runs of one kind have touched.
type Tracker struct {
	index    *index
	watches  *Watches
	listener Listener

	releasing sync.Map // of release

	mu        sync.Mutex
	informers map[scope]*informer
	// forbidden holds the resources that may not be watched across the cluster.
	forbidden map[schema.GroupResource]bool
	// users has the owners that need the watches of a namespace, and needs the same the other way round.
	users map[string]int
	needs map[types.NamespacedName][]string
}

// Track returns a Tracker that shares the watches of a gateway.
func (w *Watches) Track(what Rules, listener Listener) *Tracker {
	all := rules{Rules: what, ownedOnly: w.ownedOnly, everyChange: listener.EveryChange}
	return &Tracker{
		index: newIndex(all, &w.journal, listener.Changed), watches: w, listener: listener,
		informers: map[scope]*informer{}, forbidden: map[schema.GroupResource]bool{},
		users: map[string]int{}, needs: map[types.NamespacedName][]string{},
	}
}

// Forget drops all that t knows of an object that is gone, or is no longer ours.
func (t *Tracker) Forget(key types.NamespacedName) {
	t.index.forget(key)
	t.leaveNamespaces(key)
}

// Wrote reports whether a recent run of an object itself wrote this resourceVersion of it.
func (t *Tracker) Wrote(key types.NamespacedName, resourceVersion string) bool {
	return t.index.hasWritten(key, resourceVersion)
}

// GivesOwners is false for the tracker of a gateway with NoOwners.
func (t *Tracker) GivesOwners() bool { return !t.index.rules.ownedOnly }

// Listen replaces the listener, and must come before the first run.
func (t *Tracker) Listen(listener Listener) { t.listener, t.index.notify = listener, listener.Changed }

// IfForeign calls f unless a run of the object wrote this resourceVersion of it. If a write
// of that run is under way, the call waits for its answer, on another goroutine.
func (t *Tracker) IfForeign(object inventory.Key, resourceVersion string, f func()) {
	t.index.journal.afterWrites(object, func() {
		if !t.Wrote(types.NamespacedName{Namespace: object.Namespace, Name: object.Name}, resourceVersion) {
			f()
		}
	})
}

// observe takes what an informer has seen. An object of its first list has not changed.
func (t *Tracker) observe(at inventory.Address, change transition, firstList bool) {
	if !firstList {
		t.index.observe(change)
	}
	if change.after != nil && t.listener.NotReleased != nil {
		for _, owner := range t.index.mustRelease(change.after) {
			t.release(owner, at, change.after.Kind)
		}
	}
}

func (t *Tracker) follows(at inventory.Address) bool {
	rules := t.index.rules
	if at.IsEvent() || rules.IgnoreClusterScoped && at.Namespace == "" {
		return false
	}
	if len(rules.IgnoreKinds) == 0 {
		return true
	}
	kind, err := t.watches.mapper.KindFor(at.GroupVersionResource())
	return err != nil || !slices.Contains(rules.IgnoreKinds, kind.GroupKind())
}
