// Package dryrun stands between a session and the API server, and lets no write through.
//
// Each write becomes a dry run. Its answer is kept, and later requests see it, since runs read back what they made.
package dryrun

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/url"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/playloop-io/playloop/reconciler/internal/inventory"
	"github.com/playloop-io/playloop/reconciler/internal/kubehttp"
	"github.com/playloop-io/playloop/runner"
)

type object = unstructured.Unstructured

// Stage holds what one previewed run would have written.
type Stage struct {
	// SpareNamespace exists. The server judges there what is meant for a namespace that the run has yet to make.
	SpareNamespace string
	Servers        Servers

	mu      sync.Mutex // one request at a time, since each builds on those before
	objects map[inventory.Key]*staged
	order   []inventory.Key

	omissionsMu sync.Mutex
	omissions   []runner.Omission
}

// staged is one object that the run has written to. Each of the three is nil if there is none.
type staged struct {
	stored *object // in the cluster
	before *object // what changes are counted from, which differs only for the owner
	now    *object
	// replaced means that the stored one has been deleted, and pruned that pruning did so.
	replaced, pruned bool
	// isOwner is for the run's own object.
	isOwner       bool
	statusWritten bool
	written       time.Time // when it was last changed
	// appliers are the field managers of the run's applies. The server credits all that is staged to the last writer.
	appliers []string
}

// Pretend has the run see an object as it is given, whether or not it is stored.
func (s *Stage) Pretend(key inventory.Key, stored, given *object) {
	s.put(key, &staged{stored: stored, before: given, now: given, isOwner: true})
}

// StoredOwner returns the run's object as the cluster has it, or nil for a new one.
func (s *Stage) StoredOwner() *unstructured.Unstructured {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, entry := range s.objects {
		if entry.isOwner {
			return entry.stored
		}
	}
	return nil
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

// Transport stands in for the way to the API server. It decides what may pass, and refuses all else.
type Transport struct {
	Stage *Stage
	Next  http.RoundTripper
	// Prefix is the path under which the API server is reached.
	Prefix string
	// Pruning says that the requests are the pruner's, and not the runner's.
	Pruning bool
}

// RoundTrip answers a request of the run.
func (t Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	x := exchange{t.Stage, req, kubehttp.Parse(req, t.Prefix), t.Next, t.Prefix, t.Pruning}
	switch isView := x.Resource.Resource != "" && x.IsView(); {
	case req.Header.Get("Upgrade") != "":
	case x.IsRead() && x.Resource.Resource == "":
		return x.discover()
	case x.IsRead() && x.Subresource == "log":
		return t.Next.RoundTrip(req)
	case isView && x.IsRead():
		return x.read()
	case isView:
		x.mu.Lock()
		defer x.mu.Unlock()
		answer, code, err := x.write()
		if refusal, ok := errors.AsType[*apierrors.StatusError](err); ok && !x.pruning {
			err = x.withDoubt(refusal)
		}
		return x.respond(answer, code, err)
	}
	why := "a preview sends no " + cmp.Or(x.Subresource, "such") + " request, since that may change something"
	return x.respond(nil, 0, x.needsRealWrite(why))
}

// exchange is one request of the run.
type exchange struct {
	*Stage
	req *http.Request
	kubehttp.Call
	next    http.RoundTripper
	prefix  string
	pruning bool
}

// ownRefusal is the header on an answer that a real run would not have got.
const ownRefusal = "Playloop-Preview-Refused"

// IsOwnRefusal reports a response that refuses a request only because this is a dry run.
func IsOwnRefusal(resp *http.Response) bool { return resp.Header.Get(ownRefusal) != "" }

// realWriteNeeded is such a refusal. The Ansible runner knows it by its words.
type realWriteNeeded string

func (why realWriteNeeded) Error() string {
	return "the preview cannot go on without a real write: " + string(why)
}

func (x exchange) needsRealWrite(why string) error {
	x.omit("a request for " + x.subject() + " was refused: " + why)
	return realWriteNeeded(why)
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
		var status metav1.Status
		if err := json.Unmarshal(content, &status); err == nil && status.Code != 0 {
			refusal.ErrStatus = status
		}
		return nil, 0, refusal
	}
	answer := &object{}
	return answer, resp.StatusCode, json.Unmarshal(content, &answer.Object)
}

func (x exchange) respond(answer *object, code int, err error) (*http.Response, error) {
	if _, ok := errors.AsType[realWriteNeeded](err); ok {
		resp := kubehttp.Refusal(x.req, apierrors.NewForbidden(x.Resource, x.Name, err))
		resp.Header.Set(ownRefusal, "true")
		return resp, nil
	}
	if refusal, ok := errors.AsType[*apierrors.StatusError](err); ok {
		return kubehttp.Refusal(x.req, refusal), nil
	}
	if err != nil {
		return nil, err
	}
	body, _ := json.Marshal(answer) // it came from JSON
	return kubehttp.Response(x.req, code, body), nil
}

// path returns the URL's path for the resource of the call. Without a name, it is that of a list.
func (x exchange) path(namespace, name string) string {
	at := x.Address
	at.Namespace, at.Name = namespace, name
	return kubehttp.Path(x.prefix, at)
}
