// Package scaffold reads what Operator SDK keeps beside a watches file, and says what would go wrong after a roll-out.
// Any of those files may be absent.
package scaffold

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Watch is what matters here of one entry of the watches file.
type Watch struct {
	Kind                        schema.GroupVersionKind
	Status, Finalizer           bool
	Repair, RepairClusterScoped bool
	Prune, Wait                 bool
	// Records means that objects run once, or pass a gate. Either is stored on them.
	Records bool
	// Ignored are the kinds of children that are not repaired.
	Ignored []schema.GroupVersionKind
	// These two decide which keys of the spec reach the role.
	KeepCase         bool
	AllowAnsibleVars []string
	// OwnVariables are those that the role and its cleanup set themselves.
	OwnVariables []string
}

const crdFolder = "config/crd/bases"

type project struct {
	dir    string
	advice []string
}

// Advise returns one line for each finding, with its file and its fix.
func Advise(dir string, watches []Watch) []string {
	p := &project{dir: dir}
	p.checkAge()
	crds, _ := p.manifests(crdFolder)
	samples, _ := (&project{dir: dir}).manifests("config/samples") // nothing depends on one that cannot be read
	for _, w := range watches {
		p.checkKind(w, crds, samples)
	}
	if rights := p.rights(); rights != nil {
		for _, w := range watches {
			rights.checkWatch(w, definitionOf(w.Kind, crds))
		}
		rights.checkLeaderElection()
	}
	return p.advice
}

func (p *project) advise(file, format string, args ...any) {
	if line := file + ": " + fmt.Sprintf(format, args...); !slices.Contains(p.advice, line) {
		p.advice = append(p.advice, line)
	}
}
