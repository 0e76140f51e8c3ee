package drift

import (
	"context"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/playloop-io/playloop/reconciler/internal/fingerprint"
	"github.com/playloop-io/playloop/reconciler/internal/inventory"
)

// Run is told of a session's requests while they happen, since a watch must be up before them. A nil Run follows nothing.
type Run struct {
	tracker  *Tracker
	owner    inventory.Owner
	follower *follower
	log      logr.Logger
}

// Follows reports whether the changes to an object are seen, so that it matters who made them.
func (r *Run) Follows(at inventory.Address) bool {
	return r != nil && (r.isOwner(at) || r.tracker.follows(at))
}

func (r *Run) followsOthers(at inventory.Address) bool {
	return r != nil && !r.isOwner(at) && r.tracker.follows(at)
}

func (r *Run) isOwner(at inventory.Address) bool {
	o := r.owner
	if at.Resource.Group != o.Kind.Group || at.Namespace != o.Key.Namespace || at.Name != o.Key.Name {
		return false
	}
	kind, err := r.tracker.watches.mapper.KindFor(at.GroupVersionResource())
	return err == nil && kind.Kind == o.Kind.Kind
}

// IsUnwatched reports whether a child at this address would go unwatched.
func (r *Run) IsUnwatched(at inventory.Address) bool {
	return r.followsOthers(at) && !r.tracker.index.rules.IgnoreChildren && !r.tracker.isWatching(r.owner.Key, at)
}

// Watch starts the watch for an address, waits for it, and reports whether there is one.
func (r *Run) Watch(ctx context.Context, at inventory.Address) bool {
	return r.tracker.watch(ctx, r.log, r.owner.Key, at)
}

// WillRead comes before a read, so that no later change is missed. It reports whether that is a reference.
func (r *Run) WillRead(ctx context.Context, at inventory.Address) (isReference bool) {
	if !r.followsOthers(at) {
		return false
	}
	isReference = r.tracker.index.rules.References
	if isReference && !r.tracker.isWatching(r.owner.Key, at) {
		r.Watch(ctx, at)
	}
	if isReference || at.Name != "" {
		r.tracker.index.expect(r.follower, at.Key)
	}
	return isReference
}

// DidRead notes the versions of references that the run has seen.
func (r *Run) DidRead(objects []metav1.PartialObjectMetadata) {
	versions := make([]fingerprint.Sum, len(objects))
	for i, object := range objects {
		versions[i] = fingerprint.Version(object.UID, object.ResourceVersion)
	}
	r.tracker.index.saw(r.follower, versions...)
}

// WillWrite comes before a write. Call done after [Run.Changed] and [Run.Deleted] have had its answer.
func (r *Run) WillWrite(at inventory.Address) (done func()) {
	if r == nil {
		return func() {}
	}
	if at.Name != "" {
		r.tracker.index.expect(r.follower, at.Key)
	}
	return r.tracker.index.journal.begin(at.Key)
}

// Changed notes a version that the run has made. A write that changes nothing is answered with someone else's.
func (r *Run) Changed(object *metav1.PartialObjectMetadata) {
	if r != nil {
		version := fingerprint.Version(object.UID, object.ResourceVersion)
		r.tracker.index.wrote(r.follower, version)
		r.tracker.index.journal.record(version, r.owner.UID)
	}
}

// Deleted notes an object that the run has deleted.
func (r *Run) Deleted(object *metav1.PartialObjectMetadata) {
	if r != nil {
		r.tracker.index.wrote(r.follower, fingerprint.Deletion(object.UID))
	}
}

// Close takes the session's inventory, and reports the changes that were held back.
func (r *Run) Close(inv inventory.Inventory) {
	if r == nil {
		return
	}
	// The mapper may ask the API server, which must not happen under the index's lock.
	followed := map[inventory.Key]bool{}
	for _, q := range inv.Queries {
		followed[q.Key] = r.followsOthers(inventory.Address{Key: q.Key})
	}
	for key, e := range inv.Entries {
		followed[key] = r.followsOthers(e.Address)
		if e.Last != nil && r.owner.MustRelease(e.Last) { // of a kind that no watch shows
			r.tracker.release(r.owner, e.Address, e.Kind)
		}
	}
	r.tracker.index.close(r.follower, inv, followed)
}

// Begin starts a run. An owner has one at a time, and the caller must close it.
func (t *Tracker) Begin(ctx context.Context, owner inventory.Owner) *Run {
	return &Run{tracker: t, owner: owner, follower: t.index.open(owner), log: logr.FromContextOrDiscard(ctx)}
}

// Follow makes these objects the references of an owner, in place of any others. It reports which of them a watch shows.
func (t *Tracker) Follow(ctx context.Context, owner inventory.Owner, objects []inventory.Address) (watched []bool) {
	run, inv := t.Begin(ctx, owner), inventory.Inventory{Owner: owner}
	for _, at := range objects {
		watched = append(watched, run.Watch(ctx, at) && !t.watches.IsRefused(at.Key))
		inv.Queries = append(inv.Queries, inventory.Query{Key: at.Key, Selector: labels.Everything()})
	}
	run.Close(inv)
	return watched
}
