package inventory

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

const (
	// userPrefix and an object's UID make the key of the annotation by which that object uses a child.
	// If it prunes, a label with the same key lets it find the child again.
	userPrefix = "users.playloop.io/"
	// CrowdedAnnotation is on a child with more than [MaxUsers]. Nobody knows when the last has gone, so it stays.
	CrowdedAnnotation = "playloop.io/crowded"
	// MaxUsers bounds what sharing adds to a child.
	MaxUsers = 100
)

// User is an object that uses a child which another object's run has made.
type User struct {
	Owner
	// Holds means that the child must outlive its maker for this user. Otherwise it is only spared by pruning.
	Holds bool
}

// UserKey is the key of the annotation and of the label that say that o uses a child.
func (o Owner) UserKey() string { return userPrefix + string(o.UID) }

// IsUserOf reports a child that o has joined.
func (o Owner) IsUserOf(child *metav1.ObjectMeta) bool { return isUser(child, o.UID) }

// IsUserKey reports the [Owner.UserKey] of any object.
func IsUserKey(key string) bool { return strings.HasPrefix(key, userPrefix) }

func isUser(child *metav1.ObjectMeta, uid types.UID) bool {
	return metav1.HasAnnotation(*child, userPrefix+string(uid))
}

// IsCrowded reports a child with more users than it can name.
func IsCrowded(child *metav1.ObjectMeta) bool { return metav1.HasAnnotation(*child, CrowdedAnnotation) }

// IsShared reports a child that some object has joined.
func IsShared(child *metav1.ObjectMeta) bool {
	return IsCrowded(child) || slices.ContainsFunc(slices.Collect(maps.Keys(child.Annotations)), IsUserKey)
}

func (o Owner) String() string { return Name(o.Kind.Kind, o.Key.Namespace, o.Key.Name) }

// UsersOf returns the users that a child names, in the order of their names. They may be gone.
// It leaves out what cannot be the name of an object, so that no text of the child reaches a path.
func UsersOf(child *metav1.ObjectMeta) (users []User) {
	for key, value := range child.Annotations {
		uid, isUser := strings.CutPrefix(key, userPrefix)
		words := strings.Fields(value)
		if !isUser || len(words) != 4 {
			continue
		}
		namespace, name, _ := strings.Cut(words[2], "/")
		if name == "" || content.IsPathSegmentName(namespace) != nil || content.IsPathSegmentName(name) != nil {
			continue
		}
		user := Owner{
			Kind: schema.FromAPIVersionAndKind(words[0], words[1]),
			Key:  types.NamespacedName{Namespace: namespace, Name: name},
			UID:  types.UID(uid),
		}
		users = append(users, User{Owner: user, Holds: words[3] == "holds"})
	}
	slices.SortFunc(users, func(a, b User) int { return cmp.Compare(a.String(), b.String()) })
	return users
}

func (u User) putOn(child *metav1.ObjectMeta) {
	how := "uses"
	if u.Holds {
		how = "holds"
	}
	value := fmt.Sprintf("%s %s %s %s", u.Kind.GroupVersion(), u.Kind.Kind, u.Key, how)
	metav1.SetMetaDataAnnotation(child, u.UserKey(), value)
}

// Join writes on a child that u uses it. For a user that holds it, the garbage collector must know too.
func (u User) Join(child *metav1.ObjectMeta) {
	if u.IsUserOf(child) {
		u.Holds = u.Holds || u.holds(child)
	} else if IsCrowded(child) || len(UsersOf(child)) >= MaxUsers {
		metav1.SetMetaDataAnnotation(child, CrowdedAnnotation, "true")
		if u.Holds {
			child.OwnerReferences = nil
		}
		return
	}
	u.putOn(child)
	switch {
	case !u.Holds, u.IsReferencedBy(child):
	case len(child.OwnerReferences) == 0: // nothing collects it, and a first reference would change that
	case u.CanBeReferencedFrom(child.Namespace):
		child.OwnerReferences = append(child.OwnerReferences, u.reference())
	case !slices.ContainsFunc(child.OwnerReferences, func(ref metav1.OwnerReference) bool { return !isPlain(ref) }):
		takeFromCollector(child)
	}
}

// takeFromCollector turns all references into users, since the garbage collector cannot wait for one in another namespace.
func takeFromCollector(child *metav1.ObjectMeta) {
	for _, ref := range child.OwnerReferences {
		if isUser(child, ref.UID) {
			continue
		}
		maker := Owner{
			Kind: schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind),
			Key:  types.NamespacedName{Namespace: child.Namespace, Name: ref.Name},
			UID:  ref.UID,
		}
		User{Owner: maker, Holds: true}.putOn(child)
		if history := child.Labels[HistoryLabel]; history != "" && child.Labels[MarkLabel] == string(ref.UID) {
			metav1.SetMetaDataLabel(child, maker.UserKey(), history)
		}
	}
	child.OwnerReferences = nil
}

// Leave takes all that speaks of o off a child.
func (o Owner) Leave(child *metav1.ObjectMeta) {
	if kind, key := AnnotatedOwner(child.Annotations); kind == o.Kind.GroupKind() && key == o.Key {
		delete(child.Annotations, OwnerNameAnnotation)
		delete(child.Annotations, OwnerKindAnnotation)
	}
	if child.Labels[MarkLabel] == string(o.UID) {
		RemoveMark(child)
	}
	delete(child.Annotations, o.UserKey())
	delete(child.Labels, o.UserKey())
	child.OwnerReferences = slices.DeleteFunc(child.OwnerReferences, o.is)
}

// HandOver makes the users the owners of a child that has no other, so that it goes with the last of them.
// Where one of them can have no reference, that is left to their pruning.
func HandOver(child *metav1.ObjectMeta) {
	if len(child.OwnerReferences) > 0 || hasAnnotatedOwner(child) || IsKept(child) || IsCrowded(child) {
		return
	}
	users := UsersOf(child)
	for _, u := range users {
		User{Owner: u.Owner, Holds: true}.putOn(child)
	}
	if hasFarHolder(child) {
		return
	}
	for _, u := range users {
		child.OwnerReferences = append(child.OwnerReferences, u.reference())
	}
}

// HasInherited reports a child that is for its user o to delete, or to hand over. It is false while the child is its
// maker's, and for one that has been orphaned or released: to use such a child gives no right to delete it.
func (o Owner) HasInherited(child *metav1.ObjectMeta) bool {
	return o.IsReferencedBy(child) || o.holds(child) && hasFarHolder(child) && !hasAnnotatedOwner(child)
}

// Succeed gives the user o the place that it had under another UID, before a restore dropped the references.
func (o Owner) Succeed(child *metav1.ObjectMeta, earlierUID types.UID) {
	earlier := Owner{UID: earlierUID}
	held := earlier.holds(child) || child.Labels[MarkLabel] == string(earlierUID)
	earlier.Leave(child)
	if !held {
		return
	}
	User{Owner: o, Holds: true}.putOn(child)
	isCollected := !hasFarHolder(child) && !hasAnnotatedOwner(child) && !IsKept(child) && !IsCrowded(child)
	if isCollected && !o.IsReferencedBy(child) {
		child.OwnerReferences = append(child.OwnerReferences, o.reference())
	}
}

func (o Owner) holds(child *metav1.ObjectMeta) bool {
	return strings.HasSuffix(child.Annotations[o.UserKey()], " holds")
}

func hasFarHolder(child *metav1.ObjectMeta) bool {
	holdsFromAfar := func(u User) bool { return u.Holds && !u.CanBeReferencedFrom(child.Namespace) }
	return slices.ContainsFunc(UsersOf(child), holdsFromAfar)
}

func hasAnnotatedOwner(child *metav1.ObjectMeta) bool {
	return metav1.HasAnnotation(*child, OwnerKindAnnotation)
}

// dropUsers is for a new object, which a run may have copied from a shared one.
func dropUsers(child *metav1.ObjectMeta) {
	child.OwnerReferences = slices.DeleteFunc(child.OwnerReferences, func(ref metav1.OwnerReference) bool {
		return isUser(child, ref.UID)
	})
	isOfUsers := func(key, _ string) bool { return IsUserKey(key) || key == CrowdedAnnotation }
	maps.DeleteFunc(child.Annotations, isOfUsers)
	maps.DeleteFunc(child.Labels, isOfUsers)
}

// KeepUsers has a PUT or an apply leave the users of a child as they are stored.
func KeepUsers(next, stored *metav1.ObjectMeta) {
	for key, value := range stored.Annotations {
		if IsUserKey(key) || key == CrowdedAnnotation {
			metav1.SetMetaDataAnnotation(next, key, value)
		}
	}
	for key, value := range stored.Labels {
		if IsUserKey(key) {
			metav1.SetMetaDataLabel(next, key, value)
		}
	}
	for _, ref := range stored.OwnerReferences {
		isListed := slices.ContainsFunc(next.OwnerReferences, Owner{UID: ref.UID}.is)
		if isUser(stored, ref.UID) && !isListed {
			next.OwnerReferences = append(next.OwnerReferences, ref)
		}
	}
}
