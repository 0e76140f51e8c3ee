package scaffold

import (
	"maps"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/playloop-io/playloop/internal/speckeys"
)

// checkVariables lists the names that both a role and a spec can give a value, and says which of the two wins.
func (p *project) checkVariables(w Watch, file string, root *apiextensionsv1.JSONSchemaProps) {
	spec, hasSpec := root.Properties["spec"]
	atRisk := w.reachableVariables()
	var overriding []string
	for _, key := range slices.Sorted(maps.Keys(spec.Properties)) {
		if at := slices.Index(atRisk, w.variableName(key)); at >= 0 {
			overriding = append(overriding, "spec."+key)
			atRisk = slices.Delete(atRisk, at, at+1)
		}
	}
	if len(overriding) > 0 {
		p.advise(file, "%s: these fields are declared, so they override the role's own variables of the same name: %s. "+
			"Rename a variable that an object must not set", w.Kind.Kind, strings.Join(overriding, ", "))
	}
	if takesAnyKey(spec) || !hasSpec && takesAnyKey(*root) {
		p.adviseOfUndeclared(w, file, atRisk)
	}
}

func takesAnyKey(object apiextensionsv1.JSONSchemaProps) bool {
	return object.AdditionalProperties != nil || object.XPreserveUnknownFields != nil && *object.XPreserveUnknownFields
}

func (p *project) adviseOfUndeclared(w Watch, file string, names []string) {
	if len(names) > 0 {
		p.advise(file, "%s: a key of the spec that the CRD does not declare loses to the role's own variable of that "+
			"name: %s. Declare the field if an object should set one of those", w.Kind.Kind, strings.Join(names, ", "))
	}
}

// isBuiltIn reports a kind of Kubernetes itself, whose fields are all declared.
func (w Watch) isBuiltIn() bool {
	return !strings.Contains(w.Kind.Group, ".") || strings.HasSuffix(w.Kind.Group, ".k8s.io")
}

func (w Watch) variableName(key string) string {
	if w.KeepCase {
		return key
	}
	return speckeys.SnakeCase(key)
}

// reachableVariables returns those of the role's own variables that some key of a spec would become.
func (w Watch) reachableVariables() []string {
	names := slices.Compact(slices.Sorted(slices.Values(w.OwnVariables)))
	return slices.DeleteFunc(names, func(name string) bool {
		isNeverProduced := !w.KeepCase && name != strings.ToLower(name)
		return isNeverProduced || speckeys.WhyWithheld(name, w.KeepCase, nil) != ""
	})
}
