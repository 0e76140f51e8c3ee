package drift

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/utils/lru"
)

// requestTimeout bounds each request that is no watch.
const requestTimeout = time.Minute

// scope is what one informer covers. An empty namespace is all of them.
type scope struct {
	resource  schema.GroupResource
	namespace string
}

// Watches holds a gateway's informers. They are private: in the manager's
// cache, one that is forbidden would block every controller of the host.
type Watches struct {
	ctx       context.Context
	client    dynamic.Interface
	metadata  metadata.Interface
	discovery rest.Interface
	mapper    meta.RESTMapper
	ownedOnly bool
	// journal serves all trackers, so that none takes the write of another's run for an edit.
	journal journal
	// outcomes has a *finished.Outcome by inventory.Key.
	outcomes *lru.Cache

	mu        sync.Mutex
	informers map[scope]*informer
	warned    sync.Map // of schema.GroupResource
}

// NewWatches returns watches that end with ctx. Where runs give no owners, ownedOnly follows no child that lacks one.
func NewWatches(
	ctx context.Context, config *rest.Config, c *http.Client, mapper meta.RESTMapper, ownedOnly bool,
) (*Watches, error) {
	// A refusal gets one warning of our own, and the manager's informers report an outage.
	w := &Watches{
		ctx:       logr.NewContext(ctx, logr.Discard()),
		mapper:    mapper,
		ownedOnly: ownedOnly,
		outcomes:  lru.New(keptOutcomes),
		informers: map[scope]*informer{},
	}
	versions, err := discovery.NewDiscoveryClientForConfigAndClient(config, c)
	if err != nil {
		return nil, err
	}
	w.discovery = versions.RESTClient()
	w.client, err = dynamic.NewForConfigAndClient(config, c)
	if err != nil {
		return nil, err
	}
	w.metadata, err = metadata.NewForConfigAndClient(config, c)
	return w, err
}

// join subscribes a tracker to the informer of a scope, starting one if there is none that works.
func (w *Watches) join(t *Tracker, log logr.Logger, where scope, version string) *informer {
	w.mu.Lock()
	defer w.mu.Unlock()
	old := w.informers[where]
	if old != nil && !old.expired() {
		old.trackers.Store(t, nil)
		return old
	}
	i := w.newInformer(log, where, version)
	i.trackers.Store(t, nil)
	if old != nil && old.hasSynced() {
		old.handOver(i)
	}
	w.informers[where] = i
	i.start()
	return i
}

// leave stops an informer when its last tracker has gone.
func (w *Watches) leave(t *Tracker, where scope) {
	w.mu.Lock()
	defer w.mu.Unlock()
	i := w.informers[where]
	if i == nil {
		return
	}
	i.trackers.Delete(t)
	for range i.trackers.Range {
		return
	}
	i.stop(nil)
	delete(w.informers, where)
}

func (w *Watches) warn(log logr.Logger, where scope) {
	if _, warned := w.warned.LoadOrStore(where.resource, nil); !warned {
		log.Info("Changes to this kind bring no run, since the operator may not watch it: add the RBAC rule",
			"rule", ruleToWatch(where.resource), "inNamespace", where.namespace)
	}
}
