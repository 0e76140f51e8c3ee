package gateway

import (
	"bytes"
	"cmp"
	"encoding/json"
	"net/http"
	"strings"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"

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
	var stale []string
	if err == nil {
		code = codeOf(c, resp)
		stale, err = staleAPIs(c, resp)
	}
	if err != nil {
		code = 0
	}
	s.recorder.Note(func(inv *inventory.Inventory) {
		// Each has its own words, or an API that is always down would excuse any other.
		for _, api := range stale {
			inv.Refused("reading /apis/"+api, http.StatusServiceUnavailable)
		}
		if code == 0 || code >= http.StatusBadRequest && code != http.StatusNotFound {
			inv.Refused(request, code)
		} else {
			inv.Answered(request)
		}
	})
}

// codeOf returns the status code of a response, or the one that it stands for.
func codeOf(c kubehttp.Call, resp *http.Response) int {
	if resp.StatusCode == http.StatusConflict && !c.Streams {
		body, _ := kubehttp.Buffer(resp) // it has been read before
		if kubehttp.IsAlreadyExists(body) {
			return http.StatusOK
		}
	}
	return resp.StatusCode
}

// staleAPIs returns the group versions that did not answer.
// Discovery of all groups at once succeeds, and only flags them.
func staleAPIs(c kubehttp.Call, resp *http.Response) (stale []string, _ error) {
	if !isDiscovery(c) || !strings.Contains(resp.Header.Get("Content-Type"), "apidiscovery.k8s.io") {
		return nil, nil
	}
	body, err := kubehttp.Buffer(resp)
	if err != nil || !bytes.Contains(body, []byte(`"Stale"`)) {
		return nil, err
	}
	var all apidiscoveryv2.APIGroupDiscoveryList
	if err := json.Unmarshal(body, &all); err != nil {
		return nil, err
	}
	for _, group := range all.Items {
		for _, version := range group.Versions {
			if version.Freshness == apidiscoveryv2.DiscoveryFreshnessStale {
				stale = append(stale, group.Name+"/"+version.Version)
			}
		}
	}
	return stale, nil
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
	if query := req.URL.Query(); c.Name == "" && c.Resource.String() != "pods" {
		if selector := cmp.Or(query.Get("fieldSelector"), query.Get("labelSelector")); selector != "" {
			what += " with " + selector
		}
	}
	if c.Namespace != "" {
		what += " in " + c.Namespace
	}
	return verb + what
}
