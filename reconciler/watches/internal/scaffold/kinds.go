package scaffold

import (
	"encoding/json"
	"maps"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/playloop-io/playloop/internal/speckeys"
)

// definitionOf returns nil for a kind that is built in, or is another project's.
func definitionOf(kind schema.GroupVersionKind, crds []manifest) *manifest {
	for _, m := range crds {
		if m.crd.Group == kind.Group && m.crd.Names.Kind == kind.Kind {
			return &m
		}
	}
	return nil
}

func (p *project) checkKind(w Watch, crds, samples []manifest) {
	if definition := definitionOf(w.Kind, crds); definition != nil {
		p.checkDefinition(w, definition)
	} else if !w.isBuiltIn() {
		p.adviseOfUndeclared(w, crdFolder+" has no CRD to compare with", w.reachableVariables())
	}
	for _, sample := range samples { // the scaffold's own schema lists no keys
		if sample.GroupVersionKind() != w.Kind {
			continue
		}
		var spec map[string]any
		if err := json.Unmarshal(sample.Spec, &spec); err == nil {
			p.checkKeys(w, sample.file, slices.Sorted(maps.Keys(spec)))
		}
	}
}

func (p *project) checkDefinition(w Watch, m *manifest) {
	if m.GroupVersionKind().Version == "v1beta1" {
		p.advise(m.file, "no cluster since Kubernetes 1.22 takes a v1beta1 CRD: convert it; %s", olderProjects)
		return
	}
	at := slices.IndexFunc(m.crd.Versions, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool {
		return v.Name == w.Kind.Version && v.Served
	})
	if at < 0 {
		p.advise(m.file, "%s is watched in version %s, which is not served: correct one of the two",
			w.Kind.Kind, w.Kind.Version)
		return
	}
	version := m.crd.Versions[at]
	if w.Status && (version.Subresources == nil || version.Subresources.Status == nil) {
		p.advise(m.file, "the status subresource is missing, so a %s shows no status: "+
			"add `subresources: {status: {}}` to version %s", w.Kind.Kind, version.Name)
	}
	if version.Schema != nil && version.Schema.OpenAPIV3Schema != nil {
		p.checkKeys(w, m.file, slices.Sorted(maps.Keys(version.Schema.OpenAPIV3Schema.Properties["spec"].Properties)))
		p.checkVariables(w, m.file, version.Schema.OpenAPIV3Schema)
	}
}

func (p *project) checkKeys(w Watch, file string, keys []string) {
	for _, key := range keys {
		if why := speckeys.WhyWithheld(key, w.KeepCase, w.AllowAnsibleVars); why != "" {
			p.advise(file, "%s: %s", w.Kind.Kind, why)
		}
	}
}
