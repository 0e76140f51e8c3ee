package inventory

import (
	"encoding/json"
	"slices"

	jsonpatch "github.com/evanphx/json-patch/v5"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// LockedPatch returns the merge patch from one state of the labels, annotations and owners to another, or nil if
// they are the same. It holds for that version of the object only.
func LockedPatch(before, after *metav1.ObjectMeta) []byte {
	return metadataPatch(before, after, "resourceVersion", before.ResourceVersion)
}

// LoosePatch is [LockedPatch] for a change that is right whatever else has changed. It only refuses a namesake.
func LoosePatch(before, after *metav1.ObjectMeta) []byte {
	if len(before.OwnerReferences) != len(after.OwnerReferences) { // a patch replaces the whole list
		return LockedPatch(before, after)
	}
	return metadataPatch(before, after, "uid", string(before.UID))
}

func metadataPatch(before, after *metav1.ObjectMeta, lockField, lock string) []byte {
	encode := func(meta *metav1.ObjectMeta, lock string) []byte {
		encoded, _ := json.Marshal(map[string]any{"metadata": map[string]any{ // plain fields
			"labels":          nonNil(meta.Labels),
			"annotations":     nonNil(meta.Annotations),
			"ownerReferences": append([]metav1.OwnerReference{}, meta.OwnerReferences...),
			lockField:         lock,
		}})
		return encoded
	}
	original := encode(before, "")
	if slices.Equal(original, encode(after, "")) {
		return nil
	}
	patch, _ := jsonpatch.CreateMergePatch(original, encode(after, lock))
	return patch
}

// nonNil keeps a patch from removing a whole map where it means to remove the last key that it knows of.
func nonNil(values map[string]string) map[string]string {
	if values == nil {
		return map[string]string{}
	}
	return values
}
