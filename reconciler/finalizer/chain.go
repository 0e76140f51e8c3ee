package finalizer

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/playloop-io/playloop/internal/failure"
	"github.com/playloop-io/playloop/internal/live"
	"github.com/playloop-io/playloop/internal/redact"
	"github.com/playloop-io/playloop/runner"
)

// Chain is a list of finalizers, in the order in which they run. It leaves all other finalizers of an object alone.
type Chain []Finalizer

// Validate reports a bad or repeated name, and a cleanup that is set up wrongly.
func (c Chain) Validate() error {
	for i, f := range c {
		if f == nil {
			return fmt.Errorf("finalizer %d is nil: make one with finalizer.New", i+1)
		}
		if problems := validation.IsQualifiedName(f.Name()); problems != nil {
			return fmt.Errorf(
				`finalizer %q: use a name such as "example.com/cleanup": %s`,
				f.Name(),
				strings.Join(problems, "; "),
			)
		}
		if slices.ContainsFunc(c[:i], func(earlier Finalizer) bool { return earlier.Name() == f.Name() }) {
			return fmt.Errorf("finalizer %q is listed twice: give each a name of its own", f.Name())
		}
		if checked, ok := f.(interface{ Validate() error }); ok {
			if err := checked.Validate(); err != nil {
				return fmt.Errorf("finalizer %q: %w", f.Name(), err)
			}
		}
	}
	return nil
}

// Add puts the missing finalizers on obj, and refreshes obj if it wrote. Call
// it before any work. It adds nothing once obj is being deleted, which obj
// may show only afterwards.
func (c Chain) Add(ctx context.Context, cl client.Client, obj client.Object) error {
	if obj.GetDeletionTimestamp() != nil || len(c.on(obj)) == len(c) {
		return nil
	}
	err := live.EditInPlace(ctx, cl, obj, func(raw *unstructured.Unstructured) {
		for _, f := range c {
			if raw.GetDeletionTimestamp() == nil {
				controllerutil.AddFinalizer(raw, f.Name())
			}
		}
	})
	if err != nil {
		return failure.Explain(fmt.Errorf("adding finalizers: %w", err))
	}
	return nil
}

// Finalize runs the cleanups of the finalizers on req.Object, which is being
// deleted, and removes each one that succeeds. It stops at an error or at
// Pending. Results accumulate as in [runner.Sequence]. No error is terminal,
// since the object could then never go.
//
// The object may vanish with the last finalizer. Just before that, Finalize
// calls last, if not nil, for the final write of the status. A preview removes no finalizer.
func (c Chain) Finalize(
	ctx context.Context, cl client.Client, req runner.Request, last func(runner.Result),
) (runner.Result, error) {
	obj := req.Object
	if obj.GetDeletionTimestamp() == nil {
		return runner.Result{}, fmt.Errorf(
			"%s is not being deleted: call Finalize only once it has a deletionTimestamp",
			obj.GetName(),
		)
	}
	due := c.on(obj)
	if len(due) == 0 {
		return runner.Result{}, nil
	}
	remove := func(f Finalizer) error {
		if req.Preview {
			return nil
		}
		err := live.EditInPlace(
			ctx, cl, obj, func(raw *unstructured.Unstructured) { controllerutil.RemoveFinalizer(raw, f.Name()) },
		)
		if client.IgnoreNotFound(err) != nil {
			return failure.Explain(fmt.Errorf("removing the finalizer %s after its cleanup: %w", f.Name(), err))
		}
		return nil
	}
	steps := make([]runner.Runner, len(due))
	for i, f := range due {
		steps[i] = runner.Func(func(ctx context.Context, req runner.Request) (runner.Result, error) {
			req.Finalizer = f.Name()
			res, err := f.Finalize(ctx, req)
			if err != nil {
				return res, redact.Errorf("%w (in the cleanup for %s)", failure.Retryable(err), redact.Own(f.Name()))
			}
			if res.Pending || i == len(due)-1 {
				return res, nil
			}
			return res, remove(f)
		})
	}
	res, err := runner.Sequence(steps...).Run(ctx, req)
	if err != nil || res.Pending {
		return res, err
	}
	if last != nil && !req.Preview {
		last(res)
	}
	return res, remove(due[len(due)-1])
}

// on returns the finalizers that obj carries.
func (c Chain) on(obj client.Object) Chain {
	return slices.DeleteFunc(
		slices.Clone(c),
		func(f Finalizer) bool { return !controllerutil.ContainsFinalizer(obj, f.Name()) },
	)
}
