// Package kubehttp reads and edits the requests and the responses of the Kubernetes API, in JSON, YAML and protobuf.
package kubehttp

import (
	"mime"
	"net/http"
	"path"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/playloop-io/playloop/reconciler/internal/inventory"
)

// Call is what a request asks of the API. The resource is empty for discovery and the like.
type Call struct {
	inventory.Address
	Method, Subresource string
	Watch, Apply        bool
	// DryRun is for the caller to set, since a DELETE may say it in its body. See [IsDryRun].
	DryRun bool
	// Streams is true if its bodies are not API objects, or may never end.
	Streams bool
}

// Parse reads the URL and the headers of a request. The prefix is the path under which the API server is reached.
func Parse(req *http.Request, prefix string) Call {
	query := req.URL.Query()
	c := Call{
		Method:  req.Method,
		Watch:   query.Has("watch") && query.Get("watch") != "0" && !strings.EqualFold(query.Get("watch"), "false"),
		Apply:   req.Method == http.MethodPatch && MediaType(req.Header) == string(types.ApplyYAMLPatchType),
		Streams: true,
	}
	path := strings.Split(strings.Trim(strings.TrimPrefix(req.URL.Path, strings.TrimSuffix(prefix, "/")), "/"), "/")
	switch {
	case len(path) > 2 && path[0] == "api":
		c.Version, path = path[1], path[2:]
	case len(path) > 3 && path[0] == "apis":
		c.Resource.Group, c.Version, path = path[1], path[2], path[3:]
	default:
		return c
	}
	if path[0] == "watch" && len(path) > 1 {
		c.Watch, path = true, path[1:]
	}
	if len(path) > 2 && path[0] == "namespaces" && path[2] != "status" && path[2] != "finalize" {
		c.Namespace, path = path[1], path[2:]
	}
	path = append(path, "", "")
	c.Resource.Resource, c.Name, c.Subresource = path[0], path[1], path[2]
	// Any API may add subresources, so one counts as a stream unless the request is an update in the API's own form.
	c.Streams = req.Header.Get("Upgrade") != "" && (c.Subresource != "" || req.Method == http.MethodGet && c.Watch) ||
		!c.IsView() && (c.Subresource == "proxy" || !isSmallUpdate(req))
	return c
}

func isSmallUpdate(req *http.Request) bool {
	form := MediaType(req.Header)
	return (req.Method == http.MethodPut || req.Method == http.MethodPatch) && req.ContentLength > 0 &&
		req.ContentLength <= MaxBody &&
		(strings.HasSuffix(form, "json") || strings.HasSuffix(form, "yaml") || form == runtime.ContentTypeProtobuf)
}

// IsDryRun reports a write that is meant to change nothing.
func IsDryRun(req *http.Request, body []byte) bool {
	if req.Method == http.MethodDelete && len(body) > 0 { // the server then ignores the options in the URL
		return len(DeleteOptionsIn(body).DryRun) > 0
	}
	return req.URL.Query().Has("dryRun")
}

// MediaType returns the Content-Type without its parameters.
func MediaType(header http.Header) string {
	name, _, _ := mime.ParseMediaType(header.Get("Content-Type"))
	return name
}

// ShowsObject reports a call that is answered with the whole object.
func (c Call) ShowsObject() bool { return c.Subresource == "" || c.Subresource == "status" }

// IsView reports a call whose path can be read as well, and then shows the object's resourceVersion.
func (c Call) IsView() bool { return c.ShowsObject() || c.Subresource == "scale" }

// ChangesContent reports a write that may create an object, or change more than its status.
func (c Call) ChangesContent() bool {
	return c.Method != http.MethodDelete && (c.Subresource == "" || c.Subresource == "scale")
}

// IsStored is false for the kinds that only ask the server a question.
func (c Call) IsStored() bool {
	group, resource := c.Resource.Group, c.Resource.Resource
	builtIn := strings.HasSuffix(group, ".k8s.io") || strings.HasSuffix(group, ".openshift.io")
	question := builtIn && strings.HasSuffix(resource, "reviews") || group == "" && resource == "bindings"
	return !question
}

// MayCreate reports a write of a whole object.
func (c Call) MayCreate() bool {
	return c.Subresource == "" && c.IsStored() && (c.Method == http.MethodPost || c.Method == http.MethodPut || c.Apply)
}

// IsRead reports a get, a list or a watch.
func (c Call) IsRead() bool { return c.Method == http.MethodGet || c.Method == http.MethodHead }

// IsSecret reports a call about Secrets.
func (c Call) IsSecret() bool { return c.Resource.Group == "" && c.Resource.Resource == "secrets" }

// Path is the reverse of [Parse]. An address without a name gives the path of a list.
func Path(prefix string, at inventory.Address) string {
	root := "apis"
	if at.Resource.Group == "" {
		root = "api"
	}
	segments := []string{"/", prefix, root, at.Resource.Group, at.Version}
	if at.Namespace != "" {
		segments = append(segments, "namespaces", at.Namespace)
	}
	return path.Join(append(segments, at.Resource.Resource, at.Name)...)
}
