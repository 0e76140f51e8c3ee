// Package apicall says what an HTTP request asks of the Kubernetes API.
package apicall

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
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
	var c Call
	path := strings.Split(strings.Trim(req.URL.Path, "/"), "/")
	switch {
	case len(path) > 2 && path[0] == "api":
		c.Resource.Version, path = path[1], path[2:]
	case len(path) > 3 && path[0] == "apis":
		c.Resource.Group, c.Resource.Version, path = path[1], path[2], path[3:]
	default:
		return c
	}
	if len(path) > 2 && path[0] == "namespaces" && path[2] != "status" && path[2] != "finalize" {
		c.Namespace, path = path[1], path[2:]
	}
	path = append(path, "", "")
	c.Resource.Resource, c.Name, c.Subresource = path[0], path[1], path[2]
	c.Verb = verbOf(req, c.Name != "")
	return c
}

func verbOf(req *http.Request, named bool) string {
	watch := strings.ToLower(req.URL.Query().Get("watch"))
	switch {
	case req.Method == http.MethodPost:
		return "create"
	case req.Method == http.MethodPut:
		return "update"
	case req.Method == http.MethodPatch:
		return "patch"
	case req.Method == http.MethodDelete && named:
		return "delete"
	case req.Method == http.MethodDelete:
		return "deletecollection"
	case named:
		return "get"
	case watch != "" && watch != "0" && watch != "false":
		return "watch"
	}
	return "list"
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
	body, err := Buffer(resp)
	if err != nil {
		return nil, "", err
	}
	var created metav1.PartialObjectMetadata
	if json.Unmarshal(body, &created) != nil || created.UID == "" {
		return resp, "", nil
	}
	return resp, created.Name, nil
}

// Buffer returns the body of a response, and leaves it to be read again.
func Buffer(resp *http.Response) ([]byte, error) {
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	resp.Body = io.NopCloser(bytes.NewReader(body))
	return body, err
}

// Succeeded reports a status of 2xx.
func Succeeded(resp *http.Response) bool { return resp.StatusCode/100 == 2 }

// InternalError returns the answer of an API server that has failed.
func InternalError(req *http.Request, cause error) *http.Response {
	status := apierrors.NewInternalError(cause).ErrStatus
	status.APIVersion, status.Kind = "v1", "Status"
	body, _ := json.Marshal(status) // a Status always encodes
	return &http.Response{
		Status: "500 Internal Server Error", StatusCode: http.StatusInternalServerError,
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1, Request: req,
		Header: http.Header{"Content-Type": {runtime.ContentTypeJSON}},
		Body:   io.NopCloser(bytes.NewReader(body)), ContentLength: int64(len(body)),
	}
}

// RoundTripper is a function that is an [http.RoundTripper].
type RoundTripper func(*http.Request) (*http.Response, error)

// RoundTrip calls f.
func (f RoundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }
