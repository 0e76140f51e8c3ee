package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/playloop-io/playloop/events"
	"github.com/playloop-io/playloop/reconciler/children"
	"github.com/playloop-io/playloop/reconciler/finalizer"
	"github.com/playloop-io/playloop/reconciler/gateway"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/runner/ansible"
	"github.com/playloop-io/playloop/status"
)

type bannerReconciler struct {
	client     client.Client
	publish    runner.Runner
	finalizers finalizer.Chain
	status     *status.Writer
	observer   events.Handler

	gateway *gateway.Gateway
	pruner  *children.Pruner
	monitor *children.Monitor
}

// setup returns a reconciler that the manager runs. The gateway is the caller's to close.
func setup(
	mgr ctrl.Manager, gate *gateway.Gateway, project *ansible.Project, observer events.Handler,
) (*bannerReconciler, error) {
	r := &bannerReconciler{
		client:     mgr.GetClient(),
		publish:    project.Role("publish"),
		finalizers: finalizer.Chain{finalizer.New("notes.example.com/unpublish", project.Role("unpublish"))},
		status:     status.NewWriter(mgr.GetClient(), publishedPolicy{}),
		observer:   observer,
		gateway:    gate,
	}
	var queue bannerQueue
	var prunerErr, monitorErr error
	r.pruner, prunerErr = children.NewPruner(mgr, "banner")
	r.monitor, monitorErr = children.NewMonitor(mgr, gate, children.MonitorOptions{Changed: queue.add})
	if err := errors.Join(prunerErr, monitorErr, runner.Validate(r.publish), r.finalizers.Validate()); err != nil {
		return nil, err
	}
	if err := mgr.Add(r.monitor); err != nil {
		return nil, err
	}
	return r, ctrl.NewControllerManagedBy(mgr).
		For(newBanner(), builder.WithPredicates(r.follow(), predicate.GenerationChangedPredicate{})).
		WatchesRawSource(source.Func(queue.start)).
		Complete(r)
}

// follow tells the pruner and the monitor what the watch shows, and filters nothing.
func (r *bannerReconciler) follow() predicate.Predicate {
	follow := predicate.NewPredicateFuncs(func(banner client.Object) bool {
		r.pruner.Observe(banner)
		return true
	})
	follow.DeleteFunc = func(e event.DeleteEvent) bool {
		r.pruner.Forget(e.Object.GetUID())
		r.monitor.Forget(client.ObjectKeyFromObject(e.Object))
		return true
	}
	return follow
}

func (r *bannerReconciler) Reconcile(ctx context.Context, name ctrl.Request) (ctrl.Result, error) {
	banner := newBanner()
	if err := r.client.Get(ctx, name.NamespacedName, banner); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	if err := errors.Join(r.pruner.Prepare(ctx, banner), r.finalizers.Add(ctx, r.client, banner)); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	if err := r.status.Begin(ctx, banner); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}

	// The session makes the banner the owner of what the role creates, and the marker lets that be pruned later.
	req := runner.Request{Object: banner, Observer: r.observer}
	session, err := r.gateway.OpenWith(ctx, banner, gateway.SessionOptions{Marker: r.pruner.For(req)})
	if err != nil {
		return ctrl.Result{}, err
	}
	defer session.Close()
	req.Cluster = session

	if banner.GetDeletionTimestamp() != nil {
		farChildren := r.pruner.Finalizer(session, func(outcome children.Outcome) { logPruning(ctx, outcome) })
		res, err := slices.Concat(r.finalizers, finalizer.Chain{farChildren}).Finalize(ctx, r.client, req, nil)
		return runner.Requeue(res, errors.Join(err, r.status.End(ctx, banner, res, err)))
	}

	res, err := r.publish.Run(ctx, req)
	outcome := r.pruner.Prune(ctx, session, res, err)
	logPruning(ctx, outcome)
	unhealthy, unstored := r.monitor.Check(ctx, banner, session.Inventory())
	written := r.status.EndWithHealth(ctx, banner, res, err, unhealthy)
	return runner.Requeue(outcome.Requeue(res), errors.Join(err, unstored, written))
}

// preview returns what a reconcile of an edited copy of a banner would change, and writes nothing.
func (r *bannerReconciler) preview(ctx context.Context, banner client.Object) ([]gateway.Diff, error) {
	req := runner.Request{Object: banner, Preview: true}
	session, err := r.gateway.OpenWith(ctx, banner, gateway.SessionOptions{Marker: r.pruner.For(req), DryRun: true})
	if err != nil {
		return nil, err
	}
	defer session.Close()
	req.Cluster = session
	res, err := r.publish.Run(ctx, req)
	outcome := r.pruner.Prune(ctx, session, res, err)
	for _, omission := range session.NotPreviewed(res.NotPreviewed...) {
		err = errors.Join(err, fmt.Errorf("not previewed: %s", omission))
	}
	return session.Diffs(), errors.Join(err, outcome.Err)
}

func logPruning(ctx context.Context, outcome children.Outcome) {
	if len(outcome.Pruned)+len(outcome.Kept)+len(outcome.Failed) > 0 {
		ctrl.LoggerFrom(ctx).Info("Pruning", "deleted", outcome.Pruned, "kept", outcome.Kept, "failed", outcome.Failed)
	}
}

// logChanges logs only the tasks that changed something.
func logChanges(ctx context.Context, event events.Event) {
	if task, ok := event.(events.TaskFinished); ok && task.Outcome == events.Changed {
		ctrl.LoggerFrom(ctx).Info("Changed", "task", task.Task.Name)
	}
}

func newBanner() *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{"apiVersion": "notes.example.com/v1", "kind": "Banner"}}
}
