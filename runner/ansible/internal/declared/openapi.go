package declared

import (
	"encoding/json"
	"io"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// definition is the little that matters here of a schema in an OpenAPI v3 document.
type definition struct {
	Kinds      []schema.GroupVersionKind `json:"x-kubernetes-group-version-kind"`
	Properties map[string]property       `json:"properties"`
}

// property has its fields in place in a CRD. In a built-in kind it refers to another definition.
type property struct {
	Properties map[string]struct{} `json:"properties"`
	Ref        string              `json:"$ref"`
	AllOf      []property          `json:"allOf"`
}

// specKeys reads the document of a group and version. It returns nil if that lacks the kind.
func specKeys(document io.Reader, kind schema.GroupVersionKind) (Keys, error) {
	var parsed struct {
		Components struct {
			Schemas map[string]definition `json:"schemas"`
		} `json:"components"`
	}
	if err := json.NewDecoder(document).Decode(&parsed); err != nil {
		return nil, err
	}
	definitions := parsed.Components.Schemas
	for _, candidate := range definitions {
		if slices.Contains(candidate.Kinds, kind) {
			keys := Keys{}
			addKeys(keys, candidate.Properties["spec"], definitions)
			return keys, nil
		}
	}
	return nil, nil
}

func addKeys(keys Keys, spec property, definitions map[string]definition) {
	for key := range spec.Properties {
		keys[key] = true
	}
	for key := range definitions[strings.TrimPrefix(spec.Ref, "#/components/schemas/")].Properties {
		keys[key] = true
	}
	for _, part := range spec.AllOf {
		addKeys(keys, part, definitions)
	}
}
