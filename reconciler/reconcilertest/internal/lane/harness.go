package lane

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v4"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/playloop-io/playloop/reconciler"
	"github.com/playloop-io/playloop/reconciler/finalizer"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/status"
)

type queue = workqueue.TypedRateLimitingInterface[reconcile.Request]

// Watch is one reconciler, with the options that its author gave it.
type Watch struct {
	Kind schema.GroupVersionKind
	reconciler.Options
	queue atomic.Pointer[queue]
}

// Watches reports a kind that has a reconciler.
func (l *Lane) Watches(kind schema.GroupKind) bool {
	return slices.ContainsFunc(l.watches, func(w *Watch) bool { return w.Kind.GroupKind() == kind })
}

// AllWatches returns the reconcilers that Setup has added.
func (l *Lane) AllWatches() []*Watch { return l.watches }

// WatchesOf returns the reconcilers that run an object.
func (l *Lane) WatchesOf(obj client.Object) []*Watch {
	namespace := obj.GetNamespace()
	isSeen := namespace == "" || l.Namespace == "" || l.Namespace == namespace
	if !isSeen || obj.GetAnnotations()[reconciler.PausedAnnotation] == "true" {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(l.watches), func(w *Watch) bool {
		everywhere := len(w.Namespaces) == 0 || slices.Contains(w.Namespaces, "")
		return w.Kind.GroupKind() != obj.GetObjectKind().GroupVersionKind().GroupKind() ||
			!everywhere && namespace != "" && !slices.Contains(w.Namespaces, namespace) ||
			w.Selector != nil && !w.Selector.Matches(labels.Set(obj.GetLabels()))
	})
}

// trigger asks for a run and leaves the object alone. An annotation might be copied to its children.
func (w *Watch) trigger(obj client.Object) {
	if q := w.queue.Load(); q != nil {
		(*q).Add(reconcile.Request{NamespacedName: client.ObjectKeyFromObject(obj)})
	}
}

// harness has the methods by which a reconciler lets its manager follow its runs.
type harness struct {
	manager.Manager
	lane *Lane
}

// Intercept wraps the runner and the cleanups, and takes the timing of runs away from the reconciler.
func (h harness) Intercept(
	kind schema.GroupVersionKind, run runner.Runner, opts reconciler.Options,
) (runner.Runner, reconciler.Options) {
	w := &Watch{Kind: kind, Options: opts}
	h.lane.watches = append(h.lane.watches, w)

	opts.Workers = 32 // a run that the lane holds back takes one
	opts.Drain = -1
	opts.Rollout = reconciler.Rollout{Revision: "verify"} // which holds nothing back
	opts.Backoff = func() backoff.BackOff { return backoff.NewConstantBackOff(time.Millisecond) }
	opts.Triggers.Interrupt = false
	opts.Triggers.Once = false // the lane says what runs
	opts.Triggers.Resync = func(client.Object) time.Duration { return 0 }
	opts.Triggers.Sources = append(
		slices.Clone(opts.Triggers.Sources),
		source.Func(func(_ context.Context, q queue) error {
			w.queue.Store(&q)
			return nil
		}),
	)
	opts.Finalizers = nil
	for _, f := range w.Finalizers {
		opts.Finalizers = append(opts.Finalizers, cleanup{f, h.lane.observe(runner.Func(f.Finalize))})
	}
	return h.lane.observe(run), opts
}

// BeforeRun waits until the lane admits the run.
func (h harness) BeforeRun(ctx context.Context, obj client.Object) func(status.Phase, error) {
	a := arrival{object: obj.DeepCopyObject().(client.Object), admit: make(chan *Run, 1)}
	run := &Run{skipped: true}
	select {
	case h.lane.arrivals <- a:
		select {
		case run = <-a.admit:
		case <-ctx.Done():
		}
	case <-ctx.Done():
	}
	h.lane.admitted.Store(obj.GetUID(), run)
	return func(phase status.Phase, err error) {
		if run.skipped {
			return
		}
		run.mu.Lock()
		run.phase, run.err = phase, err
		run.mu.Unlock()
		go func() { // the reconciler must not wait for the lane to look
			select {
			case h.lane.endings <- run:
			case <-h.lane.stopped:
			}
		}()
	}
}

type cleanup struct {
	finalizer.Finalizer
	observed runner.Runner
}

func (c cleanup) Finalize(ctx context.Context, req runner.Request) (runner.Result, error) {
	return c.observed.Run(ctx, req)
}
