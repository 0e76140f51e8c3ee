package inventory

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

// Sharing decides what a run's owner is to a child that another object's run has made.
type Sharing struct {
	Owner Owner
	// Parents are the owner's own owners. To hold one of them would keep both for ever.
	Parents []metav1.OwnerReference
	// HasRuns reports a kind that this operator runs for.
	HasRuns func(schema.GroupKind) bool
}

// UserFor returns how the owner should stand on the object of an entry, and false if it should not.
func (s Sharing) UserFor(e *Entry) (_ User, joins bool) {
	child := e.Last
	if child == nil || e.Deleted || e.IsEvent() || !s.mayJoin(e.Key, child) {
		return User{}, false
	}
	asked := e.Written || e.Existed
	// To hold a child from afar takes its references off, which is too much for one whose maker is only a guess.
	mayGuess := asked && (len(child.OwnerReferences) == 0 || s.Owner.CanBeReferencedFrom(child.Namespace))
	sameKind, byRun := s.makersOf(child, mayGuess)
	if !byRun {
		return User{}, false
	}

	// A run that only looks at another's workload, or scales it, does not mean to keep it running.
	var holds bool
	switch {
	case e.IsWorkload():
		holds = e.Existed || e.Written && sameKind
	case asked, sameKind:
		holds = true
	default:
		holds = e.HoldsData() && s.Owner.CanBeReferencedFrom(child.Namespace)
	}
	mayBePruned := child.Labels[MarkLabel] != "" || IsShared(child)
	return User{Owner: s.Owner, Holds: holds}, holds || mayBePruned
}

func (s Sharing) mayJoin(key Key, child *metav1.ObjectMeta) bool {
	o := s.Owner
	isParent := slices.ContainsFunc(s.Parents, Owner{UID: child.UID}.is)
	holdsOwner := key.IsNamespace() && key.Name == o.Key.Namespace || key.IsDefinition() && isDefinitionOf(key.Name, o)
	// What an earlier object of this name has left is about to be collected.
	isLeftOver := !o.IsReferencedBy(child) && slices.ContainsFunc(child.OwnerReferences, o.isNamesake)
	return child.UID != o.UID && child.DeletionTimestamp == nil && !o.Owns(child) && !IsKept(child) &&
		!isParent && !holdsOwner && !isLeftOver
}

func isDefinitionOf(name string, o Owner) bool {
	return schema.ParseGroupResource(name).Group == o.Kind.Group
}

// makersOf tells whether some object's run has made a child, and whether that object is of the owner's kind.
// Other controllers give plain references too, so one of an unknown kind counts only with mayGuess.
func (s Sharing) makersOf(child *metav1.ObjectMeta, mayGuess bool) (sameKind, byRun bool) {
	marked := types.UID(child.Labels[MarkLabel])
	note := func(kind schema.GroupKind, isKnown bool) {
		sameKind = sameKind || kind == s.Owner.Kind.GroupKind()
		byRun = byRun || sameKind || isKnown || s.HasRuns(kind)
	}
	for _, ref := range child.OwnerReferences {
		note(KindOf(ref), ref.UID == marked || mayGuess && isPlain(ref))
	}
	// A ReplicaSet has its Deployment's annotations, and is not made by a run.
	if len(child.OwnerReferences) > 0 && !byRun {
		return false, false
	}
	if kind, _ := AnnotatedOwner(child.Annotations); !kind.Empty() {
		note(kind, mayGuess || marked != "")
	}
	for _, user := range UsersOf(child) {
		byRun = true
		if user.Holds { // or else a reader would take its own first read for a maker of its kind
			note(user.Kind.GroupKind(), true)
		}
	}
	return sameKind, byRun
}
