package diff

import (
	"context"
	"fmt"
	"io"
	"os"
	"sync"

	"golang.org/x/term"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/playloop-io/playloop/events"
	"github.com/playloop-io/playloop/reconciler"
	"github.com/playloop-io/playloop/reconciler/gateway"
	"github.com/playloop-io/playloop/reconciler/watches"
	"github.com/playloop-io/playloop/runner"
)

// previewAll returns a plan for each target, in their order.
func (d *differ) previewAll(ctx context.Context, targets []target) ([]reconciler.Plan, error) {
	gate, err := gateway.New(d.mgr, gateway.Options{NoOwners: !d.InjectOwner})
	if err != nil {
		return nil, err
	}
	defer gate.Close()
	shown := &progress{out: os.Stderr, total: len(targets)}
	shown.isLive = len(targets) > 1 && term.IsTerminal(int(os.Stderr.Fd()))
	defer shown.clear()

	// Only the kinds that have an object need their CRD.
	reconcilers := map[schema.GroupVersionKind]func() (*reconciler.Reconciler, error){}
	for _, w := range d.watches {
		w.Options.Gateway, w.Options.Children.Wait, w.Options.Observer = gate, false, shown
		reconcilers[w.Kind] = sync.OnceValues(func() (*reconciler.Reconciler, error) { return d.reconcilerFor(w) })
	}

	plans, places := make([]reconciler.Plan, len(targets)), make(chan struct{}, d.workers())
	var running sync.WaitGroup
	shown.advance(0)
	for i, t := range targets {
		places <- struct{}{}
		running.Go(func() {
			plans[i] = preview(ctx, t, reconcilers[t.GroupVersionKind()])
			shown.advance(1)
			<-places
		})
	}
	running.Wait()
	return plans, nil
}

func (d *differ) workers() int {
	if d.MaxRuns > 0 {
		return min(d.Workers, d.MaxRuns)
	}
	return d.Workers
}

func (d *differ) reconcilerFor(w watches.Watch) (*reconciler.Reconciler, error) {
	if w.Finalizer != "" {
		w.Options.Finalizers = append(w.Options.Finalizers, cleanup{w.Finalizer, w.Cleanup})
	}
	return reconciler.New(d.mgr, w.Object, w.Runner, w.Options)
}

func preview(ctx context.Context, t target, reconcilerOf func() (*reconciler.Reconciler, error)) reconciler.Plan {
	failed := func(err error) reconciler.Plan {
		name := corev1.ObjectReference{Namespace: t.GetNamespace(), Name: t.GetName()}
		name.SetGroupVersionKind(t.GroupVersionKind())
		return reconciler.Plan{Object: name, Err: err}
	}
	if t.err != nil {
		return failed(t.err)
	}
	if ctx.Err() != nil {
		return failed(context.Cause(ctx))
	}
	r, err := reconcilerOf()
	if err != nil {
		return failed(err)
	}
	return r.Plan(ctx, t.Unstructured)
}

// progress prints warnings. While it is live, it keeps a count in the last line of the terminal.
type progress struct {
	out    io.Writer
	isLive bool

	mu          sync.Mutex
	done, total int
}

const eraseLine = "\r\x1b[K"

func (p *progress) advance(objects int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.done += objects
	if p.isLive {
		fmt.Fprintf(p.out, "%sPreviewed %d of %d objects", eraseLine, p.done, p.total)
	}
}

func (p *progress) clear() {
	if p.isLive {
		fmt.Fprint(p.out, eraseLine)
	}
}

func (p *progress) Handle(_ context.Context, event events.Event) {
	if warning, ok := event.(events.Warning); ok {
		defer p.advance(0)
		p.mu.Lock()
		defer p.mu.Unlock()
		p.clear()
		fmt.Fprintln(p.out, "Warning:", warning.Message)
	}
}

// cleanup is a finalizer under whatever name the watches file gives it.
type cleanup struct {
	name string
	play runner.Runner
}

func (c cleanup) Name() string { return c.name }

func (c cleanup) Finalize(ctx context.Context, req runner.Request) (runner.Result, error) {
	return c.play.Run(ctx, req)
}
