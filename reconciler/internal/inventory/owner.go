package inventory

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/playloop-io/playloop/reconciler/internal/fingerprint"
)

// Children carry these where an ownerReference is not allowed, as those of ansible-operator do.
const (
	OwnerNameAnnotation = "operator-sdk/primary-resource"
	OwnerKindAnnotation = "operator-sdk/primary-resource-type"
)

const (
	// KeepAnnotation is gateway.KeepAnnotation.
	KeepAnnotation = "playloop.io/keep"

	// OwnerManager is the field manager of Playloop's own changes to a child.
	OwnerManager  = "playloop-owner"
	managerPrefix = "playloop-run-"
)

// Owner is the object that a run is for.
type Owner struct {
	Kind schema.GroupVersionKind
	Key  types.NamespacedName
	UID  types.UID
}

// Owns reports whether child names o as an owner, in either way, and o has not merely joined it as a [User].
func (o Owner) Owns(child *metav1.ObjectMeta) bool {
	kind, key := AnnotatedOwner(child.Annotations)
	isNamed := o.IsReferencedBy(child) || kind == o.Kind.GroupKind() && key == o.Key
	return isNamed && !o.IsUserOf(child)
}

// IsOnlyOwnerOf is false for what has only inherited o's annotations, as a ReplicaSet does from its Deployment.
func (o Owner) IsOnlyOwnerOf(child *metav1.ObjectMeta) bool {
	return o.Owns(child) && o.StrangerAmongOwnersOf(child) == nil
}

// StrangerAmongOwnersOf returns a reference to something that is neither o nor a [User], or nil.
func (o Owner) StrangerAmongOwnersOf(child *metav1.ObjectMeta) *metav1.OwnerReference {
	for _, ref := range child.OwnerReferences {
		if !o.is(ref) && !isUser(child, ref.UID) {
			return &ref
		}
	}
	return nil
}

// IsReferencedBy reports whether the garbage collector takes child for o's.
func (o Owner) IsReferencedBy(child *metav1.ObjectMeta) bool {
	return slices.ContainsFunc(child.OwnerReferences, o.is)
}

func (o Owner) is(ref metav1.OwnerReference) bool { return ref.UID == o.UID }

// isNamesake reports a reference to o, or to an earlier object of its name.
func (o Owner) isNamesake(ref metav1.OwnerReference) bool {
	return KindOf(ref) == o.Kind.GroupKind() && ref.Name == o.Key.Name
}

// CanBeReferencedFrom reports whether a child in that namespace may have an ownerReference to o.
func (o Owner) CanBeReferencedFrom(namespace string) bool {
	return o.Key.Namespace == "" || o.Key.Namespace == namespace
}

// MayBeMentionedIn tells cheaply, for any encoding, whether a list may hold a child of o or of a namesake.
func (o Owner) MayBeMentionedIn(body []byte) bool {
	has := func(part string) bool { return bytes.Contains(body, []byte(part)) }
	return has(o.Key.Name) && (has(o.Kind.Group+"/") || o.Kind.Group == "") && has(o.Kind.Kind)
}

// Claim makes a new child in the given namespace o's.
func (o Owner) Claim(child *metav1.ObjectMeta, namespace string) {
	dropUsers(child)
	kept := IsKept(child)
	// A reference to an earlier object of the same name would have the child collected.
	child.OwnerReferences = slices.DeleteFunc(child.OwnerReferences, func(ref metav1.OwnerReference) bool {
		return o.isNamesake(ref) && (!o.is(ref) || kept)
	})
	switch {
	case kept || !o.CanBeReferencedFrom(namespace):
		o.annotate(child)
	case !o.IsReferencedBy(child):
		child.OwnerReferences = append(child.OwnerReferences, o.reference())
	}
}

func (o Owner) reference() metav1.OwnerReference {
	return metav1.OwnerReference{
		APIVersion: o.Kind.GroupVersion().String(),
		Kind:       o.Kind.Kind,
		Name:       o.Key.Name,
		UID:        o.UID,
	}
}

func (o Owner) annotate(child *metav1.ObjectMeta) {
	metav1.SetMetaDataAnnotation(child, OwnerNameAnnotation, o.Key.String())
	metav1.SetMetaDataAnnotation(child, OwnerKindAnnotation, o.Kind.GroupKind().String())
}

// KeepOwned has a PUT or an apply leave a child of o's owned as it is. Reusing the stored reference
// changes no owner, which admission may refuse, and conflicts with no field manager that holds it.
func (o Owner) KeepOwned(next, stored *metav1.ObjectMeta) {
	at := slices.IndexFunc(stored.OwnerReferences, o.is)
	switch {
	case at < 0 || IsKept(next) || IsKept(stored):
		next.OwnerReferences = slices.DeleteFunc(next.OwnerReferences, func(ref metav1.OwnerReference) bool {
			return o.isNamesake(ref) && (IsKept(next) || IsKept(stored))
		})
		o.annotate(next)
	case !o.IsReferencedBy(next):
		next.OwnerReferences = append(next.OwnerReferences, stored.OwnerReferences[at])
	}
}

// KeepForeign has a PUT or an apply leave the owner that another object's run gave to its child. A write that
// was made from a read may mean to drop an owner, so it keeps only an earlier object of o's name.
func (o Owner) KeepForeign(next, stored *metav1.ObjectMeta, fromRead bool) {
	for _, ref := range stored.OwnerReferences {
		listed := slices.ContainsFunc(next.OwnerReferences, func(r metav1.OwnerReference) bool { return r.UID == ref.UID })
		if !listed && (o.isNamesake(ref) && !o.IsReferencedBy(next) || isPlain(ref) && !fromRead) {
			next.OwnerReferences = append(next.OwnerReferences, ref)
		}
	}
	for _, key := range []string{OwnerNameAnnotation, OwnerKindAnnotation} {
		if value, ok := stored.Annotations[key]; ok && !fromRead && next.Annotations[key] == "" {
			metav1.SetMetaDataAnnotation(next, key, value)
		}
	}
}

// isPlain reports a reference in the form that Playloop and ansible-operator write.
func isPlain(ref metav1.OwnerReference) bool {
	return ref.Controller == nil && ref.BlockOwnerDeletion == nil
}

// MustRelease reports a child that is to be kept, and that would still be collected with o.
func (o Owner) MustRelease(child *metav1.ObjectMeta) bool {
	return IsKept(child) && o.IsReferencedBy(child)
}

// ReleasePatch returns the merge patch that swaps child's references to o and to its users for the annotations.
// It replaces the whole list of owners, and so holds for that version of the child only.
func (o Owner) ReleasePatch(child *metav1.ObjectMeta) []byte {
	released := metav1.ObjectMeta{}
	o.annotate(&released)
	isOurs := func(ref metav1.OwnerReference) bool { return o.is(ref) || isUser(child, ref.UID) }
	patch, _ := json.Marshal(map[string]any{"metadata": map[string]any{ // plain fields
		"resourceVersion": child.ResourceVersion,
		"annotations":     released.Annotations,
		"ownerReferences": slices.DeleteFunc(slices.Clone(child.OwnerReferences), isOurs),
	}})
	return patch
}

// Manager is the field manager under which o's runs change what o does not own. Such an object has
// no other trace of o, and after a restart a run that finds nothing to change only reads it.
func (o Owner) Manager() string {
	return fmt.Sprintf("%s%08x", managerPrefix, uint32(fingerprint.Of(o.Kind.GroupKind().String(), o.Key.String())))
}

// IsRunManager reports a field manager that is some object's [Owner.Manager].
func IsRunManager(name string) bool { return strings.HasPrefix(name, managerPrefix) }

// HasManager reports whether a field manager holds any field of an object.
func HasManager(object *metav1.ObjectMeta, name string) bool {
	return slices.ContainsFunc(object.ManagedFields, func(e metav1.ManagedFieldsEntry) bool { return e.Manager == name })
}

// isSomeRunsChild reports an object that the run of some object may have made.
func (o Owner) isSomeRunsChild(object *metav1.ObjectMeta) bool {
	return object.Annotations[OwnerKindAnnotation] != "" || IsShared(object) ||
		slices.ContainsFunc(object.OwnerReferences, func(ref metav1.OwnerReference) bool {
			return isPlain(ref) || KindOf(ref) == o.Kind.GroupKind()
		}) ||
		slices.ContainsFunc(object.ManagedFields, func(e metav1.ManagedFieldsEntry) bool { return IsRunManager(e.Manager) })
}

// IsKept reports a child that is to outlive its owner.
func IsKept(child *metav1.ObjectMeta) bool { return child.Annotations[KeepAnnotation] == "true" }

// KindOf returns the kind that a reference names, in any version.
func KindOf(ref metav1.OwnerReference) schema.GroupKind {
	return schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).GroupKind()
}

// AnnotatedOwner returns the owner that a child's annotations name. Without them, the kind is empty.
func AnnotatedOwner(annotations map[string]string) (schema.GroupKind, types.NamespacedName) {
	namespace, name, found := strings.Cut(annotations[OwnerNameAnnotation], "/")
	if !found {
		namespace, name = "", namespace
	}
	return schema.ParseGroupKind(annotations[OwnerKindAnnotation]), types.NamespacedName{Namespace: namespace, Name: name}
}
