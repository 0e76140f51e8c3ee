package reconciler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/rand"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/playloop-io/playloop/events"
	"github.com/playloop-io/playloop/internal/failure"
	"github.com/playloop-io/playloop/reconciler/internal/dryrun"
	"github.com/playloop-io/playloop/reconciler/internal/inventory"
	"github.com/playloop-io/playloop/runner"
)

// Change is what a run would do to one object. The objects are whole, with the values of Secrets: do not log one.
type Change struct {
	// Before is nil for an object that would be created, and After for one that would be deleted.
	Before, After *unstructured.Unstructured
	// Pruned means that pruning would delete it, and not the runner.
	Pruned bool
}

// Preview runs obj once, and returns what that would change in the cluster. It needs no started manager.
//
// Nothing is written: the gateway makes each write of the run a dry run, and
// refuses exec, attach, port-forward and proxy. It cannot stop what a runner does
// by other ways, for which there is [runner.Request.Preview].
//
// The object may be new, or an edited copy, and is first defaulted and validated by the
// server. If the run fails or is pending, the error comes with the changes up to there.
// The run's events go to [Options.Observer]. To show pruning, r needs the [Options.Name] of the operator.
func (r *Reconciler) Preview(ctx context.Context, obj client.Object) ([]Change, error) {
	given, err := r.asItWouldBe(ctx, obj)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", inventory.Name(r.kind.Kind, obj.GetNamespace(), obj.GetName()), failure.Explain(err))
	}
	req := runner.Request{
		ID:       rand.String(10),
		Attempt:  1,
		Cause:    runner.Cause{Reason: runner.Spec},
		Preview:  true,
		Observer: r.options.Observer,
	}
	if isDeleting(given) {
		req.Cause.Reason = runner.Deletion
	}
	job, err := r.jobFor(given, req)
	if err != nil {
		return nil, err
	}

	end := r.executor.Run(ctx, job)
	// The observer gets what a real run would say in Events.
	for _, message := range slices.Concat(end.Pruning.Kept, end.Pruning.Failed) {
		r.options.Observer.Handle(ctx, events.Warning{Header: events.Header{Time: time.Now()}, Message: message})
	}
	var changes []Change
	for _, diff := range end.Diffs {
		changes = append(changes, Change(diff))
	}
	if end.Err == nil && end.Result.Pending {
		return changes, errors.New(
			"the run is pending, and would go on later: " + cmp.Or(end.Result.Message, "it does not say what for"),
		)
	}
	return changes, end.Err
}

// asItWouldBe returns obj as the API server would store it.
func (r *Reconciler) asItWouldBe(ctx context.Context, obj client.Object) (*unstructured.Unstructured, error) {
	if kind, err := r.client.GroupVersionKindFor(obj); err != nil || kind != r.kind {
		return nil, fmt.Errorf("this reconciler is for %s, and was given %s", r.kind, kind)
	}
	raw, err := r.raw(obj.DeepCopyObject().(client.Object))
	if err != nil {
		return nil, err
	}
	given, err := dryrun.Submit(ctx, r.client, raw.(*unstructured.Unstructured))
	if err == nil && !r.options.covers(given) {
		err = errors.New("it would not run, since the selector or the namespaces leave it out")
	}
	return given, err
}
