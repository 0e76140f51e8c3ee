package reconciler

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/status"
)

// harness is a manager that follows the runs of its reconcilers. Those of package reconcilertest are, which is how
// a test can take the same set-up function as main.
type harness interface {
	// Intercept may wrap the runner and change the options, once both have been found valid.
	Intercept(schema.GroupVersionKind, runner.Runner, Options) (runner.Runner, Options)
	// BeforeRun may hold a run back. Call ended once the run's status is written, and not if it was interrupted.
	BeforeRun(context.Context, client.Object) (ended func(status.Phase, error))
}

func harnessOf(mgr manager.Manager) harness {
	if h, ok := mgr.(harness); ok {
		return h
	}
	return noHarness{}
}

type noHarness struct{}

func (noHarness) Intercept(_ schema.GroupVersionKind, run runner.Runner, opts Options) (runner.Runner, Options) {
	return run, opts
}

func (noHarness) BeforeRun(context.Context, client.Object) func(status.Phase, error) {
	return func(status.Phase, error) {}
}
