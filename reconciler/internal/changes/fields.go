package changes

import (
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/playloop-io/playloop/reconciler/internal/fingerprint"
)

// Fields returns the paths at which two versions of an object differ, such as spec.ports[0].name.
// It leaves out the status, and the books that the API server, kubectl and Playloop keep.
func Fields(before, after map[string]any) []string {
	return differences("", content(before), content(after))
}

// StatusFields is [Fields] for the status alone.
func StatusFields(before, after map[string]any) []string {
	return differences("status", before["status"], after["status"])
}

func content(object map[string]any) map[string]any {
	metadata, _ := object["metadata"].(map[string]any)
	rest := map[string]any{}
	maps.Copy(rest, object)
	delete(rest, "apiVersion")
	delete(rest, "kind")
	delete(rest, "status")
	rest["metadata"] = map[string]any{
		"labels":          withoutBooks(metadata["labels"]),
		"annotations":     withoutBooks(metadata["annotations"]),
		"finalizers":      metadata["finalizers"],
		"ownerReferences": metadata["ownerReferences"],
	}
	return rest
}

func withoutBooks(field any) map[string]any {
	all, _ := field.(map[string]any)
	rest := maps.Clone(all)
	maps.DeleteFunc(rest, func(key string, _ any) bool {
		return fingerprint.IsBookkeeping(key) || key == corev1.LastAppliedConfigAnnotation
	})
	return rest
}

func differences(path string, before, after any) (paths []string) {
	oldFields, wasMap := before.(map[string]any)
	newFields, isMap := after.(map[string]any)
	oldItems, wasList := before.([]any)
	newItems, isList := after.([]any)
	switch {
	case wasMap && isMap, len(oldFields) > 0 && after == nil, before == nil && len(newFields) > 0:
		for _, key := range keysOfBoth(oldFields, newFields) {
			paths = append(paths, differences(join(path, key), oldFields[key], newFields[key])...)
		}
	case wasList && isList && len(oldItems) == len(newItems):
		// An item goes by its place, since its name is a value.
		for i := range oldItems {
			paths = append(paths, differences(fmt.Sprintf("%s[%d]", path, i), oldItems[i], newItems[i])...)
		}
	case !reflect.DeepEqual(before, after):
		paths = []string{path}
	}
	return paths
}

func keysOfBoth(a, b map[string]any) []string {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	slices.Sort(keys)
	return slices.Compact(keys)
}

var plainKey = regexp.MustCompile(`^[\w-]+$`)

func join(path, key string) string {
	switch {
	case !plainKey.MatchString(key):
		return fmt.Sprintf("%s[%q]", path, key)
	case path == "":
		return key
	}
	return path + "." + key
}
