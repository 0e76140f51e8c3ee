package reconcilertest

import (
	"context"
	"crypto/rand"
	"fmt"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/playloop-io/playloop/reconciler"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/status"
)

// Rerun has obj run again, waits until that run has ended and its status is written, and refreshes obj.
// It returns how the run ended.
// Compare what the children were before, or a [Recorder]'s tasks, to see that a second run changes nothing.
// It asks through [reconciler.RunAnnotation], and needs a reconciler on a manager from [Cluster.Start].
func (c *Cluster) Rerun(obj client.Object) status.Phase {
	c.t.Helper()
	request := rand.Text()
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, reconciler.RunAnnotation, request)
	c.must(c.Patch(c.t.Context(), obj, client.RawPatch(types.MergePatchType, patch)))
	c.Eventually(func() error {
		if _, ended := c.outcomes.Load(request); !ended {
			return fmt.Errorf("%s has not run again: see whether it is paused, or outside the selector", obj.GetName())
		}
		return nil
	})
	c.Read(obj)
	outcome, _ := c.outcomes.Load(request)
	return outcome.(status.Phase)
}

// followingManager has the methods by which a reconciler tells its manager of each run.
type followingManager struct {
	manager.Manager
	outcomes *sync.Map
}

func (followingManager) Intercept(
	_ schema.GroupVersionKind, run runner.Runner, opts reconciler.Options,
) (runner.Runner, reconciler.Options) {
	return run, opts
}

func (m followingManager) BeforeRun(_ context.Context, obj client.Object) func(status.Phase, error) {
	request := obj.GetAnnotations()[reconciler.RunAnnotation]
	return func(outcome status.Phase, _ error) { m.outcomes.LoadOrStore(request, outcome) }
}
