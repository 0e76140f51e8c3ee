package gateway

import (
	"net/http"

	"github.com/playloop-io/playloop/reconciler/internal/inventory"
	"github.com/playloop-io/playloop/reconciler/internal/kubehttp"
)

// routeAside is for the pruner's requests. They have the run's identity, and their writes are no drift.
// But the run has not asked for what they name.
func (s *Session) routeAside(req *http.Request, c kubehttp.Call) (*http.Response, error) {
	req.Header.Del("Accept-Encoding")
	if c.IsRead() {
		return s.upstream(req, true).RoundTrip(req)
	}
	defer s.drift.WillWrite(c.Address)()
	resp, err := s.upstream(req, true).RoundTrip(req)
	if err != nil || resp.StatusCode >= http.StatusMultipleChoices {
		return resp, err
	}
	body, err := kubehttp.Buffer(resp)
	if err != nil {
		return nil, err
	}
	for _, object := range kubehttp.ObjectsIn(body) {
		if c.Method == http.MethodDelete {
			s.drift.Deleted(&object)
		} else {
			s.drift.Changed(&object)
		}
		s.recorder.Note(func(inv *inventory.Inventory) {
			if c.Method == http.MethodDelete {
				inv.Deleted(c.Address, object.UID)
			} else if inv.Entries[c.Key] != nil {
				inv.Read(c.Address, &object)
			}
		})
	}
	return resp, nil
}
