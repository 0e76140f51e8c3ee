package reconciler

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/playloop-io/playloop/internal/live"
	"github.com/playloop-io/playloop/internal/phase"
	"github.com/playloop-io/playloop/reconciler/internal/children"
	"github.com/playloop-io/playloop/reconciler/internal/drift"
	"github.com/playloop-io/playloop/reconciler/internal/inventory"
	"github.com/playloop-io/playloop/reconciler/internal/schedule"
	"github.com/playloop-io/playloop/runner"
)

const (
	healthWorkers = 4
	// judgeTimeout bounds the inspections after a run. A child that they have not reached is not healthy yet.
	judgeTimeout = time.Minute
	// gatherChanges lets one inspection serve a burst of events.
	gatherChanges = 100 * time.Millisecond
)

// monitor has Ready follow the children between runs. Its queue and
// workers are its own, so that no run waits for it, nor it for a run.
type monitor struct {
	inspector *children.Inspector
	// tracker follows each child as a reference, since any change counts, whatever Triggers.Tracking ignores.
	tracker *drift.Tracker
	queue   workqueue.TypedDelayingInterface[types.NamespacedName]
}

// workload is what is remembered of the children of one generation. The memory's lock guards it.
type workload struct {
	children.Health
	generation int64
	// inView means that the last run has succeeded, with this message and reason, so that Ready is the children's to decide.
	inView bool
	said   runner.Result
	// stale means that the status lacks the latest verdict.
	stale bool
}

func (r *Reconciler) newMonitor(mgr manager.Manager) (*monitor, error) {
	config := mgr.GetConfig()
	objects, err := dynamic.NewForConfigAndClient(config, mgr.GetHTTPClient())
	if err != nil {
		return nil, err
	}
	kinds, err := discovery.NewDiscoveryClientForConfigAndClient(config, mgr.GetHTTPClient())
	if err != nil {
		return nil, err
	}
	rules := drift.Rules{References: true, IgnoreChildren: true, ByNamespace: r.options.Triggers.Tracking.ByNamespace}
	return &monitor{
		inspector: &children.Inspector{
			Client: objects, Discovery: kinds.RESTClient(), Mapper: mgr.GetRESTMapper(),
			IsBuiltIn: isBuiltIn, Overrule: r.options.Children.Health,
		},
		tracker: drift.Track(r.gateway, rules, drift.Listener{Changed: r.childChanged}),
		queue:   workqueue.NewTypedDelayingQueue[types.NamespacedName](),
	}, nil
}

// withWorkload calls f under the memory's lock, if an object has children that are judged.
func (r *Reconciler) withWorkload(key types.NamespacedName, f func(*workload)) {
	r.memory.ifKnown(key, func(rec *record) {
		if rec.workload != nil {
			f(rec.workload)
		}
	})
}

func (r *Reconciler) childChanged(change drift.Change) {
	name := change.Cause.Object
	if change.Cause.Reason != runner.Reference { // a slow watch has come up
		name = ""
	}
	r.withWorkload(change.Owner, func(w *workload) { w.Changed(name, time.Now()) })
	r.monitor.queue.AddAfter(change.Owner, gatherChanges)
}

// judgeChildren follows a run. If that has succeeded, [Reconciler.withHealth] then has their verdict.
func (r *Reconciler) judgeChildren(ctx context.Context, obj client.Object, run schedule.Run, end ending) {
	key, succeeded := client.ObjectKeyFromObject(obj), phase.Of(end.result, end.err) == phase.Succeeded
	ctx, cancel := context.WithTimeout(ctx, judgeTimeout)
	defer cancel()
	written := r.monitor.inspector.ChildrenOf(ctx, end.inventory)
	r.memory.of(obj, func(rec *record) {
		w := rec.workload
		if w == nil || w.generation != obj.GetGeneration() || run.Cause.Reason == runner.Requested {
			w = &workload{generation: obj.GetGeneration()}
		}
		w.Renew(written, time.Now())
		w.inView, w.stale = succeeded, false
		w.said = runner.Result{Message: end.result.Message, Reason: end.result.Reason, Warnings: end.result.Warnings}
		if written, rec.workload = w.Children(), w; len(written) == 0 || isDeleting(obj) {
			written, rec.workload = nil, nil
		}
	})
	if !succeeded || len(written) == 0 {
		r.monitor.tracker.Forget(key)
		return
	}

	addresses := make([]inventory.Address, len(written))
	for i, child := range written {
		addresses[i] = child.Address
	}
	watched := r.monitor.tracker.Follow(ctx, end.inventory.Owner, addresses)
	r.inspectDue(ctx, key, func(w *workload) {
		for i, child := range written {
			if watched[i] {
				w.Watched(child)
			}
		}
	})
	r.withWorkload(key, func(w *workload) { w.Conclude() })
	r.monitor.queue.Add(key) // to plan the polls
}

// inspectDue calls first, and then inspects the children that are due.
func (r *Reconciler) inspectDue(ctx context.Context, key types.NamespacedName, first func(*workload)) {
	var due []children.Child
	r.withWorkload(key, func(w *workload) {
		if first(w); w.inView {
			due = w.Due(time.Now())
		}
	})
	for _, child := range due {
		found := r.monitor.inspector.Inspect(ctx, child)
		r.withWorkload(key, func(w *workload) { w.Record(child, found, time.Now()) })
	}
}

// unhealthy tells of the children as they are now.
func (r *Reconciler) unhealthy(obj client.Object) (problem string) {
	r.withWorkload(client.ObjectKeyFromObject(obj), func(w *workload) {
		if w.inView {
			problem = w.Shown()
		}
	})
	return problem
}

// followHealth is one worker of the monitor.
func (r *Reconciler) followHealth(ctx context.Context) {
	for {
		key, stopped := r.monitor.queue.Get()
		if stopped {
			return
		}
		// The status is never written during a run.
		if release := r.claim(key, func() { r.monitor.queue.Add(key) }); release != nil {
			r.updateHealth(ctx, key)
			release()
		}
		r.monitor.queue.Done(key)
	}
}

func (r *Reconciler) updateHealth(ctx context.Context, key types.NamespacedName) {
	limited, cancel := context.WithTimeout(ctx, judgeTimeout)
	defer cancel()
	r.inspectDue(limited, key, func(*workload) {})
	var (
		next  time.Time
		write *workload
		obj   = r.newObject()
	)
	r.memory.ifKnown(key, func(rec *record) {
		if w := rec.workload; w != nil && w.inView && !rec.schedule.Paused() {
			var changed bool
			// A run's status that is still unwritten takes the verdict along.
			if changed, next = w.Update(time.Now()); (changed || w.stale) && rec.unwritten == nil {
				write = w
				obj.SetUID(rec.uid)
			}
		}
	})
	if write != nil {
		obj.SetNamespace(key.Namespace)
		obj.SetName(key.Name)
		err := r.writeHealth(ctx, obj, write.generation, write.said)
		r.withWorkload(key, func(w *workload) { w.stale = err != nil })
		if err != nil {
			log.FromContext(ctx).Error(err, "The health of the children could not be written", "object", key)
			next = time.Now().Add(5 * time.Second)
		}
	}
	if !next.IsZero() {
		r.monitor.queue.AddAfter(key, time.Until(next))
	}
}

func (r *Reconciler) writeHealth(ctx context.Context, obj client.Object, generation int64, said runner.Result) error {
	now, err := live.Get(ctx, r.client, obj)
	if err != nil || now.GetGeneration() != generation || isDeleting(now) || isPaused(now) || !r.options.covers(now) {
		return client.IgnoreNotFound(err) // what comes next has its own status
	}
	return r.status.EndWithHealth(ctx, now, said, nil, r.unhealthy(now))
}
