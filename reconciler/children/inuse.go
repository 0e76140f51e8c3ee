package children

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/playloop-io/playloop/reconciler/internal/inventory"
	"github.com/playloop-io/playloop/reconciler/internal/kinds"
)

type object = unstructured.Unstructured

// usage is what may still need the children that are about to go.
type usage struct {
	// going has the content of those children. Kinds that refer to nothing are not read.
	going map[*candidate]*object
	// remaining has what the run asked for or the owner keeps, and pods all that are in the children's namespaces.
	remaining, pods []*object
	// claims are those in the namespaces of children that may own one.
	claims []*object
	// shared says why a child that refers to others would stay although the owner lets go of it.
	shared map[*candidate]string
}

// spareWhatIsInUse returns the children that nothing needs. The others stay for now, and are looked at again.
func (s *sweep) spareWhatIsInUse(ctx context.Context, going []*candidate) (unused []*candidate) {
	if len(going) == 0 {
		return nil
	}
	u, err := s.readUsage(ctx, going)
	if err != nil {
		s.staying = append(s.staying, going...)
		s.fail("Nothing is pruned, since it could not be read what is still in use", err)
		return nil
	}
	going = slices.DeleteFunc(going, func(c *candidate) bool {
		reason := u.takesData(c)
		if reason.why != "" {
			s.keep(ctx, c, reason)
			u.remaining = append(u.remaining, u.going[c])
		}
		return reason.why != ""
	})
	reasons := u.reasons(going)
	for _, c := range going {
		if why := reasons[c]; why != "" {
			s.unsettled = true
			s.noteUseThatEnds(c, u, why)
			s.keep(ctx, c, keep{why: why, advice: "It goes by itself once that has ended"})
		} else {
			unused = append(unused, c)
		}
	}
	return unused
}

// takesData keeps a child with which the garbage collector would take a claim.
func (u usage) takesData(c *candidate) keep {
	if u.going[c] == nil || c.isMeantToGo() {
		return keep{}
	}
	because := func(why string) keep { return keep{why: why, advice: sayThatYouMeanIt, state: data} }
	if deletesItsClaims(u.going[c]) {
		return because("its claims would go with it, and may hold data")
	}
	for _, claim := range u.claims {
		if slices.ContainsFunc(
			claim.GetOwnerReferences(),
			func(ref metav1.OwnerReference) bool { return ref.UID == c.object.UID },
		) {
			return because(nameOf(claim) + " would go with it, and may hold data")
		}
	}
	return keep{}
}

// reasons says why each child that is in use must stay. What such a child refers to stays with it.
func (u usage) reasons(going []*candidate) map[*candidate]string {
	reasons := map[*candidate]string{}
	for before := -1; len(reasons) > before; {
		before = len(reasons)
		for _, c := range going {
			if reasons[c] != "" {
				continue
			}
			if why := u.reason(c, going, reasons); why != "" {
				reasons[c] = why
			}
		}
	}
	return reasons
}

func (u usage) reason(c *candidate, going []*candidate, kept map[*candidate]string) string {
	content := u.going[c]
	if content != nil && isRunning(content) {
		return "it is still running"
	}
	if why := u.shared[c]; why != "" {
		return why
	}
	users := slices.Clone(u.remaining)
	var leaving []*object
	for _, other := range going {
		isAccount := other.Resource.String() == "serviceaccounts"
		switch {
		case kept[other] != "" && isAccount && content != nil && hasSubject(content, other.Key):
			return fmt.Sprintf("it gives rights to %s, which is in use", other)
		case u.going[other] == nil:
		case kept[other] != "":
			users = append(users, u.going[other])
		case other.IsWorkload():
			leaving = append(leaving, u.going[other])
		}
	}
	for _, pod := range u.pods {
		goesAlong := func(workload *object) bool { return workload.GetUID() == pod.GetUID() || selects(workload, pod) }
		if !slices.ContainsFunc(leaving, goesAlong) {
			users = append(users, pod)
		}
	}

	for _, user := range users {
		isNear := c.Namespace == "" || user.GetNamespace() == "" || user.GetNamespace() == c.Namespace
		if isNear && user.GetUID() != c.object.UID && !isSpent(user) && refersTo(user.Object, c.place.kind.Kind, c.Name) {
			return nameOf(user) + " refers to it"
		}
		if content != nil && isRunning(user) && hasSubject(content, accountOf(user)) {
			return "it gives rights to " + nameOf(user) + ", which is still running"
		}
	}
	// An old Pod may be made again at any time, and its template is no longer there to be read.
	for _, user := range users {
		if isForPods(c.Key) && user.GetNamespace() == c.Namespace && isRollingOut(user) {
			return "the roll-out of " + nameOf(user) + " has not ended, and its old Pods may use it"
		}
	}
	return ""
}

func nameOf(o *object) string { return inventory.Name(o.GetKind(), o.GetNamespace(), o.GetName()) }

// isForPods reports a kind without which a Pod cannot start.
func isForPods(key inventory.Key) bool {
	return slices.Contains(
		[]string{"configmaps", "secrets", "persistentvolumeclaims", "serviceaccounts"},
		key.Resource.String(),
	)
}

func refersToNothing(key inventory.Key) bool {
	isPlain := slices.Contains([]string{"configmaps", "secrets", "services"}, key.Resource.String())
	return isPlain || key.IsNamespace() || key.IsDefinition() || key.IsEvent()
}

func (s *sweep) readUsage(ctx context.Context, going []*candidate) (u usage, err error) {
	u.going = map[*candidate]*object{}
	withPods, withClaims := sets.New[string](), sets.New[string]()
	for _, c := range going {
		u.going[c], err = s.readWhole(ctx, c.address())
		if err != nil {
			return u, err
		}
		if isForPods(c.Key) {
			withPods.Insert(c.Namespace)
		}
		if c.Namespace != "" && !kinds.IsBuiltIn(c.object.GroupVersionKind()) {
			withClaims.Insert(c.Namespace)
		}
	}
	u.shared = s.sharedWithReferences(ctx, u.going)
	for _, at := range s.remaining() {
		content, err := s.readWhole(ctx, at)
		if err != nil {
			return u, err
		}
		if content != nil && content.GetDeletionTimestamp() == nil {
			u.remaining = append(u.remaining, content)
		}
	}
	u.pods, err = s.listWhole(ctx, "PodList", withPods)
	if err != nil {
		return u, err
	}
	u.claims, err = s.listWhole(ctx, "PersistentVolumeClaimList", withClaims)
	return u, err
}

// listWhole returns nothing where it is not allowed. Few operators may list these, and the workloads tell most of it.
func (s *sweep) listWhole(ctx context.Context, kind string, namespaces sets.Set[string]) (all []*object, _ error) {
	for _, namespace := range sets.List(namespaces) {
		list := &unstructured.UnstructuredList{}
		list.SetGroupVersionKind(schema.GroupVersionKind{Version: "v1", Kind: kind})
		err := insist(ctx, func() error { return s.asRun.List(ctx, list, client.InNamespace(namespace)) })
		if err != nil && !apierrors.IsForbidden(err) {
			return nil, err
		}
		for i := range list.Items {
			all = append(all, &list.Items[i])
		}
	}
	return all, nil
}

// sharedWithReferences returns the children that another object uses and that refer to one that is about to go.
// The owner does not let go of them yet, since it would then no longer see what they need.
func (s *sweep) sharedWithReferences(ctx context.Context, going map[*candidate]*object) map[*candidate]string {
	reasons := map[*candidate]string{}
	all := slices.Collect(maps.Keys(going))
	for c, content := range going {
		isNeeded := func(other *candidate) bool {
			return other != c && refersTo(content.Object, other.place.kind.Kind, other.Name)
		}
		// Two users that both waited would wait for each other.
		if content != nil && s.mark.Owner.Owns(c.meta()) && slices.ContainsFunc(all, isNeeded) {
			reasons[c] = s.departureFrom(ctx, c).reason.why
		}
	}
	return reasons
}

// remaining returns the children that stay, and the other objects that the run has written, in a fixed order.
func (s *sweep) remaining() (all []inventory.Address) {
	for _, c := range s.staying {
		all = append(all, c.address())
	}
	for _, e := range s.run.Entries {
		if !s.run.IsIncidental(e) && !e.Absent && s.run.InterestIn(e) == inventory.Content {
			all = append(all, e.Address)
		}
	}
	slices.SortFunc(all, func(a, b inventory.Address) int { return cmp.Compare(fmt.Sprint(a.Key), fmt.Sprint(b.Key)) })
	return slices.CompactFunc(all, func(a, b inventory.Address) bool { return a.Key == b.Key })
}

// readWhole returns nil for an object that is gone, or whose content cannot matter.
// It makes do with the right to list, which pruning needs in any case.
func (s *sweep) readWhole(ctx context.Context, at inventory.Address) (*object, error) {
	if refersToNothing(at.Key) {
		return nil, nil
	}
	kind, err := s.asRun.RESTMapper().KindFor(at.GroupVersionResource())
	if err != nil {
		return nil, err
	}
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
	byName := client.MatchingFields{"metadata.name": at.Name}
	err = insist(ctx, func() error { return s.asRun.List(ctx, list, client.InNamespace(at.Namespace), byName) })
	if apierrors.IsForbidden(err) ||
		apierrors.IsMethodNotSupported(err) { // it may be no child, but something that the run has changed
		content := &object{}
		content.SetGroupVersionKind(kind)
		err = insist(ctx, func() error {
			return s.asRun.Get(ctx, client.ObjectKey{Namespace: at.Namespace, Name: at.Name}, content)
		})
		if err == nil {
			return content, nil
		}
	}
	switch {
	case apierrors.IsNotFound(err), apierrors.IsForbidden(err) && !at.IsWorkload():
		return nil, nil
	case err != nil || len(list.Items) == 0:
		return nil, err
	}
	list.Items[0].SetGroupVersionKind(kind)
	return &list.Items[0], nil
}
