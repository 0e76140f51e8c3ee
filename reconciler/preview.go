package reconciler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/rand"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/playloop-io/playloop/events"
	"github.com/playloop-io/playloop/internal/failure"
	"github.com/playloop-io/playloop/reconciler/gateway"
	"github.com/playloop-io/playloop/reconciler/internal/dryrun"
	"github.com/playloop-io/playloop/reconciler/internal/execute"
	"github.com/playloop-io/playloop/reconciler/internal/inventory"
	"github.com/playloop-io/playloop/reconciler/internal/once"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/status"
)

// Change is what a run would do to one object. It is safe to log: see [gateway.Diff], whose fields it has.
type Change gateway.Diff

// Unmasked returns the change with the values of Secrets in clear. Do not log it.
func (c Change) Unmasked() Change { return Change(gateway.Diff(c).Unmasked()) }

// Plan is all that a preview has found out about one object. It is safe to log, and package diff prints it.
type Plan struct {
	// Object is the one that was previewed.
	Object corev1.ObjectReference
	// Changes are in the order of the run's first writes.
	Changes []Change
	// NotPreviewed names what a real run would do besides, or might do otherwise.
	NotPreviewed []runner.Omission
	// Err is not nil if the run could not begin, has failed or is pending. The changes are those up to there.
	Err error
}

// ChangesNothing reports that a real run would change nothing.
func (p Plan) ChangesNothing() bool {
	return len(p.Changes) == 0 && len(p.NotPreviewed) == 0 && p.Err == nil
}

// Preview is [Reconciler.Plan] for a caller who wants only the changes. What could not be previewed goes to
// [Options.Observer] as warnings. If there is no change beside that, it is an error: no change and no error mean
// that a real run changes nothing.
func (r *Reconciler) Preview(ctx context.Context, obj client.Object) ([]Change, error) {
	plan := r.Plan(ctx, obj)
	for _, omission := range plan.NotPreviewed {
		r.warnObserver(ctx, "Not previewed: "+omission.String())
	}
	if plan.Err == nil && len(plan.Changes) == 0 && len(plan.NotPreviewed) > 0 {
		return nil, fmt.Errorf("the preview shows no change, but is not whole: %s", plan.NotPreviewed[0])
	}
	return plan.Changes, plan.Err
}

// Plan runs obj once, and returns what that would change in the cluster. It needs no
// started manager, and may be called for several objects at the same time.
//
// Nothing is written: the gateway makes each write of the run a dry run, and
// refuses exec, attach, port-forward and proxy. It cannot stop what a runner does
// by other ways, for which there is [runner.Request.Preview].
//
// The object may be new, or an edited copy, and is first defaulted and validated by the server.
// The run's events go to [Options.Observer], with a warning for each child that pruning would keep.
func (r *Reconciler) Plan(ctx context.Context, obj client.Object) Plan {
	plan := Plan{Object: corev1.ObjectReference{Namespace: obj.GetNamespace(), Name: obj.GetName()}}
	plan.Object.SetGroupVersionKind(r.kind)
	job, err := r.previewJob(ctx, obj)
	if errors.Is(err, errNothingDue) { // it has had its only run
		return plan
	}
	if err != nil {
		name := inventory.Name(r.kind.Kind, obj.GetNamespace(), obj.GetName())
		plan.Err = fmt.Errorf("%s: %w", name, failure.Explain(err))
		return plan
	}

	end := r.executor.Run(ctx, job)
	for _, message := range end.Pruning.Kept {
		r.warnObserver(ctx, message)
	}
	for _, diff := range end.Diffs {
		plan.Changes = append(plan.Changes, Change(diff))
	}
	plan.NotPreviewed, plan.Err = end.NotPreviewed, end.Err
	if end.Err == nil && end.Result.Pending {
		why := cmp.Or(end.Result.Message, "it does not say what for")
		plan.Err = errors.New("the run is pending, and would go on later: " + why)
	}
	return plan
}

func (r *Reconciler) warnObserver(ctx context.Context, message string) {
	r.options.Observer.Handle(ctx, events.Warning{Header: events.Header{Time: time.Now()}, Message: message})
}

func (r *Reconciler) previewJob(ctx context.Context, obj client.Object) (execute.Job, error) {
	given, err := r.asItWouldBe(ctx, obj)
	if err != nil {
		return execute.Job{}, err
	}
	if r.runsOnce(given) {
		seen := r.oneShot(given)
		if once.Recall(seen).IsFinished(seen) {
			return execute.Job{}, errNothingDue
		}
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
	job, err := r.jobFor(r.asRunWouldFind(given), req)
	job.Stored = given
	return job, err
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
	servers := dryrun.Servers{Client: r.discovery}
	trusted := servers.HonoursDryRuns(ctx, r.kind.GroupVersion())
	given, err := dryrun.Submit(ctx, r.client, raw.(*unstructured.Unstructured), trusted)
	if err == nil && !r.options.covers(given) {
		err = errors.New("it would not run, since the selector or the namespaces leave it out")
	}
	return given, err
}

// asRunWouldFind gives a new object the status that is written before its first run. Roles count on there being one.
func (r *Reconciler) asRunWouldFind(obj *unstructured.Unstructured) *unstructured.Unstructured {
	if current, _ := obj.Object["status"].(map[string]any); len(current) > 0 {
		return obj
	}
	begun, policy := map[string]any{}, r.options.Status
	if policy == nil {
		policy = status.Standard()
	}
	policy.Apply(begun, status.Report{Phase: status.Running, Generation: obj.GetGeneration(), Time: time.Now()})
	if len(begun) == 0 {
		return obj
	}
	// A policy may use any Go type, and an unstructured object takes only those of JSON.
	var plain map[string]any
	encoded, _ := json.Marshal(begun)
	if err := json.Unmarshal(encoded, &plain); err != nil {
		return obj
	}
	obj = obj.DeepCopy()
	obj.Object["status"] = plain
	return obj
}
