// Package preview stands between a session and the API server, and lets no write through.
//
// Each write becomes a dry run. Its answer is kept, and later requests see it, since runs read back what they made.
package preview

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/playloop-io/playloop/reconciler/internal/inventory"
)

type object = unstructured.Unstructured

// Stage holds what one previewed run would have written.
type Stage struct {
	// SpareNamespace exists. The server judges there what is meant for a namespace that the run has yet to make.
	SpareNamespace string

	mu      sync.Mutex // one request at a time, since each builds on those before
	objects map[inventory.Key]*staged
	order   []inventory.Key
}

// staged is one object that the run has written to. Each of the three is nil if there is none.
type staged struct {
	stored *object // in the cluster
	before *object // what changes are counted from, which differs only for the owner
	now    *object
	// replaced means that the stored one has been deleted, and pruned that pruning did so.
	replaced, pruned bool
}

// Call is what a request asks of the API. The resource is empty for discovery and the like.
type Call struct {
	inventory.Address
	Subresource string
	Watch       bool
	// DryRun is for a write that would store nothing: the run's own dry run, or a question such as an access review.
	DryRun bool
}

// Pretend has the run see an object as it is given, whether or not it is stored.
func (s *Stage) Pretend(key inventory.Key, stored, given *object) {
	s.put(key, &staged{stored: stored, before: given, now: given})
}

func (s *Stage) put(key inventory.Key, entry *staged) {
	if s.objects == nil {
		s.objects = map[inventory.Key]*staged{}
	}
	if s.objects[key] == nil {
		s.order = append(s.order, key)
	}
	s.objects[key] = entry
}

// Answer takes the place of next.RoundTrip. It decides what may pass, and refuses all else.
func (s *Stage) Answer(req *http.Request, c Call, next http.RoundTripper) (*http.Response, error) {
	x := exchange{s, req, c, next}
	isRead := req.Method == http.MethodGet || req.Method == http.MethodHead
	isView := c.Resource.Resource != "" && slices.Contains([]string{"", "status", "scale"}, c.Subresource)
	switch {
	case req.Header.Get("Upgrade") != "":
	case isRead && (c.Resource.Resource == "" || c.Subresource == "log"):
		return next.RoundTrip(req)
	case isView && isRead:
		return x.read()
	case isView:
		s.mu.Lock()
		defer s.mu.Unlock()
		return x.respond(x.write())
	}
	why := "it sends no " + cmp.Or(c.Subresource, "such") + " request, since that may change something"
	return x.respond(nil, 0, x.needsRealWrite(why))
}

// exchange is one request of the run.
type exchange struct {
	*Stage
	req *http.Request
	Call
	next http.RoundTripper
}

func (x exchange) needsRealWrite(why string) error {
	return apierrors.NewForbidden(x.Resource, x.Name, errors.New("the preview cannot go on without a real write: "+why))
}

// ask sends a request of our own, as the run. Only here does a write reach the server, and always as a dry run.
func (x exchange) ask(method, path string, params url.Values, contentType string, body []byte) (*object, int, error) {
	params = maps.Clone(params)
	if method != http.MethodGet {
		if params == nil {
			params = url.Values{}
		}
		params.Set("dryRun", metav1.DryRunAll)
	}
	target := *x.req.URL
	target.Path, target.RawPath, target.RawQuery = path, "", params.Encode()
	req, err := http.NewRequestWithContext(x.req.Context(), method, target.String(), bytes.NewReader(body))
	if err != nil {
		return nil, 0, err
	}
	req.Header = x.req.Header.Clone()
	req.Header.Set("Accept", runtime.ContentTypeJSON)
	req.Header.Set("Content-Type", cmp.Or(contentType, runtime.ContentTypeJSON))
	req.Header.Del("Accept-Encoding")
	resp, err := x.next.RoundTrip(req)
	if err != nil {
		return nil, 0, err
	}
	defer resp.Body.Close()
	content, err := io.ReadAll(resp.Body)
	if err != nil {
		return nil, 0, err
	}
	if resp.StatusCode/100 != 2 {
		refusal := apierrors.NewGenericServerResponse(resp.StatusCode, method, x.Resource, x.Name, string(content), 0, true)
		if status := (metav1.Status{}); json.Unmarshal(content, &status) == nil && status.Code != 0 {
			refusal.ErrStatus = status
		}
		return nil, 0, refusal
	}
	answer := &object{}
	return answer, resp.StatusCode, json.Unmarshal(content, &answer.Object)
}

// respond answers in JSON, which every client takes whatever it has asked for.
func (x exchange) respond(answer *object, code int, err error) (*http.Response, error) {
	header, value := http.Header{"Content-Type": {runtime.ContentTypeJSON}}, any(answer)
	if refusal, ok := errors.AsType[*apierrors.StatusError](err); ok {
		status := refusal.ErrStatus
		status.APIVersion, status.Kind = "v1", "Status"
		if value, code = status, int(status.Code); status.Details != nil && status.Details.RetryAfterSeconds > 0 {
			header.Set("Retry-After", fmt.Sprint(status.Details.RetryAfterSeconds))
		}
	} else if err != nil {
		return nil, err
	}
	body, err := json.Marshal(value)
	return &http.Response{
		StatusCode:    code,
		Status:        fmt.Sprint(code, " ", http.StatusText(code)),
		Proto:         "HTTP/1.1",
		ProtoMajor:    1,
		ProtoMinor:    1,
		Header:        header,
		Body:          io.NopCloser(bytes.NewReader(body)),
		ContentLength: int64(len(body)),
		Request:       x.req,
	}, err
}

// path returns the URL's path for the resource of the call, in a namespace, and with more segments.
func (x exchange) path(namespace string, more ...string) string {
	root := "/apis/" + x.Resource.Group + "/" + x.Version
	if x.Resource.Group == "" {
		root = "/api/" + x.Version
	}
	prefix, _, _ := strings.Cut(x.req.URL.Path, root+"/")
	segments := []string{prefix + root}
	if namespace != "" {
		segments = append(segments, "namespaces", namespace)
	}
	return strings.Join(slices.Concat(segments, []string{x.Resource.Resource}, more), "/")
}

type stageKey struct{}

// With returns a context under which a gateway opens a session that writes to s alone.
func With(ctx context.Context, s *Stage) context.Context {
	return context.WithValue(ctx, stageKey{}, s)
}

// From returns the context's Stage, or nil.
func From(ctx context.Context) *Stage {
	s, _ := ctx.Value(stageKey{}).(*Stage)
	return s
}
