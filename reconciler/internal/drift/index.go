package drift

import (
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/playloop-io/playloop/reconciler/internal/fingerprint"
	"github.com/playloop-io/playloop/reconciler/internal/inventory"
	"github.com/playloop-io/playloop/reconciler/internal/schedule"
	"github.com/playloop-io/playloop/runner"
)

// index finds the owners that a transition concerns. It needs no cluster: inventories and
// transitions go in, and changes come out. Its lock guards every follower too.
type index struct {
	rules   rules
	journal *journal
	notify  func(Change)

	mu         sync.Mutex
	kind       schema.GroupVersionKind // of the owners
	namespaced bool
	followers  map[types.NamespacedName]*follower
	// byKey has references, children that do not name their owner, and all that a run in progress has named.
	// The usual child does name its owner, is found through that, and costs no memory here.
	byKey map[inventory.Key]map[*follower]struct{}
}

func newIndex(rules rules, journal *journal, notify func(Change)) *index {
	return &index{
		rules: rules, journal: journal, notify: notify,
		followers: map[types.NamespacedName]*follower{}, byKey: map[inventory.Key]map[*follower]struct{}{},
	}
}

func (x *index) ownerOf(f *follower) inventory.Owner {
	return inventory.Owner{Kind: x.kind, Key: f.key, UID: f.uid}
}

// open begins a run of an owner. Changes are held back until it closes.
func (x *index) open(owner inventory.Owner) *follower {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.kind, x.namespaced = owner.Kind, owner.Key.Namespace != ""
	f := x.followers[owner.Key]
	if f == nil || f.uid != owner.UID {
		x.drop(owner.Key)
		f = &follower{key: owner.Key, uid: owner.UID}
		x.followers[owner.Key] = f
	}
	f.run, f.own, f.earlier = &openRun{}, nil, f.own
	return f
}

// expect has the changes to an object or a list held for the run in progress. It comes
// before the request, since only the answer tells whether they matter.
func (x *index) expect(f *follower, key inventory.Key) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.followers[f.key] == f {
		x.link(f, key)
	}
}

func (x *index) saw(f *follower, versions ...fingerprint.Sum) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if f.run != nil {
		f.run.seen = append(f.run.seen, versions...)
	}
}

// wrote notes a change that the owner's run has made.
func (x *index) wrote(f *follower, version fingerprint.Sum) {
	x.mu.Lock()
	defer x.mu.Unlock()
	f.own = append(f.own, version)
}

// close takes over a run's inventory, and reports the changes that were held back and that it shows to matter.
func (x *index) close(f *follower, inv inventory.Inventory, followed map[inventory.Key]bool) {
	x.mu.Lock()
	var changes []Change
	if run := f.run; x.followers[f.key] == f && run != nil {
		x.unlink(f)
		f.learn(inv, x.rules, followed)
		for key := range f.interests {
			x.link(f, key)
		}
		for _, q := range f.references {
			x.link(f, q.Key)
		}
		for _, held := range run.held {
			changes = x.judge(changes, f, held)
		}
		if run.overflowed {
			cause := runner.Cause{Reason: runner.Drift, Object: "more objects than could be told apart"}
			changes = append(changes, Change{Owner: f.key, Event: schedule.Event{Cause: cause, Subject: cause.Object}})
		}
	}
	x.mu.Unlock()
	x.report(changes)
}

// observe takes what a watch has seen.
func (x *index) observe(t transition) {
	if t.before != nil && t.after != nil && t.before.UID != t.after.UID { // a new list hid the deletion
		x.observe(transition{resource: t.resource, before: t.before})
		t.before = nil
	}
	if t.before == nil || t.after == nil || t.before.ResourceVersion != t.after.ResourceVersion {
		x.journal.afterWrites(t.key(), func() { x.report(x.dispatch(t)) })
	}
}

func (x *index) dispatch(t transition) (changes []Change) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, f := range x.concerned(t) {
		// Who made the change is settled now: a later write that changes nothing is answered with the same version.
		event := sighting{t, x.authorOf(t.version(), f)}
		if f.run != nil {
			f.run.hold(event, x.ownerOf(f))
		} else {
			changes = x.judge(changes, f, event)
		}
	}
	return changes
}

func (x *index) authorOf(version fingerprint.Sum, f *follower) author {
	if slices.Contains(f.own, version) || slices.Contains(f.earlier, version) {
		return ownRun
	}
	switch anyRun, own := x.journal.author(version, f.uid); {
	case own: // perhaps in another reconciler of the same kind
		return ownRun
	case anyRun:
		return otherRun
	}
	return stranger
}

func (x *index) concerned(t transition) (found []*follower) {
	seen := map[*follower]bool{} // a thousand owners may share one child
	add := func(f *follower) {
		if f != nil && f.uid != t.object().UID && !seen[f] {
			seen[f] = true
			found = append(found, f)
		}
	}
	key := t.key()
	for _, where := range []inventory.Key{key, {Resource: key.Resource, Namespace: key.Namespace}, {Resource: key.Resource}} {
		for f := range x.byKey[where] {
			add(f)
		}
	}
	// The state before decides, since taking the owner off is drift and a child's creation is not.
	if t.before != nil {
		for _, owner := range x.referencedBy(t.before) {
			add(x.followers[owner.Key])
		}
		if kind, key := inventory.AnnotatedOwner(t.before.Annotations); kind == x.kind.GroupKind() {
			add(x.followers[key])
		}
	}
	return found
}

// referencedBy returns the owners of our kind that a child's references name, whether or not they have run.
func (x *index) referencedBy(child *digest) (owners []inventory.Owner) {
	for _, ref := range child.OwnerReferences {
		if inventory.KindOf(ref) == x.kind.GroupKind() {
			owner := inventory.Owner{Kind: x.kind, Key: types.NamespacedName{Name: ref.Name}, UID: ref.UID}
			if x.namespaced {
				owner.Key.Namespace = child.Namespace
			}
			owners = append(owners, owner)
		}
	}
	return owners
}

// mustRelease returns the owners with which a child that is to be kept would be collected.
func (x *index) mustRelease(child *digest) []inventory.Owner {
	if !inventory.IsKept(&child.ObjectMeta) {
		return nil
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.referencedBy(child)
}

func (x *index) report(changes []Change) {
	for _, change := range changes {
		x.notify(change)
	}
}

// hasWritten reports whether a recent run of an owner wrote this resourceVersion of it.
func (x *index) hasWritten(key types.NamespacedName, resourceVersion string) bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	f := x.followers[key]
	return f != nil && x.authorOf(fingerprint.Version(f.uid, resourceVersion), f) == ownRun
}

func (x *index) owners() []types.NamespacedName {
	x.mu.Lock()
	defer x.mu.Unlock()
	return slices.Collect(maps.Keys(x.followers))
}

func (x *index) forget(key types.NamespacedName) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.drop(key)
}

func (x *index) drop(key types.NamespacedName) {
	if f := x.followers[key]; f != nil {
		x.unlink(f)
		delete(x.followers, key)
	}
}

func (x *index) link(f *follower, key inventory.Key) {
	if x.byKey[key] == nil {
		x.byKey[key] = map[*follower]struct{}{}
	}
	if _, linked := x.byKey[key][f]; !linked {
		x.byKey[key][f] = struct{}{}
		f.links = append(f.links, key)
	}
}

func (x *index) unlink(f *follower) {
	for _, key := range f.links {
		delete(x.byKey[key], f)
		if len(x.byKey[key]) == 0 {
			delete(x.byKey, key)
		}
	}
	f.links = nil
}
