package watches

import (
	"context"
	"path/filepath"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/playloop-io/playloop/reconciler/watches/internal/scaffold"
	"github.com/playloop-io/playloop/runner/ansible"
)

// advise logs what the files beside a watches file foretell.
// None of it is an error, since they may not be what is deployed.
func advise(ctx context.Context, path string, entries []*entry, variables map[*ansible.Play][]string) {
	var watches []scaffold.Watch
	for _, e := range entries {
		watches = append(watches, scaffold.Watch{
			Kind: e.kind(), Status: e.ManageStatus, Finalizer: e.Finalizer != nil,
			Repair: e.WatchDependentResources, RepairClusterScoped: e.WatchClusterScopedResources, Ignored: e.Blacklist,
			Prune: e.PruneChildren, Wait: e.WaitForChildren, Records: e.RunOnce || e.MaxUnready > 0,
			KeepCase: !e.SnakeCaseParameters, AllowAnsibleVars: e.AllowAnsibleVars,
			OwnVariables: slices.Concat(variables[e.play], variables[e.cleanup]),
		})
	}
	for _, advice := range scaffold.Advise(filepath.Dir(path), watches) {
		log.FromContext(ctx).Info("Warning: " + advice)
	}
}
