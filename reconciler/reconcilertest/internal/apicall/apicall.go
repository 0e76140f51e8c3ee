// Package apicall says what an HTTP request asks of the Kubernetes API.
package apicall

import (
	"encoding/json"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/playloop-io/playloop/reconciler/internal/kubehttp"
)

// Call is one request. Its resource is empty for discovery and the like.
type Call struct {
	Resource                     schema.GroupVersionResource
	Namespace, Name, Subresource string
	// Verb is the one that RBAC checks.
	Verb string
}

// Parse reads a request's method and URL.
func Parse(req *http.Request) Call {
	parsed := kubehttp.Parse(req, "")
	c := Call{
		Resource: parsed.GroupVersionResource(), Namespace: parsed.Namespace, Name: parsed.Name,
		Subresource: parsed.Subresource,
	}
	switch named := c.Name != ""; {
	case c.IsDiscovery():
	case req.Method == http.MethodPost:
		c.Verb = "create"
	case req.Method == http.MethodPut:
		c.Verb = "update"
	case req.Method == http.MethodPatch:
		c.Verb = "patch"
	case req.Method == http.MethodDelete && named:
		c.Verb = "delete"
	case req.Method == http.MethodDelete:
		c.Verb = "deletecollection"
	case named:
		c.Verb = "get"
	case parsed.Watch:
		c.Verb = "watch"
	default:
		c.Verb = "list"
	}
	return c
}

// IsDiscovery reports a request that is about no resource.
func (c Call) IsDiscovery() bool { return c.Resource.Resource == "" }

// IsExec reports a command for a container.
func (c Call) IsExec() bool {
	return c.Resource.GroupResource() == schema.GroupResource{Resource: "pods"} && c.Subresource == "exec"
}

// IsWrite reports a request that may change a stored object. Events do not count, since every run may add some.
func (c Call) IsWrite() bool {
	isEvent := c.Resource.Resource == "events" && (c.Resource.Group == "" || c.Resource.Group == "events.k8s.io")
	switch c.Subresource {
	case "exec", "attach", "portforward", "proxy", "token":
		return false
	}
	return !c.IsDiscovery() && !isEvent && c.Verb != "get" && c.Verb != "list" && c.Verb != "watch"
}

// Send passes a request on. For a create it also returns the new object's name, which only the answer may have.
// The name is empty if nothing was stored.
func Send(next http.RoundTripper, req *http.Request, c Call) (resp *http.Response, name string, err error) {
	if c.Verb != "create" || c.Name != "" {
		resp, err = next.RoundTrip(req)
		return resp, c.Name, err
	}
	req = req.Clone(req.Context())
	req.Header.Set("Accept", runtime.ContentTypeJSON) // every client reads it, whatever it asked for
	req.Header.Del("Accept-Encoding")
	resp, err = next.RoundTrip(req)
	if err != nil {
		return nil, "", err
	}
	body, err := kubehttp.Buffer(resp)
	if err != nil {
		return nil, "", err
	}
	var created metav1.PartialObjectMetadata
	if err := json.Unmarshal(body, &created); err != nil || created.UID == "" {
		return resp, "", nil
	}
	return resp, created.Name, nil
}

// Succeeded reports a status of 2xx.
func Succeeded(resp *http.Response) bool { return resp.StatusCode/100 == 2 }

// RoundTripper is a function that is an [http.RoundTripper].
type RoundTripper func(*http.Request) (*http.Response, error)

// RoundTrip calls f.
func (f RoundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }
