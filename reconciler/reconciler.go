// Package reconciler puts a [runner.Runner] behind a controller-runtime controller.
//
// [Register] is all that most operators need. It gives ownership, drift
// repair, retries, finalizers, conditions, Kubernetes Events, metrics and logs.
package reconciler

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/playloop-io/playloop/reconciler/children"
	"github.com/playloop-io/playloop/reconciler/internal/announce"
	"github.com/playloop-io/playloop/reconciler/internal/drift"
	"github.com/playloop-io/playloop/reconciler/internal/execute"
	"github.com/playloop-io/playloop/reconciler/internal/inventory"
	"github.com/playloop-io/playloop/reconciler/internal/metrics"
	"github.com/playloop-io/playloop/reconciler/internal/rollout"
	"github.com/playloop-io/playloop/reconciler/internal/turns"
	"github.com/playloop-io/playloop/reconciler/internal/watchdog"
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

	log       logr.Logger
	cache     cache.Cache
	client    client.Client // its reads are live
	discovery rest.Interface
	harness   harness
	siblings  *siblings

	executor  *execute.Executor
	tracker   *drift.Tracker
	pruner    *children.Pruner  // nil unless Children.Prune
	monitor   *children.Monitor // nil unless Children.Wait, or there is a gate
	gate      *rollout.Gate     // nil unless Rollout.MaxUnready
	status    *status.Writer
	ownStatus *status.Writer // writes what a runner has asked for, and no conditions of its own
	announcer *announce.Announcer
	metrics   metrics.Runs

	// showsRuns means that the objects have conditions. With refusesRevision, their schema takes no Revision among them.
	showsRuns       bool
	refusesRevision atomic.Bool

	memory memory
	queue  queue
	// verdicts has the objects whose children's health is to be written. It is made when the source starts.
	verdicts workqueue.TypedDelayingInterface[types.NamespacedName]
}

// runnerPatience is how long a runner may go on after its context has ended.
var runnerPatience = 2 * time.Minute

// Reconcile runs the object if a run is due, and otherwise says when one is.
func (r *Reconciler) Reconcile(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	key := req.NamespacedName
	unlock := r.tryLock(key, func() { r.queue.add(key, 0) })
	if unlock == nil {
		return reconcile.Result{}, nil
	}
	defer unlock()
	dog := watchdog.Start(log.FromContext(ctx), inventory.Name(r.kind.Kind, key.Namespace, key.Name), runnerPatience)
	defer dog.Stop()

	obj, err := r.load(ctx, key)
	switch {
	case errors.Is(err, errNotOurs):
		r.forget(key)
		return reconcile.Result{}, nil
	case errors.Is(err, errNothingDue):
		return r.idle(ctx, obj), nil
	case err != nil:
		return retrySoon(), err
	case isPaused(obj):
		return r.pause(ctx, obj)
	}

	if err := r.setFinalizers(ctx, obj); err != nil {
		return retrySoon(), r.cannotStart(ctx, obj, err)
	}
	admitted, err := r.admit(ctx, obj)
	if err != nil {
		return retrySoon(), r.cannotStart(ctx, obj, err)
	}
	if !admitted {
		return r.idle(ctx, obj), nil
	}
	if err := r.beginOnce(ctx, obj); err != nil {
		return retrySoon(), r.cannotStart(ctx, obj, err)
	}
	again, err := r.runIfDue(ctx, obj, dog)
	if again && !r.options.Triggers.Once {
		// The run that confirms pruning follows in the same turn, so that an edit which waits for Ready cannot overtake it.
		_, err = r.runIfDue(ctx, obj, dog)
	}
	if err != nil {
		r.followRollout(ctx, obj)
		// Return the error so that it is counted, and come back at once: the schedule keeps the real wait.
		r.queue.add(key, 0)
		return retrySoon(), err
	}
	return r.idle(ctx, obj), nil
}

// tryLock returns nil if another controller of the manager is at work on the object, and then calls later once it is not.
func (r *Reconciler) tryLock(key types.NamespacedName, later func()) (unlock func()) {
	return r.siblings.locks.TryLock(turns.Object{Kind: r.kind.GroupKind(), Key: key}, later)
}
