// Package runner defines the work that a controller does for an object.
//
// A [Runner] is an Ansible role (package ansible), an executable (package
// command), a Go function ([Func], [Typed]) or a [Sequence] of those.
// Middleware is a func(Runner) Runner, such as the one from [Limit].
package runner

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/playloop-io/playloop/events"
	"github.com/playloop-io/playloop/internal/previews"
)

// Runner brings the world in line with one object.
//
// Run must be idempotent, and must return soon after ctx ends. An error is
// retried, unless it is a [reconcile.TerminalError]. A Runner serves several
// objects at the same time.
type Runner interface {
	Run(context.Context, Request) (Result, error)
}

// Request is the input of a run. Only Object is required.
type Request struct {
	// ID names the run in logs and events.
	ID string
	// Object is a private copy. The reconciler sets its apiVersion and kind.
	Object client.Object
	// Finalizer is the finalizer being run, and empty for an ordinary run.
	Finalizer string
	// Attempt is 1 for the first try of a generation, and one more after each failure.
	Attempt int
	// Cause says why the run happens.
	Cause Cause
	// Preview means that nothing may change. Cluster sees to that for what goes through
	// it, so write to it as always. Leave alone whatever you reach in another way,
	// and name that in [Result.NotPreviewed].
	// The runners of this module refuse a preview whose Cluster is a session that is no dry run.
	Preview bool
	// Vars come from Go code or from an earlier step. Like the object, they
	// are data and never templates.
	Vars map[string]any
	// Observer receives the run's events, in order, and never after Run returns.
	Observer events.Handler
	// Cluster is the run's access to the API server. Without one, a
	// subprocess uses the credentials that it inherits.
	Cluster Cluster
	// Mask hides the values of the Secrets that the run has seen, for text that a runner logs. It may be nil.
	Mask func(string) string
	// Stopping is closed when the operator begins to stop. The run may go on until its context ends.
	Stopping <-chan struct{}

	// limits are those under which the run already has a place.
	limits []semaphore
}

// Cluster is a run's access to the API server. From a reconciler or a gateway,
// its reads are live, what it creates is owned by the object, and it ends with the run.
type Cluster interface {
	// Client returns a client with the manager's scheme.
	Client() (client.Client, error)
	// Config returns a configuration for any other client, exec included.
	Config() (*rest.Config, error)
}

// Func is a function that is a [Runner].
type Func func(context.Context, Request) (Result, error)

// Run calls f.
func (f Func) Run(ctx context.Context, req Request) (Result, error) {
	if err := previews.Check(req.Preview, req.Cluster); err != nil {
		return Result{}, err
	}
	return f(ctx, req)
}

// Typed returns a Runner that hands f the request's object as a T.
// Any other object is a terminal error.
func Typed[T client.Object](f func(context.Context, T, Request) (Result, error)) Runner {
	return Func(func(ctx context.Context, req Request) (Result, error) {
		obj, ok := req.Object.(T)
		if !ok {
			return Result{}, reconcile.TerminalError(
				fmt.Errorf("the runner takes a %T and was given a %T: register it with a %[1]T", obj, req.Object),
			)
		}
		return f(ctx, obj, req)
	})
}

// Validate reports a wrong set-up, such as a missing role, before any run.
// It calls r's method Validate() error, if r has one. Middleware should pass
// that call on to what it wraps.
func Validate(r Runner) error {
	if f, isFunc := r.(Func); r == nil || isFunc && f == nil {
		return errors.New("the runner is nil: pass a role, a command or a runner.Func")
	}
	if r, ok := r.(interface{ Validate() error }); ok {
		return r.Validate()
	}
	return nil
}

// Requeue turns the outcome of a run into what a hand-written Reconcile
// returns. Pending with no RequeueAfter comes back in five seconds.
func Requeue(res Result, err error) (reconcile.Result, error) {
	if err != nil {
		return reconcile.Result{}, err
	}
	if res.Pending && res.RequeueAfter <= 0 {
		return reconcile.Result{RequeueAfter: 5 * time.Second}, nil
	}
	return reconcile.Result{RequeueAfter: res.RequeueAfter}, nil
}
