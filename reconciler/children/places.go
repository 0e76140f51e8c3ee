package children

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/playloop-io/playloop/reconciler/internal/inventory"
)

// sharedPrefix is before a place where the owner uses what others have made.
const sharedPrefix = "shared:"

// place is a kind in a namespace. The namespace is empty for the owner's own, and for a cluster-scoped kind.
type place struct {
	kind      schema.GroupKind
	namespace string
	shared    bool
}

func (p place) String() string {
	name := strings.TrimSuffix(p.kind.String()+"/"+p.namespace, "/")
	if p.shared {
		return sharedPrefix + name
	}
	return name
}

// places is sorted, and has each place once.
type places []place

// parsePlaces leaves out what cannot be a place, so that no text of the object reaches a path.
func parsePlaces(annotation string) (all places) {
	for word := range strings.SplitSeq(annotation, ",") {
		word, shared := strings.CutPrefix(word, sharedPrefix)
		kind, namespace, _ := strings.Cut(word, "/")
		p := place{schema.ParseGroupKind(kind), namespace, shared}
		if validation.IsDNS1123Subdomain(strings.ToLower(kind)) == nil &&
			(namespace == "" || validation.IsDNS1123Label(namespace) == nil) {
			all = append(all, p)
		}
	}
	return all.sorted()
}

func (all places) sorted() places {
	slices.SortFunc(all, func(a, b place) int { return strings.Compare(a.String(), b.String()) })
	return slices.Compact(all)
}

func (all places) with(more ...place) places { return slices.Concat(all, more).sorted() }

func (all places) String() string {
	words := make([]string, len(all))
	for i, p := range all {
		words[i] = p.String()
	}
	return strings.Join(words, ",")
}

func (all places) without(others places) places {
	return slices.DeleteFunc(slices.Clone(all), func(p place) bool { return slices.Contains(others, p) })
}

func placesOn(owner client.Object) places {
	return parsePlaces(owner.GetAnnotations()[inventory.PlacesAnnotation])
}

func setPlaces(owner client.Object, all places) {
	annotations := labels.Merge(owner.GetAnnotations(), labels.Set{inventory.PlacesAnnotation: all.String()})
	if len(all) == 0 {
		delete(annotations, inventory.PlacesAnnotation)
	}
	owner.SetAnnotations(annotations)
}
