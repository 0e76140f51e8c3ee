// Package reconciler puts a [runner.Runner] behind a controller-runtime controller.
//
// [Register] is all that most operators need. It gives ownership, drift
// repair, retries, finalizers, conditions, Kubernetes Events, metrics and logs.
package reconciler

import (
	"context"
	"errors"
	"net/http"

	"k8s.io/apimachinery/pkg/runtime/schema"
	eventrecord "k8s.io/client-go/tools/record"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/playloop-io/playloop/reconciler/gateway"
	"github.com/playloop-io/playloop/reconciler/internal/children"
	"github.com/playloop-io/playloop/reconciler/internal/drift"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/status"
)

// Reconciler runs one runner for the objects of one kind. Its controller must
// watch [Reconciler.Source], which tells it why an object was enqueued: a call
// for which it knows no cause runs nothing.
type Reconciler struct {
	options   Options
	runner    runner.Runner
	kind      schema.GroupVersionKind
	resource  schema.GroupResource
	prototype client.Object

	httpClient *http.Client
	cache      cache.Cache
	client     client.Client    // its reads are live
	pruner     *children.Pruner // nil unless Children.Prune
	monitor    *monitor         // nil unless Children.Wait
	status     *status.Writer
	gateway    *gateway.Gateway
	tracker    *drift.Tracker
	recorder   eventrecord.EventRecorder
	metrics    runMetrics
	memory     memory
	queue      queue
	harness    harness
	// lifetime ends once the manager waits for no run any more.
	lifetime context.Context
}

// Reconcile runs the object if a run is due, and otherwise says when one is.
func (r *Reconciler) Reconcile(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	release := r.claim(req.NamespacedName, func() { r.queue.add(req.NamespacedName, 0) })
	if release == nil {
		return reconcile.Result{}, nil
	}
	defer release()
	ctx, stopWatching := r.watch(ctx, req.NamespacedName)
	defer stopWatching()

	obj, err := r.load(ctx, req.NamespacedName)
	switch {
	case errors.Is(err, errNotOurs):
		r.forget(req.NamespacedName)
		return reconcile.Result{}, nil
	case errors.Is(err, errNothingDue):
		return r.idle(ctx, obj), nil
	case err != nil:
		return retrySoon(), err
	case isPaused(obj):
		r.pause(ctx, obj)
		return r.idle(ctx, obj), nil
	}

	if err := r.setFinalizers(ctx, obj); err != nil {
		return retrySoon(), r.cannotStart(ctx, obj, err)
	}
	if isStopping(ctx) || isPaused(obj) || !r.options.covers(obj) { // that may have read a newer version
		return reconcile.Result{}, nil
	}
	run, due := r.start(obj)
	if !due {
		return r.idle(ctx, obj), nil
	}
	if err := r.run(ctx, obj, run); err != nil {
		// Return the error so that it is counted, and come back at once: the schedule keeps the real wait.
		r.queue.add(req.NamespacedName, 0)
		return retrySoon(), err
	}
	return r.idle(ctx, obj), nil
}
