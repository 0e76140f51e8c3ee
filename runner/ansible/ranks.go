package ansible

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/playloop-io/playloop/internal/speckeys"
	"github.com/playloop-io/playloop/internal/text"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/runner/ansible/internal/declared"
)

// undeclaredVariable is the extra var from which python/playloop/ranks.py takes the undeclared keys.
const undeclaredVariable = "playloop_undeclared"

var errNoCluster = errors.New("the request has no Cluster from which to read the schema")

// rankedSpec is a spec, split by the rank that its keys get among Ansible's variables.
//
// A declared key is an extra var, which beats all else. Many CRDs take any other key too, and whoever
// may edit the object chooses those. They rank just above a role's defaults, so that they cannot steer its insides.
type rankedSpec struct {
	declared, undeclared map[string]any
	// rename turns a key into the name of its variable.
	rename func(string) string
	// noSchema says why no key could be looked up in a schema.
	noSchema error
	// dropped are undeclared keys that lose before the play starts.
	dropped []string
}

func (p *Play) variableName(key string) string {
	if p.options.KeepCase {
		return key
	}
	return speckeys.SnakeCase(key)
}

// rank reads the schema only for a key that nothing else declares.
func (p *Play) rank(ctx context.Context, req runner.Request, spec map[string]any) (*rankedSpec, error) {
	r := &rankedSpec{declared: map[string]any{}, undeclared: maps.Clone(spec), rename: p.variableName}
	r.declare(declared.InGoType(req.Object))
	for key := range r.undeclared {
		allowed := p.options.AllowAnsibleVars
		r.declare(declared.Keys{key: slices.Contains(allowed, key) || slices.Contains(allowed, r.rename(key))})
	}
	if len(r.undeclared) == 0 {
		return r, nil
	}
	inSchema, err := p.project.keysInSchema(ctx, req)
	if errors.Is(err, errNoCluster) || errors.Is(err, declared.ErrNotPublished) {
		r.noSchema = err
	} else if err != nil {
		return nil, fmt.Errorf("reading the API server's OpenAPI, which tells which keys of the spec are declared: %w", err)
	}
	r.declare(inSchema)
	r.protectMeta()
	return r, nil
}

func (r *rankedSpec) declare(keys declared.Keys) {
	for key, isDeclared := range keys {
		if value, given := r.undeclared[key]; given && isDeclared {
			r.declared[key] = value
			delete(r.undeclared, key)
		}
	}
}

// protectMeta keeps an undeclared key from replacing the meta.name and meta.namespace that old roles act on.
func (r *rankedSpec) protectMeta() {
	for key, value := range r.undeclared {
		fields, _ := value.(map[string]any)
		if r.rename(key) != "meta" {
			continue
		}
		for field := range fields {
			if name := r.rename(field); name == "name" || name == "namespace" {
				delete(r.undeclared, key)
				r.dropped = append(r.dropped, key)
				break
			}
		}
	}
}

func (p *Project) keysInSchema(ctx context.Context, req runner.Request) (declared.Keys, error) {
	if req.Cluster == nil {
		return nil, errNoCluster
	}
	kind, err := kindOf(req)
	if err != nil {
		return nil, err
	}
	config, err := req.Cluster.Config()
	if err != nil {
		return nil, err
	}
	return p.schemas.SpecKeys(ctx, config, kind)
}

func kindOf(req runner.Request) (schema.GroupVersionKind, error) {
	if kind := req.Object.GetObjectKind().GroupVersionKind(); kind.Kind != "" {
		return kind, nil
	}
	c, err := req.Cluster.Client() // a typed object that was read from the API server does not know its kind
	if err != nil {
		return schema.GroupVersionKind{}, err
	}
	return c.GroupVersionKindFor(req.Object)
}

// lossWarning names the keys behind the variables that have lost. It is empty if there are none.
func (r *rankedSpec) lossWarning(lostNames []string) string {
	const maxName = 64
	keys := slices.Clone(r.dropped)
	for key := range r.undeclared {
		if slices.Contains(lostNames, r.rename(key)) {
			keys = append(keys, key)
		}
	}
	if len(keys) == 0 {
		return ""
	}
	slices.Sort(keys)
	var named []string
	for _, key := range keys[:min(len(keys), maxNotes)] {
		named = append(named, "spec."+text.Cut(key, maxName))
	}
	if len(keys) > maxNotes {
		named = append(named, fmt.Sprintf("and %d more", len(keys)-maxNotes))
	}
	advice := "remove such a key, or declare it in the CRD's schema to have it win"
	if r.noSchema != nil {
		advice = fmt.Sprintf("only a declared key wins, and %v", r.noSchema)
	}
	return fmt.Sprintf("The role's own variables take precedence over %s: %s", strings.Join(named, ", "), advice)
}
