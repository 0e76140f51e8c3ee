// Package execute takes one run through its gateway session. Real runs and previews go the same way.
package execute

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/playloop-io/playloop/events"
	"github.com/playloop-io/playloop/internal/failure"
	"github.com/playloop-io/playloop/internal/phase"
	"github.com/playloop-io/playloop/internal/redact"
	"github.com/playloop-io/playloop/reconciler/children"
	"github.com/playloop-io/playloop/reconciler/finalizer"
	"github.com/playloop-io/playloop/reconciler/gateway"
	"github.com/playloop-io/playloop/reconciler/internal/changes"
	"github.com/playloop-io/playloop/reconciler/internal/inventory"
	"github.com/playloop-io/playloop/reconciler/internal/sealed"
	"github.com/playloop-io/playloop/reconciler/internal/watchdog"
	"github.com/playloop-io/playloop/runner"
)

// Executor has what all the runs of one reconciler share. It keeps no state.
type Executor struct {
	Runner     runner.Runner
	Finalizers finalizer.Chain
	// Client is the operator's, to take finalizers off with.
	Client  client.Client
	Gateway *gateway.Gateway
	Tracker *gateway.Tracker
	// Pruner is nil if pruning is off.
	Pruner *children.Pruner
	// Timeout is zero for none.
	Timeout time.Duration
}

// Job is one run.
type Job struct {
	// Request has the object and the observer, which gets masked events. With Preview, the session is a dry run.
	Request runner.Request
	// Stored is the object as raw data, in which no Go type has dropped a field.
	Stored client.Object
	// Watchdog may be nil.
	Watchdog *watchdog.Watchdog
	// CleanedUp is called just before the last finalizer is taken off. It may be nil.
	CleanedUp func(runner.Result)
}

// Ending is all that a run leaves. Its result and its error quote no Secret.
type Ending struct {
	Result    runner.Result
	Err       error
	Secrets   redact.Masker
	Inventory gateway.Inventory
	Pruning   children.Outcome
	Changes   []changes.Change // with what pruning has deleted
	// Diffs and NotPreviewed are for a preview.
	Diffs        []gateway.Diff
	NotPreviewed []runner.Omission
}

// Failed is the ending of a run that could not begin.
func Failed(err error) Ending { return Ending{Err: err, Secrets: redact.Func(redact.None)} }

// execution is a job in progress.
type execution struct {
	*Executor
	Job
	session *gateway.Session // nil until it is open
	pruning children.Outcome
}

// Run calls the runner and prunes, or calls the cleanups.
func (e *Executor) Run(ctx context.Context, job Job) Ending {
	x := &execution{Executor: e, Job: job}
	res, err := x.guarded(ctx, x.openAndWork)
	if x.session == nil {
		return Failed(failure.Explain(err))
	}
	defer x.session.Close()

	unfinished := phase.Of(res, err) != phase.Succeeded
	sealed.Open(x.session).Note(func(inv *inventory.Inventory) { inv.Unfinished = unfinished })
	end := Ending{
		Result:    masked(x.session, res),
		Err:       redact.Error(x.session, failure.Explain(err)),
		Secrets:   x.session,
		Inventory: x.session.Inventory(),
	}
	if e.Pruner != nil && !x.isCleanup() {
		x.pruning = e.Pruner.Prune(ctx, x.session, res, err)
	}
	sealed.Open(x.session).Note(func(inv *inventory.Inventory) { end.Changes = changes.In(inv, e.kindOf) })
	end.Pruning = x.pruning
	end.NotPreviewed = x.session.NotPreviewed(res.NotPreviewed...)
	end.Diffs = x.session.Diffs()
	return end
}

func (e *Executor) kindOf(at inventory.Address) string {
	kind, _ := e.Client.RESTMapper().KindFor(at.GroupVersionResource()) // without it, the resource will do
	return cmp.Or(kind.Kind, at.Resource.Resource)
}

// RetryPruning goes on with the pruning of the last run, in a session of its own.
func (e *Executor) RetryPruning(ctx context.Context, job Job) (children.Outcome, error) {
	x := &execution{Executor: e, Job: job}
	_, err := x.guarded(ctx, func(ctx context.Context) (runner.Result, error) { return runner.Result{}, x.open(ctx) })
	if err != nil {
		return children.Outcome{}, err
	}
	defer x.session.Close()
	return e.Pruner.Retry(ctx, x.session), nil
}

func (x *execution) isCleanup() bool { return x.Stored.GetDeletionTimestamp() != nil }

// open calls the author's Impersonate, and so is guarded too.
func (x *execution) open(ctx context.Context) (err error) {
	opts := gateway.SessionOptions{Tracker: x.Tracker, DryRun: x.Request.Preview}
	if x.Pruner != nil {
		req := x.Request
		req.Object = x.Stored
		opts.Marker = x.Pruner.For(req)
	}
	x.session, err = x.Gateway.OpenWith(ctx, x.Request.Object, opts)
	return err
}

func (x *execution) openAndWork(ctx context.Context) (runner.Result, error) {
	if err := x.open(ctx); err != nil {
		return runner.Result{}, err
	}
	req := x.Request
	req.Cluster = x.session
	req.Mask = x.session.Mask // middleware may wrap the Cluster
	req.Observer = events.HandlerFunc(func(ctx context.Context, event events.Event) {
		x.Request.Observer.Handle(ctx, redact.Event(x.session, event))
	})
	if !x.isCleanup() {
		return x.Runner.Run(ctx, req)
	}

	chain := x.Finalizers
	if x.Pruner != nil {
		report := func(outcome children.Outcome) { x.pruning = outcome }
		chain = append(slices.Clip(chain), x.Pruner.Finalizer(x.session, report))
	}
	return chain.Finalize(ctx, x.Client, req, func(res runner.Result) {
		if x.CleanedUp != nil {
			x.CleanedUp(masked(x.session, res))
		}
	})
}

// guarded calls the author's code under the timeout, and turns its panic into an error.
func (x *execution) guarded(
	ctx context.Context, call func(context.Context) (runner.Result, error),
) (res runner.Result, err error) {
	if x.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, x.Timeout, timeoutError(x.Timeout))
		defer cancel()
	}
	defer x.Watchdog.AwaitRunner(ctx)()
	defer func() {
		if value := recover(); value != nil {
			res, err = runner.Result{}, redact.Errorf("panic: %s", fmt.Sprint(value))
			logged := err
			if x.session != nil {
				logged = redact.Error(x.session, err)
			}
			log.FromContext(ctx).Error(logged, "The runner panicked", "stack", string(debug.Stack()))
		}
		if cause := context.Cause(ctx); err != nil && errors.Is(cause, context.DeadlineExceeded) && !errors.Is(err, cause) {
			err = redact.Errorf("%w: %w", cause, err)
		}
	}()
	return call(ctx)
}

type timeoutError time.Duration

func (e timeoutError) Masked(func(string) string) string { return e.Error() }

func (e timeoutError) Error() string { return fmt.Sprintf("timed out after %v", time.Duration(e)) }
func (timeoutError) Unwrap() error   { return context.DeadlineExceeded }
