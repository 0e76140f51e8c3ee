package declared

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"
)

const (
	requestTimeout = 30 * time.Second
	// A server publishes a new CRD within seconds. It may never publish a kind of an aggregated API.
	publishingTime = 30 * time.Second
	pollInterval   = 200 * time.Millisecond
)

// ErrNotPublished means that the server has no schema for a kind, and is not about to have one.
var ErrNotPublished = errors.New("the API server publishes no OpenAPI v3 schema for this kind")

var errNotYet = errors.New("the kind is not in the document")

// Schemas reads the schemas of kinds from an API server's OpenAPI. It is safe for concurrent use.
type Schemas struct {
	clock clock.Clock
	mu    sync.Mutex
	known map[schema.GroupVersionKind]entry
}

// entry is what a server last said of a kind.
type entry struct {
	host string
	keys Keys // nil until the kind has been published
	etag string
	// firstAsked starts the wait for a kind that is not published.
	firstAsked time.Time
}

// NewSchemas returns a reader that knows no kind yet.
func NewSchemas(c clock.Clock) *Schemas {
	return &Schemas{clock: c, known: map[schema.GroupVersionKind]entry{}}
}

// SpecKeys returns the keys that the schema of a kind declares. The caller must not change them.
//
// Each call asks whether the document has changed, and the server sends it only if so.
// While the server cannot say, its last answer stands. Without one that is an error, since any guess could be wrong.
func (s *Schemas) SpecKeys(ctx context.Context, config *rest.Config, kind schema.GroupVersionKind) (Keys, error) {
	api, err := connect(config)
	if err != nil {
		return nil, err
	}
	last := s.entryFor(config.Host, kind)
	for {
		next, err := api.refresh(ctx, kind, last)
		switch {
		case err == nil:
			s.store(kind, next)
			return next.keys, nil
		case last.keys != nil:
			return last.keys, nil
		case !errors.Is(err, errNotYet):
			return nil, err
		case s.clock.Since(last.firstAsked) > publishingTime, api.hasNoOpenAPI(ctx):
			return nil, ErrNotPublished
		}
		s.clock.Sleep(pollInterval) // the next request notices the end of ctx
	}
}

func (s *Schemas) entryFor(host string, kind schema.GroupVersionKind) entry {
	s.mu.Lock()
	defer s.mu.Unlock()
	if last, ok := s.known[kind]; !ok || last.host != host {
		s.known[kind] = entry{host: host, firstAsked: s.clock.Now()}
	}
	return s.known[kind]
}

func (s *Schemas) store(kind schema.GroupVersionKind, next entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.known[kind] = next
}

type server struct {
	client *http.Client
	root   *url.URL
}

func connect(config *rest.Config) (server, error) {
	config = rest.CopyConfig(config)
	config.Timeout = requestTimeout
	address, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return server{}, err
	}
	client, err := rest.HTTPClientFor(config)
	return server{client, address.JoinPath("/openapi/v3")}, err
}

// refresh returns last, with what the server says now.
func (s server) refresh(ctx context.Context, kind schema.GroupVersionKind, last entry) (entry, error) {
	address := s.root.JoinPath("apis", kind.Group, kind.Version)
	if kind.Group == "" {
		address = s.root.JoinPath("api", kind.Version)
	}
	response, err := s.get(ctx, address, last.etag)
	if err != nil {
		return last, err
	}
	defer response.Body.Close()
	switch response.StatusCode {
	case http.StatusOK:
	case http.StatusNotModified:
		return last, nil
	case http.StatusNotFound:
		return last, errNotYet
	case http.StatusForbidden:
		return last, errors.New(`it is forbidden: add {nonResourceURLs: ["/openapi/*"], verbs: ["get"]} to a ClusterRole`)
	default:
		return last, fmt.Errorf("the server answered %s", response.Status)
	}
	keys, err := specKeys(response.Body, kind)
	if err != nil {
		return last, err
	}
	if keys == nil {
		return last, errNotYet
	}
	last.keys, last.etag = keys, response.Header.Get("ETag")
	return last, nil
}

// hasNoOpenAPI reports a server before Kubernetes 1.24, or a stand-in for one in a test.
func (s server) hasNoOpenAPI(ctx context.Context) bool {
	response, err := s.get(ctx, s.root, "")
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode == http.StatusNotFound
}

func (s server) get(ctx context.Context, address *url.URL, etag string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", "application/json")
	if etag != "" {
		request.Header.Set("If-None-Match", etag)
	}
	return s.client.Do(request)
}
