package gateway

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/transport"

	"github.com/playloop-io/playloop/reconciler/internal/dryrun"
	"github.com/playloop-io/playloop/reconciler/internal/kubehttp"
)

// roundTripper is the one way from a run to the API server.
type roundTripper struct {
	*Session
	next route
}

// A route takes a request that the session has admitted.
type route func(*http.Request, kubehttp.Call) (*http.Response, error)

func (s roundTripper) RoundTrip(req *http.Request) (*http.Response, error) {
	s.inFlight.RLock()
	defer s.inFlight.RUnlock()
	c := kubehttp.Parse(req, s.gateway.server.Path)
	if refused := s.admit(req, c); refused != nil {
		return kubehttp.Refusal(req, refused), nil
	}
	// A watch or an exec outlives this call, but not the session.
	ctx, cancel := context.WithCancel(req.Context())
	detach := context.AfterFunc(s.ctx, cancel)
	release := func() { detach(); cancel() }
	req = req.Clone(ctx)
	req.Header.Del("Authorization")

	resp, err := s.next(req, c)
	switch {
	case err != nil:
		release()
	case resp.StatusCode == http.StatusSwitchingProtocols: // the body must stay writable
		stream := resp.Body
		context.AfterFunc(ctx, func() { _ = stream.Close(); release() })
	default:
		resp.Body = releasingBody{resp.Body, release}
	}
	return resp, err
}

func (s *Session) admit(req *http.Request, c kubehttp.Call) *apierrors.StatusError {
	if s.ctx.Err() != nil {
		return apierrors.NewUnauthorized("the run has ended")
	}
	// client-go leaves a request alone that already has such a header.
	if s.identity != nil || s.gateway.config.Impersonate.UserName != "" {
		for name := range req.Header {
			if strings.HasPrefix(strings.ToLower(name), "impersonate-") {
				return apierrors.NewForbidden(c.Resource, c.Name, errors.New("a run may not choose its own identity"))
			}
		}
	}
	if c.Streams {
		return nil
	}
	if req.ContentLength > kubehttp.MaxBody {
		return tooLarge()
	}
	if strings.HasSuffix(kubehttp.MediaType(req.Header), "cbor") { // client-go then falls back to JSON
		const code, why = http.StatusUnsupportedMediaType, "the gateway takes JSON, YAML and protobuf"
		return apierrors.NewGenericServerResponse(code, req.Method, schema.GroupResource{}, "", why, 0, false)
	}
	return nil
}

func tooLarge() *apierrors.StatusError {
	return apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("limit is %d", kubehttp.MaxBody))
}

// route is for the run's own requests.
func (s *Session) route(req *http.Request, c kubehttp.Call) (resp *http.Response, err error) {
	if !c.Streams || isDiscovery(c) {
		req.Header.Del("Accept-Encoding") // the transport then unpacks the response for us
	}
	switch {
	case c.Streams:
		s.touch(c)
		resp, err = s.forward(req)
	case c.IsRead():
		resp, err = s.read(req, c)
	default:
		resp, err = s.write(req, &c)
	}
	s.noteAnswer(req, c, resp, err)
	return resp, err
}

// forward sends a request of the run on.
func (s *Session) forward(req *http.Request) (*http.Response, error) {
	return s.upstream(req, false).RoundTrip(req)
}

// upstream returns the rest of a request's way: the dry run, the run's identity, and the operator's credentials.
func (s *Session) upstream(req *http.Request, pruning bool) http.RoundTripper {
	next := s.gateway.transport
	if req.Header.Get("Upgrade") != "" {
		next = s.gateway.upgrades
	}
	if s.identity != nil {
		next = transport.NewImpersonatingRoundTripper(*s.identity, next)
	}
	if s.stage != nil {
		next = dryrun.Transport{Stage: s.stage, Next: next, Prefix: s.gateway.server.Path, Pruning: pruning}
	}
	return next
}

// exchange forwards a request and returns the whole body of the response as well.
func (s *Session) exchange(req *http.Request, c kubehttp.Call) (*http.Response, []byte, error) {
	resp, err := s.forward(req)
	if err != nil {
		return nil, nil, err
	}
	body, err := kubehttp.Buffer(resp)
	if err != nil {
		return nil, nil, err
	}
	if c.IsSecret() {
		learnSecretsInBody(&s.secrets, body)
	}
	s.answers.keep(c, resp, body)
	return resp, body, nil
}

func isTransient(resp *http.Response) bool {
	return resp.StatusCode == http.StatusTooManyRequests || resp.StatusCode >= http.StatusInternalServerError
}

type releasingBody struct {
	io.ReadCloser
	release func()
}

func (b releasingBody) Close() error {
	defer b.release()
	return b.ReadCloser.Close()
}
