package diff

import (
	"cmp"
	"maps"
	"reflect"
	"strings"
	"sync"

	textdiff "github.com/rogpeppe/go-internal/diff"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/playloop-io/playloop/reconciler"
	"github.com/playloop-io/playloop/reconciler/internal/fingerprint"
	"github.com/playloop-io/playloop/reconciler/internal/inventory"
)

// identity names an object.
type identity struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Namespace  string `json:"namespace,omitempty"`
	Name       string `json:"name"`
}

func identityOf(ref corev1.ObjectReference) identity {
	return identity{ref.APIVersion, ref.Kind, ref.Namespace, ref.Name}
}

func (i identity) name() string {
	return strings.TrimSuffix(inventory.Name(i.Kind, i.Namespace, i.Name), " ")
}

func nameOf(ref corev1.ObjectReference) string { return identityOf(ref).name() }

// change is a [reconciler.Change] without noise. It is also the form in JSON.
type change struct {
	Action string `json:"action"`
	identity
	Uncertain bool `json:"uncertain,omitempty"`
	// For is the object whose run would make the change.
	For    identity       `json:"for"`
	Before map[string]any `json:"before,omitempty"`
	After  map[string]any `json:"after,omitempty"`

	// hunks returns the lines of the unified diff, without its header.
	hunks func() []string
}

var actions = []string{"create", "change", "delete", "prune"}

func changesOf(plan reconciler.Plan) (changes []*change) {
	for _, given := range plan.Changes {
		obj := cmp.Or(given.After, given.Before)
		c := &change{
			Action:    actionOf(given),
			identity:  identity{obj.GetAPIVersion(), obj.GetKind(), obj.GetNamespace(), obj.GetName()},
			Uncertain: given.Uncertain,
			For:       identityOf(plan.Object),
			Before:    withoutNoise(given.Before),
			After:     withoutNoise(given.After),
		}
		// A status differs only if the run has written it.
		if c.Action != "change" || reflect.DeepEqual(c.Before["status"], c.After["status"]) {
			delete(c.Before, "status")
			delete(c.After, "status")
		}
		c.hunks = sync.OnceValue(func() []string { return hunksBetween(c.Before, c.After) })
		changes = append(changes, c)
	}
	return changes
}

func actionOf(c reconciler.Change) string {
	switch {
	case c.Before == nil:
		return "create"
	case c.Pruned:
		return "prune"
	case c.After == nil:
		return "delete"
	}
	return "change"
}

func withoutNoise(obj *unstructured.Unstructured) map[string]any {
	if obj == nil {
		return nil
	}
	fields := obj.DeepCopy().Object
	metadata, _ := fields["metadata"].(map[string]any)
	for _, field := range []string{"uid", "resourceVersion", "generation", "creationTimestamp", "managedFields"} {
		delete(metadata, field)
	}
	for _, field := range []string{"labels", "annotations"} {
		values, _ := metadata[field].(map[string]any)
		maps.DeleteFunc(values, func(key string, _ any) bool {
			isOwner := strings.HasPrefix(key, "operator-sdk/") // like an ownerReference, it is worth seeing
			return key == corev1.LastAppliedConfigAnnotation || fingerprint.IsBookkeeping(key) && !isOwner
		})
		if len(values) == 0 {
			delete(metadata, field)
		}
	}
	owners, _ := metadata["ownerReferences"].([]any)
	for _, owner := range owners {
		reference, _ := owner.(map[string]any)
		delete(reference, "uid") // that of a new object is not the one that it would get
	}
	return fields
}

func hunksBetween(before, after map[string]any) []string {
	const headerLines = 3
	text := string(textdiff.Diff("before", asYAML(before), "after", asYAML(after)))
	lines := strings.Split(strings.TrimSuffix(text, "\n"), "\n")
	return lines[min(headerLines, len(lines)):]
}

func asYAML(fields map[string]any) []byte {
	if fields == nil {
		return nil
	}
	text, err := yaml.Marshal(fields)
	if err != nil { // the converter takes no control characters, and JSON does
		return asJSON(fields)
	}
	return text
}
