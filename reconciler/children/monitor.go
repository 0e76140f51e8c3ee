package children

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/cluster"

	"github.com/playloop-io/playloop/internal/live"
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
	// Changed is called when [Monitor.Problem] has a new answer for an object, or there is news to store on it.
	// Have [Monitor.Resume] or a run follow. It must not block.
	Changed func(types.NamespacedName)
	// Health overrules the judgement of a child. It returns what is wrong with it, or "" if nothing is.
	// With judged false, it leaves that child to the usual rules. It gets a private copy, and may be called concurrently.
	Health func(child *unstructured.Unstructured) (problem string, judged bool)
	// ByNamespace is as in [gateway.Tracking].
	ByNamespace bool
}

// Monitor judges the health of the children of one kind's objects. Once it has been
// started, as by the manager's Add, it also follows them between runs.
//
// It stores which children count in an annotation of the object, and so needs the right to patch that.
// Make the calls for one object one at a time.
type Monitor struct {
	client    client.Client
	started   time.Time
	inspector *health.Inspector
	// tracker follows each child as a reference, since any change counts, whatever a run's tracker ignores.
	tracker *drift.Tracker
	changed func(types.NamespacedName)

	mu      sync.Mutex
	objects map[types.NamespacedName]*monitored
	queue   workqueue.TypedDelayingInterface[types.NamespacedName] // nil before Start
}

// monitored is what is known of the children of one object.
type monitored struct {
	health.Health
	owner inventory.Owner
	// stamp is that of the spec which the last run had.
	stamp health.Stamp
	// request is the value of the annotation that asks for a run, as last seen.
	request string
	// announced is the latest record that has been stored, or that Changed has been called for.
	announced string
	// checks counts the calls of Check, so that an inspection which one has overtaken is dropped.
	checks int
	// followed means that the last run has succeeded, and that its Check or a Resume is over.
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
	names, err := metadata.NewForConfigAndClient(c.GetConfig(), c.GetHTTPClient())
	if err != nil {
		return nil, err
	}
	watches := sealed.Open(gate)
	m := &Monitor{
		started: time.Now(),
		client:  live.Client(c.GetClient(), c.GetAPIReader()),
		inspector: &health.Inspector{
			Client:    objects,
			Metadata:  names,
			Discovery: served.RESTClient(),
			Mapper:    c.GetRESTMapper(),
			Overrule:  opts.Health,
			Watches:   watches,
		},
		changed: opts.Changed,
		objects: map[types.NamespacedName]*monitored{},
	}
	rules := drift.Rules{References: true, IgnoreChildren: true, ByNamespace: opts.ByNamespace}
	m.tracker = watches.Track(rules, drift.Listener{Changed: m.childChanged, EveryChange: true})
	return m, nil
}

// Check follows every run. It inspects what the run has written, and says which of that is not healthy and why, or
// returns "". What earlier runs for the same spec wrote counts too, for as long as it exists.
//
// An error says that the children could not be stored, and the problem holds all the same. A write refreshes obj.
func (m *Monitor) Check(ctx context.Context, obj client.Object, used gateway.Inventory) (problem string, _ error) {
	key, inv := client.ObjectKeyFromObject(obj), sealed.Open(used)
	if obj.GetDeletionTimestamp() != nil {
		m.Forget(key)
		return "", nil
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	if err := m.recall(obj); err != nil {
		return "", err
	}
	if err := m.renew(ctx, obj, inv); err != nil {
		return "", err
	}
	hasBegun := inv.Owner.UID != ""
	if hasBegun && !inv.Unfinished {
		m.judge(ctx, key)
	} else {
		m.tracker.Forget(key)
	}
	return m.Problem(key), m.store(ctx, obj)
}

// Resume is [Monitor.Check] without a run, for an object whose last run has succeeded, perhaps before a restart.
// It judges the children that are stored on obj, and follows them from then on. If it does so already, it only
// stores what is new.
func (m *Monitor) Resume(ctx context.Context, obj client.Object) (problem string, _ error) {
	key := client.ObjectKeyFromObject(obj)
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	if err := m.recall(obj); err != nil {
		return "", err
	}
	var followed bool
	m.with(key, func(o *monitored) { followed = o.followed })
	if !followed {
		m.judge(ctx, key)
	}
	return m.Problem(key), m.store(ctx, obj)
}

// judge inspects all the children of an object, and has them followed.
func (m *Monitor) judge(ctx context.Context, key types.NamespacedName) {
	var (
		owner    inventory.Owner
		counting []health.Child
	)
	m.with(key, func(o *monitored) { owner, counting = o.owner, o.Children() })
	if len(counting) == 0 {
		return
	}
	addresses := make([]inventory.Address, len(counting))
	for i, child := range counting {
		addresses[i] = child.Address
	}
	watched := m.tracker.Follow(ctx, owner, addresses)
	m.with(key, func(o *monitored) {
		for i, child := range counting {
			if watched[i] {
				o.Watched(child)
			}
		}
	})
	m.inspectDue(ctx, key, false)
	m.with(key, func(o *monitored) {
		o.Conclude()
		o.followed, o.announced = true, o.record().String()
	})
	m.enqueue(key, 0) // to plan the polls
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

// Lost is for an object that will not run again. It says which child has
// failed for good or is gone, so that waiting is of no use, or returns "".
func (m *Monitor) Lost(key types.NamespacedName) (problem string) {
	m.with(key, func(o *monitored) { problem = o.Lost() })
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
		if !o.followed {
			return
		}
		changed, next = o.Update(time.Now())
		record := o.record().String()
		changed = changed || record != o.announced
		o.announced = record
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
