package watches

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/playloop-io/playloop/events"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/runner/ansible"
)

const (
	periodAnnotation    = "ansible.sdk.operatorframework.io/reconcile-period"
	verbosityAnnotation = "ansible.sdk.operatorframework.io/verbosity"
	artifactsAnnotation = "ansible.sdk.operatorframework.io/max-runner-artifacts"
	maxVerbosity        = 7
)

// annotated is a play that heeds ansible-operator's annotations on the object.
type annotated struct {
	play      *ansible.Play
	options   ansible.Options
	artifacts int
}

func (a annotated) Validate() error { return a.play.With(a.options).Validate() }

func (a annotated) Revision() string { return a.play.With(a.options).Revision() }

func (a annotated) Run(ctx context.Context, req runner.Request) (runner.Result, error) {
	if _, _, err := periodOf(req.Object); err != nil && req.Finalizer == "" {
		return runner.Result{}, err
	}
	opts := a.options
	opts.Verbosity = min(number(ctx, req, verbosityAnnotation, opts.Verbosity), maxVerbosity)
	keep := min(number(ctx, req, artifactsAnnotation, a.artifacts), a.artifacts) // an object must not fill the disk
	if keep == 0 {
		return a.play.With(opts).Run(ctx, req)
	}
	logged := opts.Transcript
	opts.Transcript = true
	return withArtifacts(ctx, req, a.play.With(opts), keep, logged)
}

func periodOf(obj client.Object) (period time.Duration, set bool, err error) {
	value, set := obj.GetAnnotations()[periodAnnotation]
	period, err = time.ParseDuration(value)
	if set && err != nil {
		return 0, true, fmt.Errorf(
			"the annotation %s cannot be %.80q: write a duration such as 30s or 5m, or 0s for never",
			periodAnnotation,
			value,
		)
	}
	return period, set, nil
}

func number(ctx context.Context, req runner.Request, annotation string, fallback int) int {
	value, set := req.Object.GetAnnotations()[annotation]
	if n, err := strconv.Atoi(value); err == nil && n >= 0 {
		return n
	}
	if set {
		warn(ctx, req, fmt.Sprintf("the annotation %s has no effect: write a whole number, not %.80q", annotation, value))
	}
	return fallback
}

func warn(ctx context.Context, req runner.Request, message string) {
	events.Multi(req.Observer).
		Handle(ctx, events.Warning{Header: events.Header{Run: req.ID, Time: time.Now()}, Message: message})
}
