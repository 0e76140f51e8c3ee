package reconciler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/playloop-io/playloop/events"
	"github.com/playloop-io/playloop/internal/text"
	"github.com/playloop-io/playloop/reconciler/finalizer"
	"github.com/playloop-io/playloop/reconciler/internal/children"
	"github.com/playloop-io/playloop/reconciler/internal/inventory"
	"github.com/playloop-io/playloop/reconciler/internal/preview"
	"github.com/playloop-io/playloop/reconciler/internal/schedule"
	"github.com/playloop-io/playloop/runner"
)

// pruning is what is remembered of the pruning for one object. Only the holder of its claim uses it.
type pruning struct {
	history children.History
	retries schedule.Steps
}

func (r *Reconciler) pruningOf(obj client.Object) (p *pruning) {
	r.memory.of(obj, func(rec *record) {
		rec.pruning = cmp.Or(rec.pruning, &pruning{})
		p = rec.pruning
	})
	return p
}

// beginPass returns nil if pruning is off.
func (r *Reconciler) beginPass(obj client.Object) *children.Pass {
	if r.pruner == nil {
		return nil
	}
	return r.pruner.Begin(obj.(*unstructured.Unstructured), &r.pruningOf(obj).history)
}

// prune follows a run that has succeeded. What it cannot do fails no run, but may ask for another.
func (r *Reconciler) prune(
	ctx context.Context, obj client.Object, pass *children.Pass, session runner.Cluster,
	run inventory.Inventory, doubt string, res *runner.Result,
) error {
	asRun, err := session.Client()
	if err != nil {
		return err
	}
	outcome, state := pass.Prune(ctx, asRun, run, doubt), r.pruningOf(obj)
	r.tell(ctx, obj, outcome)
	if !outcome.Retry {
		state.retries = schedule.Steps{}
	} else if wait, _ := state.retries.Next(DefaultBackoff); res.RequeueAfter <= 0 || wait < res.RequeueAfter {
		res.RequeueAfter = wait
	}
	return nil
}

// rollCallPatience ends the wait for an object whose first run hangs, or never begins.
var rollCallPatience = 5 * time.Minute

// answerRollCall is for an object whose run has ended, or that will have none.
func (r *Reconciler) answerRollCall(key types.NamespacedName) {
	if r.pruner != nil {
		r.pruner.RollCall.Answer(key)
	}
}

// answerRollCallIfIdle is for an object that is paused, or for which nothing is due after a start.
func (r *Reconciler) answerRollCallIfIdle(obj client.Object) {
	if key := client.ObjectKeyFromObject(obj); r.pruner != nil && r.pruner.RollCall.Misses(key) && !r.hasWork(obj) {
		r.answerRollCall(key)
	}
}

func (r *Reconciler) resumePruning(key types.NamespacedName) {
	r.observe(key, schedule.Event{Cause: runner.Cause{Reason: runner.Startup}})
	r.queue.add(key, 0)
}

// pruners has the process's reconcilers that prune. Those of one kind in one manager share the finalizer.
var pruners sync.Map // of *Reconciler

// prunersOf returns those that prune for obj, r's among them.
func (r *Reconciler) prunersOf(obj client.Object) (all []*children.Pruner) {
	for each := range pruners.Range {
		other := each.(*Reconciler)
		if other.httpClient == r.httpClient && other.kind.GroupKind() == r.kind.GroupKind() && other.options.covers(obj) {
			all = append(all, other.pruner)
		}
	}
	return all
}

// answersForFinalizer reports our own finalizer on obj, unless that is another reconciler's to remove.
func (r *Reconciler) answersForFinalizer(obj client.Object) bool {
	return controllerutil.ContainsFinalizer(obj, children.Finalizer) && (r.pruner != nil || r.prunersOf(obj) == nil)
}

// cleanups returns the author's finalizers, and then our own.
func (r *Reconciler) cleanups(obj client.Object, pass *children.Pass) finalizer.Chain {
	if !r.answersForFinalizer(obj) {
		return r.options.Finalizers
	}
	farChildren := runner.Func(func(ctx context.Context, req runner.Request) (runner.Result, error) {
		asRun, err := req.Cluster.Client()
		if err != nil || r.childrenStay(obj) {
			return runner.Result{}, err
		}
		all := r.prunersOf(obj)
		if preview.From(ctx) != nil {
			for i, each := range all {
				all[i] = each.ForPreview(r.client)
			}
		}
		outcome := pass.CleanUp(ctx, asRun, all)
		outcome.Refused = nil // the failure of the cleanup says it
		r.tell(ctx, obj, outcome)
		if outcome.Postponed {
			const why = "Its children stay until the other objects have run since the operator started, and shown what they use"
			return runner.Result{Pending: true, Message: why}, outcome.Err
		}
		return runner.Result{}, outcome.Err
	})
	return append(slices.Clip(r.options.Finalizers), finalizer.New(children.Finalizer, farChildren))
}

func (r *Reconciler) tell(ctx context.Context, obj client.Object, outcome children.Outcome) {
	if preview.From(ctx) != nil {
		r.tellPreview(ctx, outcome)
		return
	}
	r.metrics.pruned.Add(float64(len(outcome.Pruned)))
	for _, each := range []struct {
		kind, reason, lead string
		messages           []string
	}{
		{corev1.EventTypeNormal, "Pruned", "Deleted ", outcome.Pruned},
		{corev1.EventTypeNormal, "NotPruned", "", outcome.Kept},
		{corev1.EventTypeWarning, "PruneFailed", "", outcome.Refused},
	} {
		for _, message := range each.messages {
			log.FromContext(ctx).Info(each.reason, "message", each.lead+message)
		}
		// An object gets only some Events in a row, and its failures must not be among those that are dropped.
		const few = 5
		messages := each.messages
		if len(messages) > few {
			messages = append(messages[:few-1:few-1], fmt.Sprintf("%d more, which the log names", len(messages)-few+1))
		}
		for _, message := range messages {
			r.recorder.Event(r.reference(obj), each.kind, each.reason, text.Cut(each.lead+message, text.MaxMessage))
		}
	}
}

// showsFailure reports an event about a task that failed, whatever became of the run.
func showsFailure(event events.Event) bool {
	switch event := event.(type) {
	case events.TaskFinished:
		return slices.Contains(
			[]events.Outcome{events.Failed, events.Ignored, events.Rescued, events.Unreachable},
			event.Outcome,
		)
	case events.Summary:
		for _, n := range event.Hosts {
			if n.Failed+n.Ignored+n.Rescued+n.Unreachable > 0 {
				return true
			}
		}
	}
	return false
}

var errPruneWithoutOwners = errors.New("pruning deletes only what an object owns, and the gateway gives no owners: " +
	"switch off pruning, or NoOwners (--inject-owner-ref=false)")
