package reconciler

import (
	"context"
	"encoding/json"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/playloop-io/playloop/internal/live"
	"github.com/playloop-io/playloop/reconciler/children"
	"github.com/playloop-io/playloop/reconciler/internal/announce"
	"github.com/playloop-io/playloop/reconciler/internal/execute"
	"github.com/playloop-io/playloop/reconciler/internal/fingerprint"
	"github.com/playloop-io/playloop/reconciler/internal/schedule"
	"github.com/playloop-io/playloop/reconciler/internal/sealed"
	"github.com/playloop-io/playloop/runner"
)

// tellOfChildren shows on the object what a run has pruned, kept, or could not share.
func (r *Reconciler) tellOfChildren(ctx context.Context, obj client.Object, end execute.Ending) {
	announce.Each(log.FromContext(ctx), r.eventsOf(obj).Warn, "NotShared", sealed.Open(end.Inventory).Unshared)
	r.tellOfPruning(ctx, obj, end.Pruning)
}

func (r *Reconciler) tellOfPruning(ctx context.Context, obj client.Object, outcome children.Outcome) {
	r.metrics.Pruned(len(outcome.Pruned))
	var deleted []string
	for _, child := range outcome.Pruned {
		deleted = append(deleted, "Deleted "+child)
	}
	logger, about := log.FromContext(ctx), r.eventsOf(obj)
	announce.Each(logger, about.Inform, "Pruned", deleted)
	announce.Each(logger, about.Inform, "NotPruned", outcome.Kept)
	announce.Each(logger, about.Warn, "PruneFailed", outcome.Failed)
}

// planPruning notes what pruning needs next: one more run, or another try without one.
func (r *Reconciler) planPruning(obj client.Object, outcome children.Outcome) {
	now := time.Now()
	r.memory.of(obj, func(rec *record) {
		switch {
		case outcome.RunNow:
			rec.schedule.Confirm(now)
		case outcome.RunAfter > 0:
			rec.schedule.Confirm(now.Add(outcome.RunAfter))
		}
		if outcome.RetryAfter > 0 {
			rec.retryPruning = now.Add(outcome.RetryAfter)
		}
	})
}

// saysTheSame reports a confirming run that ends just as the one before did, whose status has
// only just been stored. That is the rule, and it spares each new object a read of its status.
func (r *Reconciler) saysTheSame(obj client.Object, granted schedule.Run, end execute.Ending) bool {
	if r.pruner == nil {
		return false
	}
	confirms := granted.Cause.Reason == runner.Confirmation
	var before, now fingerprint.Sum
	if end.Err == nil && (confirms || end.Pruning.RunNow) && !sealed.Open(end.Inventory).WroteOwner() {
		encoded, err := json.Marshal(end.Result)
		if err == nil {
			now = fingerprint.Of(string(encoded), r.unhealthy(obj))
		}
	}
	r.memory.of(obj, func(rec *record) {
		before, rec.confirming = rec.confirming, 0
		if end.Pruning.RunNow {
			rec.confirming = now
		}
	})
	return confirms && now != 0 && now == before
}

// retryPruningIfDue deletes what was still in use after the last run, or could not be deleted then.
func (r *Reconciler) retryPruningIfDue(ctx context.Context, obj client.Object) {
	var due bool
	r.memory.of(obj, func(rec *record) {
		due = !rec.retryPruning.IsZero() && !time.Now().Before(rec.retryPruning)
		if due {
			rec.retryPruning = time.Time{}
		}
	})
	if !due || isPaused(obj) || isDeleting(obj) { // a run ends the pause, and prunes
		return
	}
	outcome, err := r.retryPruning(ctx, obj)
	if client.IgnoreNotFound(err) != nil {
		log.FromContext(ctx).Error(err, "Pruning could not go on")
		outcome.RetryAfter = time.Minute
	}
	r.tellOfPruning(ctx, obj, outcome)
	r.planPruning(obj, outcome)
}

func (r *Reconciler) retryPruning(ctx context.Context, cached client.Object) (children.Outcome, error) {
	obj, err := live.Get(ctx, r.client, cached)
	if err != nil || isPaused(obj) {
		return children.Outcome{}, err
	}
	job, err := r.jobFor(obj, runner.Request{})
	if err != nil {
		return children.Outcome{}, err
	}
	return r.executor.RetryPruning(ctx, job)
}
