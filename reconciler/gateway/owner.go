package gateway

import (
	"bytes"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

// Children of ansible-operator carry these, where an ownerReference is not allowed.
const (
	ownerNameAnnotation = "operator-sdk/primary-resource"
	ownerKindAnnotation = "operator-sdk/primary-resource-type"
)

// owner is the object that a run is for.
type owner struct {
	kind schema.GroupVersionKind
	key  types.NamespacedName
	uid  types.UID
}

// mark makes a child in the given namespace o's.
func (o owner) mark(child *metav1.ObjectMeta, namespace string) {
	byReference := (o.key.Namespace == "" || o.key.Namespace == namespace) && !isKept(child.Annotations)
	// A reference to an earlier object of the same name would have the child collected.
	child.OwnerReferences = slices.DeleteFunc(child.OwnerReferences, func(ref metav1.OwnerReference) bool {
		return kindOf(ref) == o.kind.GroupKind() && ref.Name == o.key.Name && (ref.UID != o.uid || isKept(child.Annotations))
	})
	switch {
	case !byReference:
		metav1.SetMetaDataAnnotation(child, ownerNameAnnotation, o.key.String())
		metav1.SetMetaDataAnnotation(child, ownerKindAnnotation, o.kind.GroupKind().String())
	case !o.referencedBy(child.OwnerReferences):
		child.OwnerReferences = append(child.OwnerReferences, metav1.OwnerReference{
			APIVersion: o.kind.GroupVersion().String(), Kind: o.kind.Kind, Name: o.key.Name, UID: o.uid,
		})
	}
}

func (o owner) owns(child metav1.ObjectMeta) bool {
	kind, key := annotatedOwner(child.Annotations)
	return o.referencedBy(child.OwnerReferences) || kind == o.kind.GroupKind() && key == o.key
}

func (o owner) referencedBy(refs []metav1.OwnerReference) bool {
	return slices.ContainsFunc(refs, func(ref metav1.OwnerReference) bool { return ref.UID == o.uid })
}

// mentionedIn tells cheaply, for any encoding, whether a response may hold a child of o.
func (o owner) mentionedIn(body []byte) bool {
	return bytes.Contains(body, []byte(o.uid)) || bytes.Contains(body, []byte(ownerKindAnnotation)) && bytes.Contains(body, []byte(o.key.String()))
}

func isKept(annotations map[string]string) bool { return annotations[KeepAnnotation] == "true" }

func kindOf(ref metav1.OwnerReference) schema.GroupKind {
	return schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).GroupKind()
}

func annotatedOwner(annotations map[string]string) (schema.GroupKind, types.NamespacedName) {
	namespace, name, found := strings.Cut(annotations[ownerNameAnnotation], "/")
	if !found {
		namespace, name = "", namespace
	}
	return schema.ParseGroupKind(annotations[ownerKindAnnotation]), types.NamespacedName{Namespace: namespace, Name: name}
}
