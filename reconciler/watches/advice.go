package watches

import (
	"context"
	"errors"
	"path/filepath"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/playloop-io/playloop/events"
	"github.com/playloop-io/playloop/reconciler/watches/internal/scaffold"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/runner/ansible"
)

// advise logs what the files beside a watches file foretell. None of it is an error, since they may not be what is deployed.
func advise(ctx context.Context, path string, entries []*entry) {
	var watches []scaffold.Watch
	for _, e := range entries {
		watches = append(watches, scaffold.Watch{
			Kind: e.kind(), Status: e.ManageStatus, Finalizer: e.Finalizer != nil,
			Repair: e.WatchDependentResources, RepairClusterScoped: e.WatchClusterScopedResources, Ignored: e.Blacklist,
			Prune: e.PruneChildren, Wait: e.WaitForChildren,
			Withheld: func(key string) []string { return e.withheld(ctx, key) },
		})
	}
	for _, advice := range scaffold.Advise(filepath.Dir(path), watches) {
		log.FromContext(ctx).Info("Warning: " + advice)
	}
}

// withheld returns the warnings that a run would give for a key of the spec, so that the rule has one home.
// A play makes its variables before it asks for its inputs, and without those it starts nothing.
func (e *entry) withheld(ctx context.Context, key string) (warnings []string) {
	if e.play == nil {
		return nil
	}
	play := e.play.With(ansible.Options{
		KeepCase: !e.SnakeCaseParameters, AllowAnsibleVars: e.AllowAnsibleVars,
		Inputs: func(context.Context, runner.Request) (ansible.Inputs, error) {
			return ansible.Inputs{}, errors.ErrUnsupported
		},
	})
	_, _ = play.Run(ctx, runner.Request{
		Object: &unstructured.Unstructured{Object: map[string]any{"spec": map[string]any{key: nil}}},
		Observer: events.HandlerFunc(func(_ context.Context, event events.Event) {
			if warning, ok := event.(events.Warning); ok {
				warnings = append(warnings, warning.Message)
			}
		}),
	})
	return warnings
}
