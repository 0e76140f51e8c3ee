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

	"github.com/playloop-io/playloop/reconciler/internal/inventory"
)

// roundTripper is the one way from a run to the API server.
type roundTripper struct{ *Session }

func (s roundTripper) RoundTrip(req *http.Request) (*http.Response, error) {
	s.inFlight.RLock()
	defer s.inFlight.RUnlock()
	c := parseCall(req, s.gateway.server.Path)
	if refused := s.admit(req, c); refused != nil {
		return refusal(req, refused), nil
	}
	// A watch or an exec outlives this call, but not the session.
	ctx, cancel := context.WithCancel(req.Context())
	detach := context.AfterFunc(s.ctx, cancel)
	release := func() { detach(); cancel() }
	req = req.Clone(ctx)
	req.Header.Del("Authorization")

	resp, err := s.route(req, c)
	if c.Resource.Resource != "" && !c.streams && !c.watch && !c.IsEvent() {
		s.recorder.Note(func(inv *inventory.Inventory) { inv.Answered(c.Key, err == nil && !isTransient(resp)) })
	}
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

func (s *Session) admit(req *http.Request, c call) *apierrors.StatusError {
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
	if c.streams {
		return nil
	}
	if req.ContentLength > maxBody {
		return tooLarge()
	}
	if strings.HasSuffix(mediaType(req.Header), "cbor") { // client-go then falls back to JSON
		const code, why = http.StatusUnsupportedMediaType, "the gateway takes JSON, YAML and protobuf"
		return apierrors.NewGenericServerResponse(code, req.Method, schema.GroupResource{}, "", why, 0, false)
	}
	return nil
}

func tooLarge() *apierrors.StatusError {
	return apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("limit is %d", maxBody))
}

func (s *Session) route(req *http.Request, c call) (*http.Response, error) {
	if c.streams {
		s.touch(c)
		return s.forward(req)
	}
	req.Header.Del("Accept-Encoding") // the transport then unpacks the response for us
	if c.method == http.MethodGet || c.method == http.MethodHead {
		return s.read(req, c)
	}
	return s.write(req, c)
}

// forward sends a request on, with the identity of the run.
func (s *Session) forward(req *http.Request) (*http.Response, error) {
	next := s.gateway.transport
	if req.Header.Get("Upgrade") != "" {
		next = s.gateway.upgrades
	}
	if s.identity != nil {
		next = transport.NewImpersonatingRoundTripper(*s.identity, next)
	}
	if s.stage != nil {
		return s.rehearse(req, next)
	}
	return next.RoundTrip(req)
}

// exchange forwards a request and returns the whole body of the response as well.
func (s *Session) exchange(req *http.Request, c call) (*http.Response, []byte, error) {
	resp, err := s.forward(req)
	if err != nil {
		return nil, nil, err
	}
	body, err := buffer(resp)
	if err != nil {
		return nil, nil, err
	}
	if c.isSecret() {
		learnSecretsInBody(&s.secrets, body)
	}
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
