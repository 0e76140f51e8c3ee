package children

import (
	"cmp"
	"context"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/playloop-io/playloop/internal/live"
	"github.com/playloop-io/playloop/reconciler/internal/inventory"
)

// remove takes namespaces and CRDs last, when it is known what stays in them.
func (s *sweep) remove(ctx context.Context, going []*candidate, filters []filter, f facts) {
	filters = append(slices.Clip(filters), holdsWhatIsInUse)
	s.noteLeaving(ctx, going, filters, f)
	for _, containers := range []bool{false, true} {
		for _, c := range going {
			if c.isContainer() == containers {
				f.staying, f.blind = s.staying, s.blind
				s.removeOne(ctx, c, filters, f)
			}
		}
	}
}

// noteLeaving finds the children that use others and go themselves.
// Handed over to each other, they would stay for good.
func (s *sweep) noteLeaving(ctx context.Context, going []*candidate, filters []filter, f facts) {
	s.leaving = sets.New[types.UID]()
	for _, c := range going {
		isUsed := func(other *candidate) bool { return inventory.Owner{UID: c.object.UID}.IsUserOf(other.meta()) }
		if slices.ContainsFunc(going, isUsed) && reasonToKeep(filters, c, f).why == "" {
			s.leaving.Insert(c.object.UID)
		}
	}
	for before := -1; s.leaving.Len() != before; {
		before = s.leaving.Len()
		for _, c := range going {
			if !s.leaving.Has(c.object.UID) {
				continue
			}
			left := s.departureFrom(ctx, c)
			if left.reason.why != "" {
				s.leaving.Delete(c.object.UID)
			}
		}
	}
}

// removeOne deletes the very version of a child that the filters have judged, or leaves it to its other users.
func (s *sweep) removeOne(ctx context.Context, c *candidate, filters []filter, f facts) {
	var (
		reason, leftToOthers keep
		heirs                []string
	)
	err := s.onLatest(ctx, c, func() (err error) {
		reason = reasonToKeep(filters, c, f)
		if reason.why != "" {
			return nil
		}
		left := s.departureFrom(ctx, c)
		leftToOthers, heirs = left.reason, left.heirs
		if leftToOthers.why != "" {
			return s.patch(ctx, c, inventory.LockedPatch(c.meta(), left.after))
		}
		reason, err = s.hasInstances(ctx, c)
		if reason.why != "" || err != nil {
			return err
		}
		judged := client.Preconditions{UID: &c.object.UID, ResourceVersion: &c.object.ResourceVersion}
		inBackground := client.PropagationPolicy(metav1.DeletePropagationBackground)
		return insist(ctx, func() error { return s.asRun.Delete(ctx, c.object, judged, inBackground) })
	})
	switch {
	case apierrors.IsNotFound(err):
	case err != nil:
		s.staying = append(s.staying, c)
		s.fail(c.String()+" is no longer used, and could not be deleted", err)
	case reason.why != "":
		s.keep(ctx, c, reason)
	case leftToOthers.why != "":
		s.staying = append(s.staying, c) // for a namespace that holds it
		s.tellKept(c, leftToOthers)
		if len(heirs) > 0 {
			s.leaveUndecided("%s is pruned if %s no longer uses it either", c, strings.Join(heirs, ", "))
		}
	default:
		s.outcome.Pruned = append(s.outcome.Pruned, c.String())
	}
}

// departure is what becomes of a shared child when the owner lets go of it.
type departure struct {
	// reason says why it is not the owner's to delete, and heirs name the other objects that use it.
	reason keep
	heirs  []string
	// after is the child without the owner.
	after *metav1.ObjectMeta
}

// departureFrom writes nothing.
func (s *sweep) departureFrom(ctx context.Context, c *candidate) (d departure) {
	if !inventory.IsShared(c.meta()) {
		return d
	}
	owner := s.mark.Owner
	d.after = c.meta().DeepCopy()
	owner.Leave(d.after)
	tidied := d.after.DeepCopy()
	d.heirs = s.keepHeirs(ctx, tidied)
	if len(d.heirs) > 0 {
		d.reason = keep{why: d.heirs[0] + " uses it", advice: "It goes with the last object that does"}
	}
	if owner.IsUserOf(c.meta()) && !owner.HasInherited(c.meta()) {
		notOurs := keep{why: "another object has made it, and has not handed it over", advice: deleteByHand}
		d.reason = cmp.Or(d.reason, notOurs)
		return d
	}
	inventory.HandOver(tidied)
	d.after = tidied
	return d
}

// keepHeirs takes the owners and users that are gone off a child, and names the others.
func (s *sweep) keepHeirs(ctx context.Context, child *metav1.ObjectMeta) (heirs []string) {
	for _, user := range inventory.UsersOf(child) {
		if s.leaving.Has(user.UID) || s.isGone(ctx, user.Kind.GroupKind(), user.Key, user.UID) {
			user.Leave(child)
		} else {
			heirs = append(heirs, user.String())
		}
	}
	for _, ref := range child.OwnerReferences {
		key := types.NamespacedName{Namespace: child.Namespace, Name: ref.Name}
		if !(inventory.Owner{UID: ref.UID}).IsUserOf(child) && !s.isGone(ctx, inventory.KindOf(ref), key, ref.UID) {
			heirs = append(heirs, ref.Kind+" "+ref.Name)
		}
	}
	if kind, key := inventory.AnnotatedOwner(child.Annotations); !kind.Empty() {
		maker := inventory.Owner{Kind: kind.WithVersion(""), Key: key}
		if !strings.ContainsAny(key.Namespace+key.Name, "/%") && s.isGone(ctx, kind, key, "") {
			maker.Leave(child)
		} else {
			heirs = append(heirs, maker.String())
		}
	}
	return heirs
}

func (s *sweep) isGone(ctx context.Context, kind schema.GroupKind, key types.NamespacedName, uid types.UID) bool {
	return live.IsGone(ctx, s.pruner.reader, s.asRun.RESTMapper(), kind, key, uid)
}

// hasInstances is the filter for a CRD, which takes everyone's objects with it.
func (s *sweep) hasInstances(ctx context.Context, c *candidate) (keep, error) {
	if !c.IsDefinition() {
		return keep{}, nil
	}
	kind, err := s.asRun.RESTMapper().KindFor(schema.ParseGroupResource(c.Name).WithVersion(""))
	if err != nil {
		return keep{}, err
	}
	list := &metav1.PartialObjectMetadataList{}
	list.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
	err = insist(ctx, func() error { return s.asRun.List(ctx, list, client.Limit(1)) })
	if err != nil || len(list.Items) == 0 {
		return keep{}, err
	}
	instance := inventory.Name(kind.Kind, list.Items[0].Namespace, list.Items[0].Name)
	return keep{why: "it holds " + instance, advice: "It goes once it has no objects"}, nil
}

// cleanUp deletes the children that the garbage collector does not know of, once their owner is being deleted.
func (s *sweep) cleanUp(ctx context.Context) Outcome {
	witnessed, orphaning := s.memory.deletion.seen()
	if orphaning {
		return Outcome{}
	}
	s.evidence = evidence{run: inventory.Inventory{Cleanup: true}} // to read a child in a cleanup does not keep it
	owner := s.mark.Owner
	found, _ := s.list(ctx, s.isFar) // the near ones only tell of an orphaning
	var near, far []*candidate
	for _, c := range found {
		switch {
		case owner.CanBeReferencedFrom(c.Namespace) && (!owner.IsUserOf(c.meta()) || owner.IsReferencedBy(c.meta())):
			near = append(near, c)
		case c.place.shared, owner.Owns(c.meta()), c.isProven(s.mark):
			far = append(far, c)
		}
	}
	f := facts{mark: s.mark, evidence: s.evidence}
	isReferenced := func(c *candidate) bool { return owner.IsReferencedBy(c.meta()) }
	// The garbage collector takes the owner off every child before it removes the finalizer "orphan".
	// That is all that is left to see for an operator that was down.
	if !witnessed && !slices.ContainsFunc(near, isReferenced) {
		f.mayBeOrphaned = true
		f.orphaned = slices.ContainsFunc(near, func(c *candidate) bool {
			return !owner.Owns(c.meta()) && !inventory.IsCrowded(c.meta()) && c.isProven(s.mark)
		})
	}
	s.remove(ctx, far, cleanupFilters, f)
	s.memory.told = s.told
	return s.outcome
}
