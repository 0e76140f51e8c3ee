// Package finalizer adds finalizers to an object, runs their cleanups in
// order, and removes each one only after its cleanup has succeeded.
package finalizer

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/playloop-io/playloop/runner"
)

// Finalizer is a named cleanup. Like a runner, it may have a method Validate() error.
type Finalizer interface {
	// Name is the entry in metadata.finalizers.
	Name() string
	// Finalize must be idempotent, and must cope with an object for which no run ever succeeded.
	Finalize(context.Context, runner.Request) (runner.Result, error)
}

// New returns a Finalizer whose cleanup is r. The name has a domain, as in "example.com/cleanup".
func New(name string, r runner.Runner) Finalizer { return named{name, r} }

type named struct {
	name    string
	cleanup runner.Runner
}

func (n named) Name() string { return n.name }

func (n named) Finalize(ctx context.Context, req runner.Request) (runner.Result, error) {
	return n.cleanup.Run(ctx, req)
}

func (n named) Validate() error {
	var err error
	if !strings.ContainsAny(n.name, "./") {
		err = fmt.Errorf("the name has no domain: use one such as %q", "example.com/"+n.name)
	}
	return errors.Join(err, runner.Validate(n.cleanup))
}
