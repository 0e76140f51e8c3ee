package children

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/cluster"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/playloop-io/playloop/internal/failure"
	"github.com/playloop-io/playloop/internal/live"
	"github.com/playloop-io/playloop/reconciler/finalizer"
	"github.com/playloop-io/playloop/reconciler/gateway"
	"github.com/playloop-io/playloop/reconciler/internal/inventory"
	"github.com/playloop-io/playloop/reconciler/internal/sealed"
	"github.com/playloop-io/playloop/runner"
)

// PruneAnnotation says of a child, when set to "true", that it may be pruned although it
// holds data, was asked for by one run only, or goes together with most of the others.
const PruneAnnotation = "playloop.io/prune"

// Pruner deletes the children that the runs of an object no longer ask for. It serves one controller, which for each run:
//
//  1. calls [Pruner.Prepare];
//  2. opens the session with the marker from [Pruner.For];
//  3. calls [Pruner.Prune] after the runner, or ends its finalizers with [Pruner.Finalizer];
//  4. stores the run's status, and runs again if the [Outcome] asks for that.
//
// The calls for one object must not overlap, except for Observe and Forget.
type Pruner struct {
	controller string
	// client, reader and discovery are the operator's. Children are listed and deleted as the run.
	client    client.Client
	reader    client.Reader
	discovery rest.Interface
	now       func() time.Time

	usual  atomic.Pointer[places] // of the object that was pruned last, near that object
	survey survey

	mu      sync.Mutex
	objects map[types.UID]*memory
}

// NewPruner returns the Pruner of a controller. The name goes into the mark on each child, so
// that two controllers of one object leave each other's children alone. Keep it the same.
func NewPruner(c cluster.Cluster, controller string) (*Pruner, error) {
	served, err := discovery.NewDiscoveryClientForConfigAndClient(c.GetConfig(), c.GetHTTPClient())
	if err != nil {
		return nil, err
	}
	return &Pruner{
		controller: controller,
		client:     live.Client(c.GetClient(), c.GetAPIReader()),
		reader:     c.GetAPIReader(),
		discovery:  served.RESTClient(),
		now:        time.Now,
		objects:    map[types.UID]*memory{},
	}, nil
}

// Outcome is what pruning has done after a run, and what it needs next.
type Outcome struct {
	// Pruned names the children that were deleted.
	Pruned []string
	// Kept says which children were left out and stay, why, and what to do. Failed says what could not be
	// listed, marked or deleted. Both have only what was not said before, so each is worth an Event.
	Kept, Failed []string
	// Err has all such failures, whether new or not.
	Err error

	// RunNow asks for one more run, as soon as this one's status is stored. One run is too little evidence.
	RunNow bool
	// RunAfter asks for that run after some time, unless it is zero.
	RunAfter time.Duration
	// RetryAfter asks for [Pruner.Retry], or a run, after some time, unless it is zero.
	RetryAfter time.Duration
}

// Requeue returns res with a RequeueAfter that is soon enough for all that the outcome asks for.
func (o Outcome) Requeue(res runner.Result) runner.Result {
	waits := []time.Duration{o.RunAfter, o.RetryAfter}
	if o.RunNow {
		waits = append(waits, time.Millisecond)
	}
	for _, wait := range waits {
		if wait > 0 && (res.RequeueAfter <= 0 || wait < res.RequeueAfter) {
			res.RequeueAfter = wait
		}
	}
	return res
}

// Observe is for each version of an object that the controller's watch shows, as from a predicate. It does not block.
// A deletion with --cascade=orphan shows only for a moment, and without this call it may be missed.
func (p *Pruner) Observe(obj client.Object) { p.memoryOf(obj).deletion.watch(obj) }

// Forget drops all that p knows of an object that is gone, or is no longer ours.
func (p *Pruner) Forget(uid types.UID) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.objects, uid)
}

func (p *Pruner) memoryOf(obj client.Object) *memory {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.objects[obj.GetUID()] == nil {
		p.objects[obj.GetUID()] = newMemory(obj)
	}
	return p.objects[obj.GetUID()]
}

// IsPrepared is false if [Pruner.Prepare] has to write to obj even though no run is due.
func (p *Pruner) IsPrepared(obj client.Object) bool {
	m := p.memoryOf(obj)
	return !m.deletion.hasSpentFinalizer(obj) && !m.isLostFrom(obj)
}

// Prepare comes before a run writes its status. It gives obj back what a kubectl replace has taken off, lets go of an
// object that is deleted with --cascade=orphan, and refreshes obj if it wrote.
//
// Name the finalizers that you are about to add: one write may then serve both you and the first run.
func (p *Pruner) Prepare(ctx context.Context, obj client.Object, finalizers ...string) error {
	m := p.memoryOf(obj)
	m.deletion.note(obj)
	switch {
	case m.deletion.hasSpentFinalizer(obj):
		// Without the finalizer nothing is deleted, even by an operator that has restarted and has forgotten why.
		drop := func(raw *unstructured.Unstructured) { controllerutil.RemoveFinalizer(raw, inventory.Finalizer) }
		if err := live.EditInPlace(ctx, p.client, obj, drop); err != nil {
			return failure.Explain(fmt.Errorf("removing the finalizer %s: %w", inventory.Finalizer, err))
		}
	case m.isLostFrom(obj):
		if err := live.EditInPlace(ctx, p.client, obj, m.restoreTo); err != nil {
			return failure.Explain(fmt.Errorf("restoring the annotation %s: %w", inventory.PlacesAnnotation, err))
		}
	case len(finalizers) > 0:
		p.guessPlaces(ctx, obj, m, finalizers)
	}
	return nil
}

// guessPlaces adds finalizers to a new object. The same write names the places
// that its siblings' children are in, so that as a rule its first run needs no other.
func (p *Pruner) guessPlaces(ctx context.Context, obj client.Object, m *memory, finalizers []string) {
	usual := p.usual.Load()
	if usual == nil || len(*usual) == 0 || len(placesOn(obj)) > 0 {
		return
	}
	// This only saves a write. If it fails, so will the caller's own, and says why.
	_ = live.EditInPlace(ctx, p.client, obj, func(raw *unstructured.Unstructured) {
		if len(placesOn(raw)) > 0 || raw.GetDeletionTimestamp() != nil {
			m.complete, m.guessed = false, nil
			return
		}
		for _, name := range finalizers {
			controllerutil.AddFinalizer(raw, name)
		}
		setPlaces(raw, *usual)
		m.complete = m.complete || len(m.children) == 0
		m.guessed = *usual
	})
}

// For returns the marker for the session of a run. Of the request it needs the object and, if you know it, the cause.
func (p *Pruner) For(req runner.Request) gateway.Marker {
	m := newMemory(req.Object)
	if !req.Preview {
		m = p.memoryOf(req.Object)
	}
	return sealed.Seal[inventory.Marker](p.newPass(req, m))
}

// Prune follows every run, with what the runner has returned, while the session is still open. After a
// success it deletes what the rules in docs/children.md let go. What it cannot do is no failure of the run.
// In a dry run, it does at once what this run and the next would do.
func (p *Pruner) Prune(ctx context.Context, session *gateway.Session, res runner.Result, err error) Outcome {
	s, wrong := sweepOf(session)
	if wrong != nil {
		return Outcome{Err: wrong, Failed: []string{wrong.Error()}}
	}
	ctx, cancel := context.WithTimeout(ctx, sweepTimeout)
	defer cancel()
	if err != nil || res.Pending || ctx.Err() != nil || s.run.Cleanup {
		return s.afterFailure(ctx)
	}
	return s.afterSuccess(ctx, res)
}

// Retry goes on where [Pruner.Prune] had to wait or has failed, with no run. It needs a new session
// for that alone. It does nothing once the object has been edited or has had another run.
func (p *Pruner) Retry(ctx context.Context, session *gateway.Session) Outcome {
	s, wrong := sweepOf(session)
	if wrong != nil {
		return Outcome{Err: wrong, Failed: []string{wrong.Error()}}
	}
	ctx, cancel := context.WithTimeout(ctx, sweepTimeout)
	defer cancel()
	return s.again(ctx, sealed.Open(session))
}

// Finalizer returns the cleanup for the children that the garbage collector does not know of: those in other namespaces,
// and cluster-scoped ones. Put it last in the chain that you finalize with, and in none that you add: the Pruner
// adds it while it is needed. The outcome goes to report.
func (p *Pruner) Finalizer(session *gateway.Session, report func(Outcome)) finalizer.Finalizer {
	cleanUp := func(ctx context.Context, _ runner.Request) (runner.Result, error) {
		s, err := sweepOf(session)
		if err != nil {
			return runner.Result{}, err
		}
		ctx, cancel := context.WithTimeout(ctx, sweepTimeout)
		defer cancel()
		outcome := s.cleanUp(ctx)
		outcome.Failed = nil // the failure of the cleanup says it
		report(outcome)
		return runner.Result{}, outcome.Err
	}
	return finalizer.New(inventory.Finalizer, runner.Func(cleanUp))
}

func sweepOf(session *gateway.Session) (*sweep, error) {
	recorder := sealed.Open(session)
	marker, ok := recorder.Marker.(*pass)
	if !ok {
		return nil, errors.New("the session has marked no children: open it with SessionOptions.Marker from Pruner.For")
	}
	asRun, err := recorder.Aside()
	if err != nil {
		return nil, err
	}
	run := evidence{run: recorder.Inventory(), mask: session.Mask}
	return &sweep{pass: marker, asRun: asRun, recorder: recorder, evidence: run}, nil
}
