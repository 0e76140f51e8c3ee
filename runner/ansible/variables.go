package ansible

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/playloop-io/playloop/internal/speckeys"
	"github.com/playloop-io/playloop/runner"
)

// dataSuffix ends the name of a file in which every string is marked as data.
// The warm engine has a leaner way to read those: python/playloop/warm/data.py.
const dataSuffix = ".playloop-data.json"

// layer is a file of extra vars.
type layer struct {
	file    string
	content [][]byte
}

// variables are all that a play is given.
type variables struct {
	// layers has the weakest first.
	layers   []layer
	warnings []string
	spec     *rankedSpec
}

func (p *Play) variables(ctx context.Context, req runner.Request) (*variables, error) {
	object, err := decoded(req.Object)
	if err != nil {
		return nil, reconcile.TerminalError(fmt.Errorf("the object has no JSON form: %w", err))
	}
	given, err := decoded(req.Vars)
	if err != nil {
		return nil, reconcile.TerminalError(fmt.Errorf("the request's Vars have no JSON form: %w", err))
	}
	e := &encoder{trusted: p.options.TrustTemplates, evaluatesKeys: p.project.ansible.minor < 19}
	spec, _ := object["spec"].(map[string]any)
	ranked, err := p.rank(ctx, req, p.withoutAnsibleKeys(e, spec))
	if err != nil {
		return nil, err
	}
	fromObject := p.specVariables(e, ranked)
	maps.Copy(fromObject, objectVariables(e, req, object))
	e.trusted = false
	fromRequest := e.fields(given, "Vars", 1, nil)

	if len(e.refused) > 0 {
		if req.Finalizer == "" {
			return nil, reconcile.TerminalError(e.refused[0])
		}
		// A refused object must still be deletable.
		e.warnings = append(e.warnings, fmt.Sprintf("The cleanup runs without what it cannot be given: %v", e.refused[0]))
	}
	layers := []layer{{"object" + dataSuffix, pieces(fromObject)}}
	if p.options.TrustTemplates {
		layers[0].file = "object.json"
	}
	if len(p.options.Vars) > 0 {
		encoded, err := json.Marshal(p.options.Vars)
		if err != nil {
			return nil, reconcile.TerminalError(fmt.Errorf("the Vars of %s have no JSON form: %w", p.name, err))
		}
		layers = append(layers, layer{"vars.json", [][]byte{encoded}})
	}
	if len(fromRequest) > 0 {
		layers = append(layers, layer{"request" + dataSuffix, pieces(fromRequest)})
	}
	return &variables{layers: layers, warnings: e.warnings[:min(len(e.warnings), maxNotes)], spec: ranked}, nil
}

func (p *Play) specVariables(e *encoder, spec *rankedSpec) map[string]any {
	vars := e.fields(spec.declared, "spec", 1, p.variableName)
	for _, key := range slices.Sorted(maps.Keys(spec.undeclared)) {
		if name := p.variableName(key); vars[name] != nil {
			e.warnOfClash(func() string { return "spec." + key }, name)
		}
	}
	vars[undeclaredVariable] = e.fields(spec.undeclared, "spec", 1, p.variableName)
	return vars
}

func objectVariables(e *encoder, req runner.Request, object map[string]any) map[string]any {
	if metadata, ok := object["metadata"].(map[string]any); ok {
		object, metadata = maps.Clone(object), maps.Clone(metadata)
		delete(metadata, "managedFields") // its keys are full of braces
		object["metadata"] = metadata
	}
	spec, _ := object["spec"].(map[string]any)
	vars := map[string]any{}
	meta := map[string]any{"name": req.Object.GetName(), "namespace": req.Object.GetNamespace()}
	vars["ansible_operator_meta"] = e.fields(meta, "metadata", 1, nil)
	vars["playloop_run"] = e.fields(runVariable(req), "playloop_run", 1, nil)

	// A typed object that was read from the API server does not know its kind.
	if kind := req.Object.GetObjectKind().GroupVersionKind(); kind.Kind != "" {
		name := strings.NewReplacer(".", "_", "-", "_").Replace("_" + kind.Group + "_" + strings.ToLower(kind.Kind))
		vars[name], vars[name+"_spec"] = e.fields(object, "", 0, nil), e.fields(spec, "spec", 1, nil)
	}
	return vars
}

func (p *Play) withoutAnsibleKeys(e *encoder, spec map[string]any) map[string]any {
	kept := maps.Clone(spec)
	for _, key := range slices.Sorted(maps.Keys(spec)) {
		if why := speckeys.WhyWithheld(key, p.options.KeepCase, p.options.AllowAnsibleVars); why != "" {
			delete(kept, key)
			e.warnings = append(e.warnings, why)
		}
	}
	return kept
}
