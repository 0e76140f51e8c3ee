package ansible

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/playloop-io/playloop/internal/speckeys"
	"github.com/playloop-io/playloop/internal/text"
)

// withheldWarnings names the keys of the spec that the play is not given, in at most 400 bytes.
func (p *Play) withheldWarnings(obj client.Object) []string {
	const maxNamed, maxName = 3, 64
	fields, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(obj) // a run of such an object has failed
	spec, _ := fields["spec"].(map[string]any)
	var keys []string
	for _, key := range slices.Sorted(maps.Keys(spec)) {
		if speckeys.WhyWithheld(key, p.options.KeepCase, p.options.AllowAnsibleVars) != "" {
			keys = append(keys, "spec."+text.Cut(key, maxName))
		}
	}
	list := strings.Join(keys[:min(len(keys), maxNamed)], ", ")
	switch {
	case len(keys) == 0:
		return nil
	case len(keys) == 1:
		return []string{list + " is withheld from the role, since it could control Ansible itself: " +
			"rename it, or have the operator list it in allowAnsibleVars"}
	case len(keys) > maxNamed:
		list += fmt.Sprintf(" and %d more", len(keys)-maxNamed)
	}
	return []string{list + " are withheld from the role, since they could control Ansible itself: " +
		"rename them, or have the operator list them in allowAnsibleVars"}
}
