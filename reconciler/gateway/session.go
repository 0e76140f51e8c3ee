package gateway

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/playloop-io/playloop/internal/redact"
	"github.com/playloop-io/playloop/reconciler/internal/drift"
	"github.com/playloop-io/playloop/reconciler/internal/dryrun"
	"github.com/playloop-io/playloop/reconciler/internal/inventory"
	"github.com/playloop-io/playloop/reconciler/internal/kubehttp"
	"github.com/playloop-io/playloop/reconciler/internal/sealed"
)

// SessionOptions say what a session does besides giving owners and an identity.
type SessionOptions struct {
	// Tracker learns from the run what to watch. An object has one such session at a time.
	Tracker *Tracker
	// Marker marks the run's children, so that they can be pruned later.
	Marker Marker
	// DryRun lets no write through, and has the run see its object as it is given. Later reads get what the server
	// has answered to the dry runs. Exec, attach, port-forward and proxy are refused. See [Session.Diffs].
	DryRun bool
}

// Marker comes from the Pruner of package children. It is for one session.
type Marker interface{ sealedMarker }

type (
	sealedMarker   = sealed.Holder[inventory.Marker]
	sealedRecorder = sealed.Value[*inventory.Recorder]
)

// Session is one run's access to the API server. It is a runner.Cluster.
type Session struct {
	sealedRecorder

	gateway *Gateway
	owner   inventory.Owner
	sharing inventory.Sharing
	// stamps is false for a cleanup: its creations would be collected with the owner.
	stamps   bool
	identity *transport.ImpersonationConfig
	secrets  redact.Secrets
	drift    *drift.Run    // nil without a Tracker
	stage    *dryrun.Stage // nil unless this is a dry run
	recorder *inventory.Recorder
	answers  answers
	// traced has the values that the requests of subprocesses carry.
	traced atomic.Pointer[context.Context]

	ctx      context.Context
	end      context.CancelFunc
	inFlight sync.RWMutex // held for reading by each request
	close    sync.Once

	mu     sync.Mutex
	client client.Client
	proxy  *proxy
	token  string
}

// Open starts a session for a run of obj. The caller must close it when the run ends.
// The requests of subprocesses carry the values of ctx, such as its span.
func (g *Gateway) Open(ctx context.Context, obj client.Object) (*Session, error) {
	return g.OpenWith(ctx, obj, SessionOptions{})
}

// OpenWith is [Gateway.Open] with options.
func (g *Gateway) OpenWith(ctx context.Context, obj client.Object, opts SessionOptions) (*Session, error) {
	if g.ctx.Err() != nil {
		return nil, errClosed
	}
	kind, err := apiutil.GVKForObject(obj, g.scheme)
	if err != nil {
		return nil, err
	}
	if obj.GetUID() == "" {
		return nil, fmt.Errorf(
			"%s %s has no UID and can own nothing: pass an object that was read from the API server", kind.Kind, obj.GetName(),
		)
	}
	s := &Session{
		gateway: g,
		owner:   inventory.Owner{Kind: kind, Key: client.ObjectKeyFromObject(obj), UID: obj.GetUID()},
		stamps:  !g.options.NoOwners && obj.GetDeletionTimestamp() == nil,
	}
	s.sharing = inventory.Sharing{Owner: s.owner, Parents: obj.GetOwnerReferences(), HasRuns: g.hasRuns}
	s.secrets.Spare(s.publicWords()...)
	g.kinds.LoadOrStore(kind.GroupKind(), nil)
	s.identity, err = g.identityFor(ctx, obj)
	if err != nil {
		return nil, fmt.Errorf("choosing the identity of the run: %w", err)
	}
	if kind.GroupKind() == (schema.GroupKind{Kind: "Secret"}) {
		fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(obj)
		if err != nil {
			return nil, err
		}
		learnSecrets(&s.secrets, fields)
	}
	if opts.DryRun {
		s.stage, err = g.stageFor(ctx, obj, kind)
		if err != nil {
			return nil, err
		}
	} else if opts.Tracker != nil {
		s.drift = sealed.Open(opts.Tracker).Begin(ctx, s.owner)
	}
	s.startRecording(obj, opts.Marker)
	s.Trace(ctx)
	s.ctx, s.end = context.WithCancel(g.ctx)
	return s, nil
}

func (s *Session) startRecording(obj client.Object, marker Marker) {
	s.recorder = &inventory.Recorder{
		Aside: sync.OnceValues(func() (client.Client, error) { return s.newClient(s.routeAside) }),
	}
	if marker != nil {
		s.recorder.Marker = sealed.Open(marker)
	}
	if marker != nil && s.IsDryRun() {
		s.recorder.Marker = s.recorder.Marker.ForDryRun()
	}
	s.recorder.Note(func(inv *inventory.Inventory) {
		inv.Owner, inv.Generation, inv.Cleanup = s.owner, obj.GetGeneration(), obj.GetDeletionTimestamp() != nil
	})
	s.sealedRecorder = sealed.Seal(s.recorder)
}

func (g *Gateway) identityFor(ctx context.Context, obj client.Object) (*transport.ImpersonationConfig, error) {
	if g.options.Impersonate == nil {
		return nil, nil
	}
	as, err := g.options.Impersonate(ctx, obj)
	if err != nil {
		return nil, err
	}
	if as.UserName == "" {
		return nil, errors.New("the Impersonate function returned no user name")
	}
	return &transport.ImpersonationConfig{UserName: as.UserName, UID: as.UID, Groups: as.Groups, Extra: as.Extra}, nil
}

// touch notes that the run has named an object, whatever the answer will be.
func (s *Session) touch(c kubehttp.Call) {
	if c.Name != "" {
		s.recorder.Note(func(inv *inventory.Inventory) { inv.Touch(c.Address) })
	}
}

// Client returns a client that calls the session directly, with no proxy between.
func (s *Session) Client() (client.Client, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var err error
	if s.client == nil {
		s.client, err = s.newClient(s.route)
	}
	return s.client, err
}

func (s *Session) newClient(route route) (client.Client, error) {
	g := s.gateway
	config := &rest.Config{
		Host:          g.server.String(),
		UserAgent:     g.config.UserAgent,
		ContentConfig: g.config.ContentConfig,
		QPS:           -1,
	}
	direct := &http.Client{Transport: roundTripper{s, route}}
	return client.New(config, client.Options{Scheme: g.scheme, Mapper: s.mapper(), HTTPClient: direct})
}

// Config returns a configuration that leads to the proxy, with a token that ends with the session.
func (s *Session) Config() (*rest.Config, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return nil, errors.New("the run has ended")
	}
	if s.proxy == nil {
		proxy, err := s.gateway.startProxy()
		if err != nil {
			return nil, err
		}
		s.proxy, s.token = proxy, proxy.admit(s)
		s.secrets.Add([]byte(s.token))
	}
	return &rest.Config{
		Host: s.proxy.url, BearerToken: s.token, QPS: -1,
		TLSClientConfig: rest.TLSClientConfig{CAData: s.proxy.certificate},
	}, nil
}

// Trace has the later requests of subprocesses carry the values of ctx, such as its span.
// The runners of this module call it when they start a process.
func (s *Session) Trace(ctx context.Context) { s.traced.Store(new(context.WithoutCancel(ctx))) }

// Mask hides the values of the Secrets that the session has seen, raw and in
// base64. Values shorter than four bytes are hidden only in base64.
func (s *Session) Mask(text string) string { return s.secrets.Mask(text) }

// Close ends the session's requests. Later ones get 401.
func (s *Session) Close() {
	s.close.Do(func() {
		s.end()
		s.inFlight.Lock()
		defer s.inFlight.Unlock()
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.proxy != nil {
			s.proxy.dismiss(s.token)
		}
		s.answers.drop()
		s.drift.Close(s.recorder.Inventory())
	})
}
