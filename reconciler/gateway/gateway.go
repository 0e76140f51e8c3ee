// Package gateway is a run's access to the API server.
//
// Every request of a run passes through its [Session], which makes the run's
// object the owner of what it creates, can act as another identity, and masks
// the Secrets that passed. Reads are live. Subprocesses come in through a
// proxy on loopback. A [Tracker] adds watches on what the runs touched.
//
// It is no sandbox: a subprocess can still read the pod's own token.
package gateway

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/cluster"

	"github.com/playloop-io/playloop/reconciler/internal/drift"
	"github.com/playloop-io/playloop/reconciler/internal/sealed"
)

// KeepAnnotation lets a child outlive its owner, when set to "true" on the child.
// It is then owned by annotation, and still repaired.
const KeepAnnotation = "playloop.io/keep"

// Options configure a [Gateway].
type Options struct {
	// Impersonate chooses the identity of an object's runs. An error, or an
	// empty user name, fails the run. By default runs act as the operator.
	Impersonate func(context.Context, client.Object) (rest.ImpersonationConfig, error)
	// NoOwners leaves what runs create without an owner, and so unrepaired.
	NoOwners bool
	// Port is the proxy's port on 127.0.0.1. The default is a free one.
	Port int
}

// Gateway opens sessions. Several reconcilers can share one, and with it their watches.
type Gateway struct {
	sealedWatches

	options Options
	config  *rest.Config
	scheme  *runtime.Scheme
	mapper  meta.RESTMapper
	reader  client.Reader
	server  *url.URL
	// Both carry the operator's credentials. Upgrades need HTTP/1.1.
	transport, upgrades http.RoundTripper

	ctx  context.Context
	stop context.CancelFunc

	kinds sync.Map // each schema.GroupKind that has had a session

	mu    sync.Mutex
	proxy *proxy // started on first use
}

type sealedWatches = sealed.Value[*drift.Watches]

var errClosed = errors.New("the gateway is closed")

// New returns a Gateway to a manager's cluster, with its credentials and scheme.
// Close it once the manager has stopped, since runs that drain still need it.
func New(c cluster.Cluster, opts Options) (*Gateway, error) {
	config := rest.CopyConfig(c.GetConfig())
	config.Timeout, config.QPS, config.RateLimiter = 0, -1, nil
	g := &Gateway{
		options: opts,
		config:  config,
		scheme:  c.GetScheme(),
		mapper:  c.GetRESTMapper(),
		reader:  c.GetAPIReader(),
	}
	g.ctx, g.stop = context.WithCancel(context.Background())
	if err := g.connect(); err != nil {
		g.Close()
		return nil, err
	}
	return g, nil
}

func (g *Gateway) connect() (err error) {
	g.server, _, err = rest.DefaultServerUrlFor(g.config)
	if err != nil {
		return fmt.Errorf("the API server's address is invalid: %w", err)
	}
	g.transport, err = rest.TransportFor(g.config)
	if err != nil {
		return err
	}
	http1 := rest.CopyConfig(g.config)
	http1.NextProtos = []string{"http/1.1"}
	g.upgrades, err = rest.TransportFor(http1)
	if err != nil {
		return err
	}
	watches, err := drift.NewWatches(g.ctx, g.config, &http.Client{Transport: g.transport}, g.mapper, g.options.NoOwners)
	if err != nil {
		return err
	}
	g.sealedWatches = sealed.Seal(watches)
	if g.options.Port != 0 { // a port that is taken is a wrong set-up, and should not wait for the first run
		_, err = g.startProxy()
	}
	return err
}

func (g *Gateway) hasRuns(kind schema.GroupKind) bool {
	_, known := g.kinds.Load(kind)
	return known
}

// Close ends all sessions, the proxy and the watches.
func (g *Gateway) Close() {
	g.stop()
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.proxy != nil {
		_ = g.proxy.server.Close()
	}
}

func (g *Gateway) startProxy() (*proxy, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.ctx.Err() != nil {
		return nil, errClosed
	}
	var err error
	if g.proxy == nil {
		g.proxy, err = newProxy(g.options.Port, g.server)
	}
	return g.proxy, err
}
