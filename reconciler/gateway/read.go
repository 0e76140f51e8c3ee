package gateway

import (
	"net/http"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/playloop-io/playloop/reconciler/internal/inventory"
	"github.com/playloop-io/playloop/reconciler/internal/kubehttp"
)

func (s *Session) read(req *http.Request, c kubehttp.Call) (*http.Response, error) {
	query := queryOf(req, &c)
	s.recorder.Note(func(inv *inventory.Inventory) { inv.Ask(query) })
	s.touch(c)
	if c.Watch {
		resp, err := s.forward(req)
		if err == nil && c.IsSecret() && resp.StatusCode == http.StatusOK {
			resp.Body = newSecretWatch(resp, &s.secrets)
		}
		return resp, err
	}
	isReference := c.IsStored() && s.drift.WillRead(req.Context(), c.Address)
	unwatched := c.IsStored() && s.drift.IsUnwatched(c.Address)
	if c.Name == "" && !isReference && !unwatched && !c.IsSecret() {
		return s.forward(req)
	}
	resp, body, matters, err := s.readOnce(req, c)
	// After a restart, a read is all that shows a child. If its watch starts
	// only now, read again: a change in between would never be seen.
	if err == nil && unwatched && matters && s.drift.Watch(req.Context(), c.Address) {
		resp, body, _, err = s.readOnce(req, c)
	}
	// The run gets the version that the child has once the owner has joined it, or its next write would conflict.
	if err == nil && c.Name != "" && c.ShowsObject() && s.share(req, c) != nil {
		resp, body, _, err = s.readOnce(req, c)
	}
	if err == nil && isReference {
		s.drift.DidRead(kubehttp.ObjectsIn(body))
	}
	return resp, err
}

// queryOf returns what a read asks for. It gives c the name that a field selector may have.
func queryOf(req *http.Request, c *kubehttp.Call) inventory.Query {
	params := req.URL.Query()
	if byField, err := fields.ParseSelector(params.Get("fieldSelector")); err == nil && c.Name == "" {
		c.Name, _ = byField.RequiresExactMatch("metadata.name")
	}
	selector, err := labels.Parse(params.Get("labelSelector"))
	if err != nil { // the server refuses it
		selector = labels.Nothing()
	}
	return inventory.Query{Key: c.Key, Selector: selector}
}

// readOnce notes the answer, and reports whether it shows something that should be watched.
func (s *Session) readOnce(
	req *http.Request,
	c kubehttp.Call,
) (resp *http.Response, body []byte, matters bool, err error) {
	resp, body, err = s.exchange(req, c)
	if err != nil {
		return nil, nil, false, err
	}
	if c.Name == "" {
		return resp, body, s.owner.MayBeMentionedIn(body), nil
	}
	found := kubehttp.ObjectsIn(body)
	s.recorder.Note(func(inv *inventory.Inventory) {
		switch {
		case resp.StatusCode == http.StatusNotFound && c.Subresource == "":
			inv.Missing(c.Address)
		case resp.StatusCode == http.StatusOK && c.ShowsObject() && len(found) == 1:
			at := c.Address
			at.Namespace = found[0].Namespace // a field selector may have looked in all
			inv.Read(at, &found[0])
			e := inv.Touch(at)
			matters = inv.InterestIn(e) != inventory.None && (s.stamps || s.owner.Owns(e.Last))
		}
	})
	return resp, body, matters, nil
}
