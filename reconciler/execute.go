package reconciler

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"runtime/debug"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/playloop-io/playloop/events"
	"github.com/playloop-io/playloop/internal/failure"
	"github.com/playloop-io/playloop/internal/phase"
	"github.com/playloop-io/playloop/internal/redact"
	"github.com/playloop-io/playloop/internal/text"
	"github.com/playloop-io/playloop/reconciler/gateway"
	"github.com/playloop-io/playloop/reconciler/internal/children"
	"github.com/playloop-io/playloop/reconciler/internal/drift"
	"github.com/playloop-io/playloop/reconciler/internal/inventory"
	"github.com/playloop-io/playloop/runner"
)

// ending is all that a run leaves. Its result and its error quote no Secret.
type ending struct {
	result    runner.Result
	err       error
	secrets   redact.Masker
	inventory inventory.Inventory
}

// execute calls the runner and prunes, or calls the cleanups, inside a gateway session.
func (r *Reconciler) execute(ctx context.Context, obj client.Object, req runner.Request) (end ending) {
	end.secrets = &redact.Secrets{}
	defer func() {
		end.result, end.err = masked(end.secrets, end.result), redact.Error(end.secrets, failure.Explain(end.err))
	}()
	if req.Object, end.err = r.privateCopy(obj); end.err != nil {
		end.err = reconcile.TerminalError(fmt.Errorf("the object does not fit the Go type %T: %w", r.prototype, end.err))
		return end
	}
	pass, recorder := r.beginPass(obj), &inventory.Recorder{}
	if pass != nil {
		recorder.Marker = pass
	}
	progress := r.followProgress(obj)

	var session *gateway.Session
	// Opening calls the author's Impersonate, and so is guarded too.
	openAndRun := func(ctx context.Context) (_ runner.Result, err error) {
		session, err = r.gateway.Open(inventory.WithRecorder(drift.WithTracker(ctx, r.tracker), recorder), req.Object)
		if err != nil {
			return runner.Result{}, err
		}
		end.secrets, req.Cluster, req.Observer = session, session, r.observer(obj, session, progress)
		req.Mask = session.Mask // middleware may wrap the Cluster
		return r.work(ctx, obj, req, pass)
	}
	if end.result, end.err = r.guarded(ctx, &end.secrets, openAndRun); session != nil {
		defer session.Close()
	}

	succeeded, doubt := phase.Of(end.result, end.err) == phase.Succeeded, progress.stop(end.result)
	recorder.Note(func(inv *inventory.Inventory) { inv.Unfinished = !succeeded })
	end.inventory = recorder.Inventory()
	if pass != nil && !isDeleting(obj) && ctx.Err() == nil && succeeded {
		end.err = r.prune(ctx, obj, pass, session, end.inventory, doubt, &end.result)
	}
	return end
}

// work calls the runner or, for an object that is being deleted, the cleanups.
func (r *Reconciler) work(
	ctx context.Context, obj client.Object, req runner.Request, pass *children.Pass,
) (runner.Result, error) {
	if !isDeleting(obj) {
		return r.runner.Run(ctx, req)
	}
	return r.cleanups(obj, pass).Finalize(ctx, r.client, req, func(res runner.Result) {
		if !req.Preview { // a failed write is tried again, and reported, if the object stays
			_ = r.status.End(ctx, obj, masked(redact.Func(req.Mask), res), nil)
		}
	})
}

// guarded calls the author's code under the timeout, and turns its panic into an error.
func (r *Reconciler) guarded(
	ctx context.Context, secrets *redact.Masker, call func(context.Context) (runner.Result, error),
) (res runner.Result, err error) {
	if r.options.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, r.options.Timeout, timeoutError(r.options.Timeout))
		defer cancel()
	}
	defer watchRunner(ctx)()
	defer func() {
		if value := recover(); value != nil {
			res, err = runner.Result{}, redact.Errorf("panic: %s", fmt.Sprint(value))
			log.FromContext(ctx).Error(redact.Error(*secrets, err), "The runner panicked", "stack", string(debug.Stack()))
		}
		if cause := context.Cause(ctx); err != nil && errors.Is(cause, context.DeadlineExceeded) && !errors.Is(err, cause) {
			err = redact.Errorf("%w: %w", cause, err)
		}
	}()
	return call(ctx)
}

// observer masks events for the author's handler, and shows warnings on the object.
func (r *Reconciler) observer(obj client.Object, secrets redact.Masker, progress *progress) events.Handler {
	return events.HandlerFunc(func(ctx context.Context, event events.Event) {
		event = redact.Event(secrets, event)
		progress.note(event)
		if warning, ok := event.(events.Warning); ok {
			r.recorder.Event(r.reference(obj), corev1.EventTypeWarning, "Warning", text.Cut(warning.Message, text.MaxMessage))
		}
		r.options.Observer.Handle(ctx, event)
	})
}

func masked(secrets redact.Masker, res runner.Result) runner.Result {
	res.Message, res.Outputs = secrets.Mask(res.Message), nil
	if secrets.Mask(res.Reason) != res.Reason { // stars are no valid reason
		res.Reason = ""
	}
	res.Conditions = slices.Clone(res.Conditions)
	for i := range res.Conditions {
		res.Conditions[i].Message = secrets.Mask(res.Conditions[i].Message)
	}
	// They may be of any Go type here. What has no JSON form is refused later.
	var conditions []map[string]any
	encoded, _ := json.Marshal(res.Status["conditions"])
	if json.Unmarshal(encoded, &conditions) == nil && conditions != nil {
		for _, condition := range conditions {
			if message, ok := condition["message"].(string); ok {
				condition["message"] = secrets.Mask(message)
			}
		}
		res.Status = maps.Clone(res.Status)
		res.Status["conditions"] = conditions
	}
	return res
}

type timeoutError time.Duration

func (e timeoutError) Masked(func(string) string) string { return e.Error() }

func (e timeoutError) Error() string { return fmt.Sprintf("timed out after %v", time.Duration(e)) }
func (timeoutError) Unwrap() error   { return context.DeadlineExceeded }
