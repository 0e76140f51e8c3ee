package reconciler

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/playloop-io/playloop/internal/live"
	"github.com/playloop-io/playloop/internal/phase"
	"github.com/playloop-io/playloop/reconciler/internal/execute"
	"github.com/playloop-io/playloop/reconciler/internal/schedule"
	"github.com/playloop-io/playloop/runner"
)

// verdictWriters are workers of their own, so that no verdict waits for a run of another object.
const verdictWriters = 4

// success is what a run has said, for the status that is written when the health of its children changes.
type success struct {
	generation int64
	result     runner.Result
}

// checkChildren follows a run. If that has succeeded, [Reconciler.unhealthy] then has their verdict.
func (r *Reconciler) checkChildren(ctx context.Context, obj client.Object, granted schedule.Run, end execute.Ending) {
	if r.monitor == nil {
		return
	}
	if granted.Cause.Reason == runner.Requested { // what only earlier runs wrote no longer counts
		r.monitor.Forget(client.ObjectKeyFromObject(obj))
	}
	var succeeded *success
	if phase.Of(end.Result, end.Err) == phase.Succeeded {
		said := runner.Result{Message: end.Result.Message, Reason: end.Result.Reason, Warnings: end.Result.Warnings}
		succeeded = &success{obj.GetGeneration(), said}
	}
	r.memory.of(obj, func(rec *record) { rec.succeeded = succeeded })
	r.monitor.Check(ctx, end.Inventory)
}

// unhealthy tells of the children as they are now.
func (r *Reconciler) unhealthy(obj client.Object) string {
	if !r.options.Children.Wait {
		return ""
	}
	return r.monitor.Problem(client.ObjectKeyFromObject(obj))
}

// healthChanged takes what the monitor reports between runs.
func (r *Reconciler) healthChanged(key types.NamespacedName) {
	if r.options.Children.Wait {
		r.verdicts.Add(key)
	}
	if r.gate != nil {
		r.queue.add(key, 0)
	}
}

// followHealth has Ready follow the children between runs, for as long as the manager runs.
func (r *Reconciler) followHealth() {
	ctx := log.IntoContext(r.siblings.lifetime, r.log)
	r.verdicts = workqueue.NewTypedDelayingQueue[types.NamespacedName]()
	context.AfterFunc(ctx, r.verdicts.ShutDown)
	go func() { _ = r.monitor.Start(ctx) }() // it ends with ctx, and has no other error
	for range verdictWriters {
		go r.writeVerdicts(ctx)
	}
}

func (r *Reconciler) writeVerdicts(ctx context.Context) {
	for {
		key, stopped := r.verdicts.Get()
		if stopped {
			return
		}
		if err := r.writeVerdict(ctx, key); err != nil {
			r.log.Error(err, "The health of the children could not be written", "object", key)
			r.verdicts.AddAfter(key, 5*time.Second)
		}
		r.verdicts.Done(key)
	}
}

func (r *Reconciler) writeVerdict(ctx context.Context, key types.NamespacedName) error {
	unlock := r.tryLock(key, func() { r.verdicts.Add(key) }) // the status is never written during a run
	if unlock == nil {
		return nil
	}
	defer unlock()

	var last *success
	obj := r.newObject()
	obj.SetNamespace(key.Namespace)
	obj.SetName(key.Name)
	r.memory.ifKnown(key, func(rec *record) {
		// A run's status that is still unwritten takes the verdict along.
		if !rec.schedule.Paused() && rec.unwritten == nil {
			last = rec.succeeded
			obj.SetUID(rec.uid)
		}
	})
	if last == nil {
		return nil
	}
	now, err := live.Get(ctx, r.client, obj)
	if err != nil || now.GetGeneration() != last.generation || isDeleting(now) || isPaused(now) || !r.options.covers(now) {
		return client.IgnoreNotFound(err) // what comes next has its own status
	}
	return r.status.EndWithHealth(ctx, now, last.result, nil, r.unhealthy(now))
}
