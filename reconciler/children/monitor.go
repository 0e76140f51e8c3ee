package children

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/cluster"

	"github.com/playloop-io/playloop/reconciler/gateway"
	"github.com/playloop-io/playloop/reconciler/internal/drift"
	"github.com/playloop-io/playloop/reconciler/internal/health"
	"github.com/playloop-io/playloop/reconciler/internal/inventory"
	"github.com/playloop-io/playloop/reconciler/internal/sealed"
	"github.com/playloop-io/playloop/runner"
)

const (
	inspectors = 4
	// checkTimeout bounds one round of inspections. A child that it has not reached is not healthy yet.
	checkTimeout = time.Minute
	// gatherChanges lets one inspection serve a burst of events.
	gatherChanges = 100 * time.Millisecond
)

// MonitorOptions configure a [Monitor].
type MonitorOptions struct {
	// Changed is called when [Monitor.Problem] has a new answer for an object. It must not block.
	Changed func(types.NamespacedName)
	// Health overrules the judgement of a child. It returns what is wrong with it, or "" if nothing is.
	// With judged false, it leaves that child to kstatus. It gets a private copy, and may be called concurrently.
	Health func(child *unstructured.Unstructured) (problem string, judged bool)
	// ByNamespace is as in [gateway.Tracking].
	ByNamespace bool
}

// Monitor judges the health of the children of one kind's objects. Once it has been
// started, as by the manager's Add, it also follows them between runs.
type Monitor struct {
	inspector *health.Inspector
	// tracker follows each child as a reference, since any change counts, whatever a run's tracker ignores.
	tracker *drift.Tracker
	changed func(types.NamespacedName)

	mu      sync.Mutex
	objects map[types.NamespacedName]*monitored
	queue   workqueue.TypedDelayingInterface[types.NamespacedName] // nil before Start
}

// monitored is what is known of the children of one generation of an object.
type monitored struct {
	health.Health
	uid        types.UID
	generation int64
	// checks counts the calls of Check, so that an inspection which one has overtaken is dropped.
	checks int
	// followed means that the last run has succeeded, and that its Check is over.
	followed bool
}

// NewMonitor returns a Monitor that reads children with the manager's credentials, and shares the gateway's watches.
func NewMonitor(c cluster.Cluster, gate *gateway.Gateway, opts MonitorOptions) (*Monitor, error) {
	objects, err := dynamic.NewForConfigAndClient(c.GetConfig(), c.GetHTTPClient())
	if err != nil {
		return nil, err
	}
	served, err := discovery.NewDiscoveryClientForConfigAndClient(c.GetConfig(), c.GetHTTPClient())
	if err != nil {
		return nil, err
	}
	m := &Monitor{
		inspector: &health.Inspector{
			Client:    objects,
			Discovery: served.RESTClient(),
			Mapper:    c.GetRESTMapper(),
			Overrule:  opts.Health,
		},
		changed: opts.Changed,
		objects: map[types.NamespacedName]*monitored{},
	}
	rules := drift.Rules{References: true, IgnoreChildren: true, ByNamespace: opts.ByNamespace}
	m.tracker = sealed.Open(gate).Track(rules, drift.Listener{Changed: m.childChanged})
	return m, nil
}

// Check follows a run. It inspects what the run has written, and says which of that is not healthy and why, or returns "".
// What only an earlier run of the same generation wrote counts too, until it has been healthy once.
func (m *Monitor) Check(ctx context.Context, used gateway.Inventory) (problem string) {
	run := sealed.Open(used)
	key := run.Owner.Key
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	written := m.renew(run, m.inspector.ChildrenOf(ctx, run))
	if run.Unfinished || len(written) == 0 {
		m.tracker.Forget(key)
		return ""
	}

	addresses := make([]inventory.Address, len(written))
	for i, child := range written {
		addresses[i] = child.Address
	}
	watched := m.tracker.Follow(ctx, run.Owner, addresses)
	m.with(key, func(o *monitored) {
		for i, child := range written {
			if watched[i] {
				o.Watched(child)
			}
		}
	})
	m.inspectDue(ctx, key, false)
	m.with(key, func(o *monitored) {
		o.Conclude()
		o.followed = true
		problem = o.Shown()
	})
	m.enqueue(key, 0) // to plan the polls
	return problem
}

// renew takes the children of another run, and returns all that count now.
func (m *Monitor) renew(run inventory.Inventory, written []health.Child) []health.Child {
	m.mu.Lock()
	defer m.mu.Unlock()
	key := run.Owner.Key
	o := m.objects[key]
	if o == nil || o.uid != run.Owner.UID || o.generation != run.Generation {
		o = &monitored{uid: run.Owner.UID, generation: run.Generation}
	}
	o.Renew(written, time.Now())
	o.checks++
	o.followed = false
	if len(o.Children()) == 0 || run.Cleanup {
		delete(m.objects, key)
		return nil
	}
	m.objects[key] = o
	return o.Children()
}

// Problem returns what [Monitor.Check] would say of an object now. It asks no server.
func (m *Monitor) Problem(key types.NamespacedName) (problem string) {
	m.with(key, func(o *monitored) {
		if o.followed {
			problem = o.Shown()
		}
	})
	return problem
}

// Forget drops all that m knows of an object.
func (m *Monitor) Forget(key types.NamespacedName) {
	m.tracker.Forget(key)
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.objects, key)
}

// Start follows the children until ctx ends.
func (m *Monitor) Start(ctx context.Context) error {
	queue := workqueue.NewTypedDelayingQueue[types.NamespacedName]()
	context.AfterFunc(ctx, queue.ShutDown)
	m.mu.Lock()
	m.queue = queue
	for key := range m.objects {
		queue.Add(key)
	}
	m.mu.Unlock()

	var workers sync.WaitGroup
	for range inspectors {
		workers.Go(func() {
			for {
				key, stopped := queue.Get()
				if stopped {
					return
				}
				m.follow(ctx, key)
				queue.Done(key)
			}
		})
	}
	workers.Wait()
	return nil
}

func (m *Monitor) follow(ctx context.Context, key types.NamespacedName) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	m.inspectDue(ctx, key, true)
	var (
		changed bool
		next    time.Time
	)
	m.with(key, func(o *monitored) {
		if o.followed {
			changed, next = o.Update(time.Now())
		}
	})
	if changed && m.changed != nil {
		m.changed(key)
	}
	if !next.IsZero() {
		m.enqueue(key, time.Until(next))
	}
}

// inspectDue inspects the children that are due, if it is the caller's turn: that of Check, or that of the workers.
func (m *Monitor) inspectDue(ctx context.Context, key types.NamespacedName, betweenRuns bool) {
	var (
		due    []health.Child
		asked  *monitored
		checks int
	)
	m.with(key, func(o *monitored) {
		if o.followed == betweenRuns {
			due, asked, checks = o.Due(time.Now()), o, o.checks
		}
	})
	for _, child := range due {
		found := m.inspector.Inspect(ctx, child)
		m.with(key, func(o *monitored) {
			if o == asked && o.checks == checks {
				o.Record(child, found, time.Now())
			}
		})
	}
}

func (m *Monitor) childChanged(change drift.Change) {
	name := change.Cause.Object
	if change.Cause.Reason != runner.Reference { // a slow watch has come up
		name = ""
	}
	m.with(change.Owner, func(o *monitored) { o.Changed(name, time.Now()) })
	m.enqueue(change.Owner, gatherChanges)
}

// with calls f under the lock, if an object has children that are judged.
func (m *Monitor) with(key types.NamespacedName, f func(*monitored)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if o := m.objects[key]; o != nil {
		f(o)
	}
}

func (m *Monitor) enqueue(key types.NamespacedName, after time.Duration) {
	m.mu.Lock()
	queue := m.queue
	m.mu.Unlock()
	if queue != nil {
		queue.AddAfter(key, after)
	}
}
