package children

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/playloop-io/playloop/reconciler/internal/fingerprint"
	"github.com/playloop-io/playloop/reconciler/internal/inventory"
)

// noteNamed records on each child that the run has asked for it by name. It returns the places that the run has touched.
func (s *sweep) noteNamed(ctx context.Context) (used places) {
	for _, e := range s.run.Entries {
		where, err := s.placeOf(e.Address)
		if err != nil || s.run.IsIncidental(e) {
			continue
		}
		where.shared = e.Last != nil && s.mark.Owner.IsUserOf(e.Last)
		used = append(used, where)
		if e.Last != nil && !e.Deleted && e.Last.DeletionTimestamp == nil {
			s.confirm(ctx, e, where)
		}
	}
	return used
}

// confirm brings the mark and the history of one named child up to date.
func (s *sweep) confirm(ctx context.Context, e *inventory.Entry, where place) {
	where.shared = s.mark.Owner.IsUserOf(e.Last)
	c := &candidate{Key: e.Key, place: where, object: &metav1.PartialObjectMetadata{ObjectMeta: *e.Last.DeepCopy()}}
	c.object.SetGroupVersionKind(where.kind.WithVersion(e.Version))
	isBound, hasLineage := matches(s.mark, e.Key, e.Last)
	isOurs := isBound && hasLineage

	var change func(*metav1.ObjectMeta)
	switch owner := s.mark.Owner; {
	case where.shared && isBound && !hasLineage: // another controller of the owner has joined it
		return
	case where.shared:
		putHistory := s.advance(c, false).putOnFor(s.mark, c.Key)
		change = func(child *metav1.ObjectMeta) {
			if earlier := uidBeforeRestore(s.mark, c.Key, child); earlier != "" {
				owner.Succeed(child, earlier)
			}
			putHistory(child)
		}
	case s.mark.Fits(e), isOurs && owner.IsOnlyOwnerOf(e.Last), s.hasLostOwner(e, where):
		isMarked := s.mark.ProofOn(e.Last, e.Key) == inventory.Proven && owner.Owns(e.Last)
		putHistory := s.advance(c, !isMarked).putOnFor(s.mark, c.Key)
		change = func(child *metav1.ObjectMeta) {
			if !owner.Owns(child) {
				owner.Claim(child, c.Namespace)
			}
			s.mark.Renew(child, c.Key)
			putHistory(child)
		}
	case isOurs && !owner.Owns(e.Last):
		// Someone has taken the owner off on purpose. Without a lineage, no restore brings it back.
		change = func(child *metav1.ObjectMeta) { delete(child.Labels, inventory.HistoryLabel) }
	default:
		return
	}

	err := s.declare(ctx, e.Address, e.Last.UID, where.shared) // also for a marked one, if someone has edited the owner
	if err == nil {
		err = s.edit(ctx, c, change)
	}
	if client.IgnoreNotFound(err) != nil {
		s.fail(c.String()+" could not be marked for pruning", err)
		return
	}
	e.Last = &c.object.ObjectMeta
}

// advance returns the history of a child after a run that has named it. It is the zero history while
// there is nothing to store, unless the child is written in any case.
func (s *sweep) advance(c *candidate, isWritten bool) history {
	h := historyOf(s.mark, c.Key, &c.object.ObjectMeta)
	s.named = append(s.named, fingerprint.Of(string(c.object.UID)))
	if h.state == skipped {
		s.returned++
	}
	wasNamed := s.before.hasNamed(c.object.UID)
	// Two changes in a row both notify a handler, whatever has brought their runs.
	mayBeHandled := h.state == once && !s.extra && changedAChild(s.run)
	switch {
	case h.state.wasRegular():
	case s.repeats && wasNamed && !mayBeHandled:
		h = h.excusing(s.before.gaps)
	default:
		isNew := h.state != once && !wasNamed
		s.madeNew = s.madeNew || isNew
		isFutile := h.state == once || isNew && s.before.makesNewEachTime()
		s.wantsRun = s.wantsRun || !isFutile || s.explained
		if h.state == unknown && isWritten {
			h.state = named
		}
		return h
	}
	h.state = regular
	return h.excusing(sumsOf(s.gaps))
}

func (h history) putOnFor(mark inventory.Mark, key inventory.Key) func(*metav1.ObjectMeta) {
	return func(child *metav1.ObjectMeta) {
		if h.state != unknown {
			h.putOn(mark, key, child)
		}
	}
}

// hasLostOwner reports a child of the owner's from which ordinary life has taken the reference.
func (s *sweep) hasLostOwner(e *inventory.Entry, where place) bool {
	child := e.Last
	hasOwner := len(child.OwnerReferences) > 0 || metav1.HasAnnotation(*child, inventory.OwnerKindAnnotation)
	if hasOwner || inventory.IsKept(child) || inventory.IsShared(child) || isHelms(child) {
		return false
	}
	if marked, isMarked := child.Labels[inventory.MarkLabel]; isMarked {
		// A restore keeps the labels, gives the owner a new UID, and drops the references.
		_, hasLineage := matches(s.mark, e.Key, child)
		return hasLineage && marked != string(s.mark.Owner.UID)
	}
	// A kubectl replace drops all three. It leaves the UID, and the field manager of what it does not change.
	// All owners have that manager, so what is older than this one was another's, and someone has set it free.
	isOlder := child.CreationTimestamp.Time.Before(s.born)
	return s.memory.remembers(child.UID) ||
		inventory.HasManager(child, inventory.OwnerManager) && slices.Contains(s.declared, where) && !isOlder
}
