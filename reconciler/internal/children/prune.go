package children

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/playloop-io/playloop/internal/failure"
	"github.com/playloop-io/playloop/reconciler/internal/fingerprint"
	"github.com/playloop-io/playloop/reconciler/internal/inventory"
)

// passTimeout bounds a pass. What it has not reached by then waits for the next.
const passTimeout = 2 * time.Minute

// Outcome is what a pass has to tell. Kept and Refused have only what the pass before did not say.
type Outcome struct {
	// Pruned names the children that were deleted.
	Pruned []string
	// Kept says which children would have gone, and why they stay.
	Kept []string
	// Refused says what could not be listed, marked or deleted.
	Refused []string
	// Err has all such failures, whether new or not.
	Err error
	// Retry is true if one of them may pass by itself.
	Retry bool
	// Postponed means that a child stays only until the end of the [RollCall].
	Postponed bool
}

// sweep is the state of one call of Prune or CleanUp.
type sweep struct {
	*Pass
	Outcome
	facts facts
	asRun client.Client
	told  []fingerprint.Sum
	// awaited has the roll calls that missed an object when the sweep began.
	awaited []*RollCall
}

// newSweep spares what the other objects use under any of the pruners.
func (p *Pass) newSweep(asRun client.Client, run inventory.Inventory, pruners ...*Pruner) *sweep {
	s, owner := &sweep{Pass: p, asRun: asRun}, p.mark.Owner.Key
	for _, each := range pruners { // before any answer of userOf
		if each.RollCall.missesOthersThan(owner) {
			s.awaited = append(s.awaited, &each.RollCall)
		}
	}
	userOf := func(child inventory.Key) (user string) {
		for _, each := range pruners {
			user = cmp.Or(user, each.UserOf(child, owner))
		}
		return user
	}
	s.facts = facts{mark: p.mark, run: run, userOf: userOf, early: s.awaited != nil}
	return s
}

// Prune follows a run that has succeeded. It deletes, as the run, what earlier runs made and this one did not use.
func (p *Pass) Prune(ctx context.Context, asRun client.Client, run inventory.Inventory, doubt string) Outcome {
	ctx, cancel := context.WithTimeout(inventory.Aside(ctx), passTimeout)
	defer cancel()
	s := p.newSweep(asRun, run, p.pruner)
	s.facts.doubt = doubtAbout(run, doubt)
	used := s.markUsed(ctx)

	// A place that the run has touched stays, or a scratch object would cost two writes in every run.
	empty := slices.DeleteFunc(slices.Clone(p.declared), func(where place) bool { return slices.Contains(used, where) })
	isKnown := func(where place) bool { return !slices.Contains(p.history.guessed, where) }
	onlyGuessed := !slices.ContainsFunc(empty, isKnown)
	if p.history.guessed = nil; !onlyGuessed || s.mayHaveDropped() {
		found, failed := s.list(ctx, func(place) bool { return true })
		s.deleteUnused(ctx, found)
		p.history.marked, p.history.complete = nil, len(failed) == 0
		for _, c := range s.facts.staying {
			if failed = append(failed, c.place); p.mark.ProofOn(&c.object.ObjectMeta, c.Key) != inventory.Unproven {
				p.history.marked = append(p.history.marked, sumOf(c.Key))
			}
		}
		empty = slices.DeleteFunc(empty, func(where place) bool { return slices.Contains(failed, where) })
	}
	if err := p.withdraw(ctx, empty); client.IgnoreNotFound(err) != nil {
		s.refuse("The annotation "+PlacesAnnotation+" could not be updated", err)
	}
	p.history.told = s.told
	return s.Outcome
}

// CleanUp deletes the children that the garbage collector does not know of, once their owner is being deleted.
// The finalizer is that of all the object's pruners, and goes after this.
func (p *Pass) CleanUp(ctx context.Context, asRun client.Client, pruners []*Pruner) Outcome {
	ctx, cancel := context.WithTimeout(inventory.Aside(ctx), passTimeout)
	defer cancel()
	s := p.newSweep(asRun, inventory.Inventory{}, pruners...)
	found, _ := s.list(ctx, p.isFar) // the near ones only tell of an orphaning
	var near, far []candidate
	for _, c := range found {
		if p.mark.Owner.CanBeReferencedFrom(c.Namespace) {
			near = append(near, c)
		} else {
			far = append(far, c)
		}
	}
	if wereOrphaned(near, p.mark) {
		s.facts.doubt = "its owner was deleted with --cascade=orphan"
	}
	for _, each := range pruners {
		s.facts.peers = append(s.facts.peers, inventory.Mark{Owner: p.mark.Owner, Controller: each.Controller})
	}
	s.deleteUnused(ctx, far)
	p.history.told = s.told
	return s.Outcome
}

// wereOrphaned reports that the garbage collector has taken the owner off its children. It then removes
// the finalizer "orphan" too, and this is all that is left to see for an operator that was down.
func wereOrphaned(near []candidate, mark inventory.Mark) (orphaned bool) {
	for _, c := range near {
		child := &c.object.ObjectMeta
		if mark.Owner.IsReferencedBy(child) {
			return false
		}
		orphaned = orphaned || !mark.Owner.Owns(child) && mark.ProofOn(child, c.Key) != inventory.Unproven
	}
	return orphaned
}

// markUsed marks the owner's children that the run has named and that lack
// the mark, such as those from before pruning. It returns the places that the run has touched.
func (s *sweep) markUsed(ctx context.Context) (used places) {
	for key, e := range s.facts.run.Entries {
		where, err := s.placeOf(e.Address)
		if err != nil || s.facts.run.IsIncidental(e) {
			continue
		}
		used = append(used, where)
		if e.Last == nil || e.Deleted || e.Last.DeletionTimestamp != nil || !s.mark.Fits(e) {
			continue
		}
		err = s.Declare(ctx, e.Address) // also for a marked one, if someone has edited the owner
		if err == nil && s.mark.ProofOn(e.Last, key) != inventory.Proven {
			child := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}}
			child.SetGroupVersionKind(where.kind.WithVersion(e.Version))
			patch := client.RawPatch(types.MergePatchType, s.mark.Patch(e.Last, key))
			err = s.asRun.Patch(ctx, child, patch, client.FieldOwner(inventory.OwnerManager))
		}
		if client.IgnoreNotFound(err) != nil {
			s.refuse(inventory.Name(where.kind.Kind, key.Namespace, key.Name)+" could not be marked for pruning", err)
		}
	}
	return used
}

func (s *sweep) mayHaveDropped() bool {
	used := make(map[fingerprint.Sum]bool, len(s.facts.run.Entries))
	for key := range s.facts.run.Entries {
		used[sumOf(key)] = true
	}
	return !s.history.complete ||
		slices.ContainsFunc(s.history.marked, func(sum fingerprint.Sum) bool { return !used[sum] })
}

// list returns what carries the owner's label and is not terminating, and the places that it could not see.
func (s *sweep) list(ctx context.Context, mustSee func(place) bool) (found []candidate, failed places) {
	for _, where := range s.declared {
		there, err := s.listIn(ctx, where)
		if found = append(found, there...); err != nil && (mustSee(where) || !apierrors.IsForbidden(err)) {
			failed, s.facts.blind = append(failed, where), true
			s.refuse("Nothing of the kind "+where.String()+" is pruned, since it could not be listed", err)
		}
	}
	return found, failed
}

func (s *sweep) listIn(ctx context.Context, where place) (found []candidate, err error) {
	mappings, err := s.asRun.RESTMapper().RESTMappings(where.kind)
	if meta.IsNoMatchError(err) { // its CRD is gone
		return nil, nil
	}
	owner := s.mark.Owner
	for _, mapping := range mappings {
		list := &metav1.PartialObjectMetadataList{}
		list.SetGroupVersionKind(mapping.GroupVersionKind.GroupVersion().WithKind(where.kind.Kind + "List"))
		err = s.asRun.List(ctx, list, client.InNamespace(cmp.Or(where.namespace, owner.Key.Namespace)),
			client.MatchingLabels{inventory.MarkLabel: string(owner.UID)})
		if apierrors.IsNotFound(err) { // that version is no longer served
			continue
		}
		for i := range list.Items {
			if object := &list.Items[i]; object.DeletionTimestamp == nil {
				object.SetGroupVersionKind(mapping.GroupVersionKind)
				key := inventory.Key{Resource: mapping.Resource.GroupResource(), Namespace: object.Namespace, Name: object.Name}
				found = append(found, candidate{key, where, object})
			}
		}
		break
	}
	return found, client.IgnoreNotFound(err)
}

// deleteUnused takes namespaces and CRDs last, when it is known what stays in them.
func (s *sweep) deleteUnused(ctx context.Context, found []candidate) {
	for _, containers := range []bool{false, true} {
		for _, c := range found {
			isStranger := !s.mark.Owner.Owns(&c.object.ObjectMeta) && unproven(c, s.facts) != ""
			if c.isContainer() == containers && !isStranger && (isInUse(c, s.facts.run) || !s.delete(ctx, c)) {
				s.facts.staying = append(s.facts.staying, c)
			}
		}
	}
	if s.Postponed {
		for _, call := range s.awaited {
			call.wakeAtEnd(s.mark.Owner.Key)
		}
	}
}

// delete deletes the very version that the filters have judged, and reports whether the child is gone.
func (s *sweep) delete(ctx context.Context, c candidate) (gone bool) {
	var reason string
	err := retry.RetryOnConflict(retry.DefaultRetry, func() (err error) {
		if reason = reasonToKeep(c, s.facts); reason == "" {
			reason, err = s.hasInstances(ctx, c)
		}
		if reason != "" || err != nil {
			return err
		}
		judged := client.Preconditions{UID: &c.object.UID, ResourceVersion: &c.object.ResourceVersion}
		err = s.asRun.Delete(ctx, c.object, judged, client.PropagationPolicy(metav1.DeletePropagationBackground))
		if apierrors.IsConflict(err) {
			kind := c.object.GroupVersionKind()
			defer c.object.SetGroupVersionKind(kind)
			*c.object = metav1.PartialObjectMetadata{TypeMeta: c.object.TypeMeta}
			return cmp.Or(s.asRun.Get(ctx, client.ObjectKey{Namespace: c.Namespace, Name: c.Name}, c.object), err)
		}
		return err
	})
	switch {
	case apierrors.IsNotFound(err):
		return true
	case err != nil:
		s.refuse(c.String()+" is no longer used, and could not be deleted", err)
	case reason != "":
		s.Postponed = s.Postponed || reason == othersHaveYetToRun
		s.tell(&s.Kept, fmt.Sprintf("%s is no longer used, and is kept: %s", c, reason))
	default:
		s.Pruned = append(s.Pruned, c.String())
		return true
	}
	return false
}

// hasInstances is the filter that needs the cluster: a CRD takes everyone's objects with it.
func (s *sweep) hasInstances(ctx context.Context, c candidate) (reason string, _ error) {
	if c.Resource.String() != definitions {
		return "", nil
	}
	kind, err := s.asRun.RESTMapper().KindFor(schema.ParseGroupResource(c.Name).WithVersion(""))
	if err != nil {
		return "", err
	}
	list := &metav1.PartialObjectMetadataList{}
	list.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
	if err := s.asRun.List(ctx, list, client.Limit(1)); err != nil || len(list.Items) == 0 {
		return "", err
	}
	return "it holds " + inventory.Name(kind.Kind, list.Items[0].Namespace, list.Items[0].Name), nil
}

func (s *sweep) refuse(what string, err error) {
	s.Retry = s.Retry || !apierrors.IsForbidden(err)
	err = fmt.Errorf("%s: %w", what, failure.Explain(err))
	s.Err = errors.Join(s.Err, err)
	s.tell(&s.Refused, err.Error())
}

func (s *sweep) tell(notices *[]string, notice string) {
	sum := fingerprint.Of(notice)
	if s.told = append(s.told, sum); !slices.Contains(s.history.told, sum) {
		*notices = append(*notices, notice)
	}
}
