package reconciler

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/playloop-io/playloop/internal/live"
	"github.com/playloop-io/playloop/internal/phase"
	"github.com/playloop-io/playloop/reconciler/internal/execute"
	"github.com/playloop-io/playloop/reconciler/internal/health"
	"github.com/playloop-io/playloop/reconciler/internal/sealed"
	"github.com/playloop-io/playloop/runner"
)

// verdictWriters are workers of their own, so that no verdict waits for a run of another object.
const verdictWriters = 4

// retryVerdict is the wait after a verdict could not be written.
const retryVerdict = 5 * time.Second

// success is what a run has said, for the status that is written when the health of its children changes.
type success struct {
	generation int64
	result     runner.Result
}

// warnOfBlindness has a run's outcome say which children the operator may not watch.
func (r *Reconciler) warnOfBlindness(end *execute.Ending) {
	if rules := r.tracker.MissingRules(sealed.Open(end.Inventory)); len(rules) > 0 {
		warning := "children that the operator may not watch are not repaired: add the RBAC rule " + strings.Join(rules, ", ")
		end.Result.Warnings = append(slices.Clip(end.Result.Warnings), warning)
	}
}

// checkChildren follows a run. If that has succeeded, [Reconciler.unhealthy] then has their verdict.
func (r *Reconciler) checkChildren(ctx context.Context, obj client.Object, end *execute.Ending) {
	if r.monitor == nil {
		r.warnOfBlindness(end)
		return
	}
	problem, err := r.monitor.Check(ctx, obj, end.Inventory)
	r.tellIfUnstored(ctx, obj, err)
	r.warnOfBlindness(end) // the monitor may have tried further watches
	var succeeded *success
	if phase.Of(end.Result, end.Err) == phase.Succeeded {
		said := runner.Result{Message: end.Result.Message, Reason: end.Result.Reason, Warnings: end.Result.Warnings}
		succeeded = &success{obj.GetGeneration(), said}
		r.tellOfHealth(obj, problem)
	}
	r.memory.of(obj, func(rec *record) { rec.succeeded = succeeded })
}

// keepChildren stores what an interrupted run has made, since the next may not name it again.
func (r *Reconciler) keepChildren(ctx context.Context, obj client.Object, end execute.Ending) {
	if r.monitor == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), live.Timeout)
	defer cancel()
	r.memory.of(obj, func(rec *record) { rec.succeeded = nil })
	_, err := r.monitor.Check(ctx, obj, end.Inventory)
	r.tellIfUnstored(ctx, obj, err)
}

func (r *Reconciler) tellIfUnstored(ctx context.Context, obj client.Object, err error) {
	if err == nil {
		return
	}
	log.FromContext(ctx).Error(err, "A restart would forget which children count for Ready")
	r.warn(obj, "HealthNotStored", err)
	if !apierrors.IsForbidden(err) && !apierrors.IsInvalid(err) && r.writesVerdicts() {
		r.verdicts.AddAfter(client.ObjectKeyFromObject(obj), retryVerdict)
	}
}

// tellOfHealth has an Event say each change of the verdict, since a schema may drop the message of a condition.
func (r *Reconciler) tellOfHealth(obj client.Object, problem string) {
	if !r.options.Children.Wait || isDeleting(obj) {
		return
	}
	var told *string
	r.memory.of(obj, func(rec *record) { told, rec.toldOfHealth = rec.toldOfHealth, &problem })
	switch {
	case told != nil && *told == problem:
	case told == nil && r.shownVerdict(obj).agreesWith(problem): // it was told before the restart, or is no news
	case problem == "":
		r.inform(obj, "ChildrenReady", "All children are healthy")
	default:
		r.eventsOf(obj).Warn("ChildNotReady", problem)
	}
}

// judgeWithoutRun has the children that are stored on an object judged, if its last run has succeeded.
func (r *Reconciler) judgeWithoutRun(obj client.Object) {
	if _, stored := obj.GetAnnotations()[health.Annotation]; stored && r.writesVerdicts() {
		r.verdicts.Add(client.ObjectKeyFromObject(obj))
	}
}

func (r *Reconciler) writesVerdicts() bool { return r.options.Children.Wait && r.verdicts != nil }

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
			r.verdicts.AddAfter(key, retryVerdict)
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

	var (
		last      *success
		unwritten bool
	)
	obj := r.newObject()
	obj.SetNamespace(key.Namespace)
	obj.SetName(key.Name)
	r.memory.ifKnown(key, func(rec *record) {
		last, unwritten = rec.succeeded, rec.unwritten != nil
		obj.SetUID(rec.uid)
	})
	if unwritten { // that goes first
		r.verdicts.AddAfter(key, retryVerdict)
		return nil
	}
	now, err := live.Get(ctx, r.client, obj)
	if err != nil || isDeleting(now) || !r.options.covers(now) {
		return client.IgnoreNotFound(err)
	}
	if r.options.Triggers.Once {
		if wait := r.keepVerdict(ctx, now); wait > 0 {
			r.verdicts.AddAfter(key, wait)
		}
		return nil
	}
	shown := r.shownVerdict(now)
	isRecalled := last == nil
	if isRecalled {
		record, stored := health.RecordOn(now)
		if !stored || !shown.exists {
			return nil
		}
		last = &success{generation: cmp.Or(shown.generation, record.Generation)}
	}
	if now.GetGeneration() != last.generation && !isPaused(now) {
		return nil // the run that comes next has its own status
	}

	problem, err := r.monitor.Resume(ctx, now)
	if ctx.Err() != nil { // no child could be read
		return nil
	}
	r.tellIfUnstored(ctx, now, err)
	r.tellOfHealth(now, problem)
	if isRecalled && shown.agreesWith(problem) { // which keeps the words of the run
		return nil
	}
	now.SetGeneration(last.generation) // an edit of a paused object has not run
	return r.status.EndWithHealth(ctx, now, last.result, nil, problem)
}
