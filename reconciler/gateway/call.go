package gateway

import (
	"mime"
	"net/http"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

// call is what a request asks of the API, going by its URL. The resource is empty for discovery and the like.
type call struct {
	method                       string
	resource                     schema.GroupVersionResource
	namespace, name, subresource string
	watch, dryRun, apply         bool
}

func parseCall(req *http.Request, prefix string) call {
	query := req.URL.Query()
	c := call{
		method: req.Method,
		watch:  query.Has("watch") && query.Get("watch") != "0" && !strings.EqualFold(query.Get("watch"), "false"),
		dryRun: query.Has("dryRun"),
		apply:  req.Method == http.MethodPatch && mediaType(req.Header) == string(types.ApplyYAMLPatchType),
	}
	path := strings.Split(strings.Trim(strings.TrimPrefix(req.URL.Path, strings.TrimSuffix(prefix, "/")), "/"), "/")
	switch {
	case len(path) > 2 && path[0] == "api":
		c.resource.Version, path = path[1], path[2:]
	case len(path) > 3 && path[0] == "apis":
		c.resource.Group, c.resource.Version, path = path[1], path[2], path[3:]
	default:
		return c
	}
	if path[0] == "watch" && len(path) > 1 {
		c.watch, path = true, path[1:]
	}
	if len(path) > 2 && path[0] == "namespaces" && path[2] != "status" && path[2] != "finalize" {
		c.namespace, path = path[1], path[2:]
	}
	path = append(path, "", "")
	c.resource.Resource, c.name, c.subresource = path[0], path[1], path[2]
	return c
}

func mediaType(header http.Header) string {
	name, _, _ := mime.ParseMediaType(header.Get("Content-Type"))
	return name
}

// streams reports a call whose bodies are not API objects.
func (c call) streams() bool {
	return c.resource.Resource == "" || slices.Contains([]string{"proxy", "log", "exec", "attach", "portforward"}, c.subresource)
}

// stored is false for the kinds that only ask the server a question.
func (c call) stored() bool {
	group, resource := c.resource.Group, c.resource.Resource
	builtIn := strings.HasSuffix(group, ".k8s.io") || strings.HasSuffix(group, ".openshift.io")
	question := builtIn && strings.HasSuffix(resource, "reviews") || group == "" && resource == "bindings"
	return !question
}

// mayCreate reports a write of a whole object.
func (c call) mayCreate() bool {
	return c.subresource == "" && c.stored() && (c.method == http.MethodPost || c.method == http.MethodPut || c.apply)
}

func (c call) isSecret() bool { return c.resource.Group == "" && c.resource.Resource == "secrets" }
