package gateway

import (
	"bytes"
	"net/http"
	"strings"

	"github.com/playloop-io/playloop/reconciler/internal/dryrun"
	"github.com/playloop-io/playloop/reconciler/internal/inventory"
	"github.com/playloop-io/playloop/reconciler/internal/kubehttp"
)

// noteAnswer keeps track of the requests that the run could not build on. A run that goes on after one may skip work.
func (s *Session) noteAnswer(req *http.Request, c kubehttp.Call, resp *http.Response, err error) {
	if c.IsEvent() || req.Context().Err() != nil && c.Watch {
		return
	}
	if err == nil && dryrun.IsOwnRefusal(resp) { // the real run gets an answer, and prunes
		return
	}
	request, code := describe(req, c), 0
	if err == nil {
		code = codeOf(c, resp)
	}
	s.recorder.Note(func(inv *inventory.Inventory) {
		if code == 0 || code >= http.StatusBadRequest && code != http.StatusNotFound {
			inv.Refused(request, code)
		} else {
			inv.Answered(request)
		}
	})
}

// codeOf returns the status code of a response, or the one that it stands for.
func codeOf(c kubehttp.Call, resp *http.Response) int {
	switch {
	case resp.StatusCode == http.StatusConflict && !c.Streams:
		body, _ := kubehttp.Buffer(resp) // it has been read before
		if kubehttp.IsAlreadyExists(body) {
			return http.StatusOK
		}
	case isDiscovery(c) && strings.Contains(resp.Header.Get("Content-Type"), "apidiscovery.k8s.io"):
		// Discovery of all groups at once succeeds, and only flags one that did not answer.
		body, err := kubehttp.Buffer(resp)
		if err != nil || bytes.Contains(body, []byte(`"freshness":"Stale"`)) {
			return http.StatusServiceUnavailable
		}
	}
	return resp.StatusCode
}

func isDiscovery(c kubehttp.Call) bool { return c.Resource.Resource == "" && c.IsRead() }

// describe names a request in words that are the same for its retry, and in the next run.
func describe(req *http.Request, c kubehttp.Call) string {
	if c.Resource.Resource == "" {
		return "reading " + req.URL.Path
	}
	verb := "writing "
	if c.IsRead() {
		verb = "reading "
	}
	what := c.Resource.String()
	if c.Subresource != "" {
		what += "/" + c.Subresource
	}
	if c.Name != "" && c.Resource.String() != "pods" { // their names are random as a rule
		what += " " + c.Name
	}
	if c.Namespace != "" {
		what += " in " + c.Namespace
	}
	return verb + what
}
