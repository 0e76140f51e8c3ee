package gateway

import (
	"cmp"
	"io"
	"net/http"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/playloop-io/playloop/reconciler/internal/inventory"
	"github.com/playloop-io/playloop/reconciler/internal/kubehttp"
)

// reply is the API server's answer to a write.
type reply struct {
	*http.Response
	body []byte
	// before is the answer about the same object that came before this one, if there was any.
	before []byte
	// base is the resourceVersion that the write was made on, if that is known.
	base string
	// manager is the field manager that the server records for it.
	manager string
}

func (r reply) succeeded() bool { return r.StatusCode/100 == 2 }

// write gives named the name in the body of a create.
func (s *Session) write(req *http.Request, named *kubehttp.Call) (*http.Response, error) {
	c := *named
	var body []byte
	if req.Body != nil {
		var err error
		body, err = io.ReadAll(io.LimitReader(req.Body, kubehttp.MaxBody+1))
		if len(body) > kubehttp.MaxBody {
			return kubehttp.Refusal(req, tooLarge()), nil
		}
		if err := cmp.Or(err, req.Body.Close()); err != nil {
			return nil, err
		}
	}
	if c.IsSecret() {
		learnSecretsInBody(&s.secrets, body)
	}
	c.DryRun = kubehttp.IsDryRun(req, body)
	if !c.IsStored() {
		r, err := s.send(req, c, body)
		return r.Response, err
	}
	if c.Method == http.MethodPost && c.Subresource == "" {
		req, body = s.stampNew(req, &c, body)
		named.Name = c.Name
		if refused := s.declare(req, c); refused != nil {
			return refused, nil
		}
	}
	// The watch comes first, so that it misses nothing that follows the write.
	if s.stamps && c.ChangesContent() && !c.DryRun && s.drift.IsUnwatched(c.Address) {
		s.drift.Watch(req.Context(), c.Address)
	}
	s.touch(c)
	defer s.drift.WillWrite(c.Address)()
	send := s.send
	if c.Method == http.MethodPut || c.Method == http.MethodPatch {
		send = s.update
	}
	r, err := send(req, c, body)
	if err != nil || c.DryRun {
		return r.Response, err
	}
	child := s.noteWrite(c, r)
	switch {
	case !s.stamps:
	case child != nil && s.owner.Owns(child):
		c.Name = child.Name
		return s.amend(req, c, r, child)
	case child != nil && c.Name != "":
		if joined := s.share(req, c); joined != nil { // so that the run has its current version
			r.Header.Set("Content-Type", runtime.ContentTypeJSON)
			kubehttp.SetResponseBody(r.Response, joined.body)
		}
	case isFound(c, r):
		s.lookAgain(req, c) // only its metadata tells whose it is
		s.share(req, c)
	}
	return r.Response, nil
}

// isFound reports a create of something that is there.
func isFound(c kubehttp.Call, r reply) bool {
	return c.Method == http.MethodPost && c.Subresource == "" && c.Name != "" &&
		r.StatusCode == http.StatusConflict && kubehttp.IsAlreadyExists(r.body)
}

func (s *Session) send(req *http.Request, c kubehttp.Call, body []byte) (reply, error) {
	req = req.Clone(req.Context()) // the transport may still be reading an earlier try
	kubehttp.SetRequestBody(req, body)
	before := s.answers.last(c)
	resp, answer, err := s.exchange(req, c)
	return reply{Response: resp, body: answer, before: before, manager: s.managerOf(req)}, err
}

// noteWrite puts a write into the inventory. It returns the object, if the answer shows one that is still there.
func (s *Session) noteWrite(c kubehttp.Call, r reply) (shown *metav1.ObjectMeta) {
	objects := kubehttp.ObjectsIn(r.body)
	s.recorder.Note(func(inv *inventory.Inventory) {
		if isFound(c, r) {
			inv.Found(c.Address)
		}
		if !r.succeeded() {
			return
		}
		for i := range objects {
			object, at := &objects[i], c.Address
			at.Name = cmp.Or(object.Name, at.Name)
			if c.Method == http.MethodDelete {
				inv.Deleted(at, object.UID)
				s.drift.Deleted(object)
				continue
			}
			s.noteEffect(c, r, object, inv.Touch(at))
			if object.ResourceVersion != r.base {
				s.drift.Changed(object)
				e := inv.Touch(at) // where the base is unknown, an earlier read may tell
				e.Changed = e.Changed || e.Last == nil || e.Last.ResourceVersion != object.ResourceVersion
			}
			switch c.Subresource {
			case "":
				inv.Wrote(at, object, r.StatusCode == http.StatusCreated, r.manager)
				shown = &object.ObjectMeta
			case "status":
				inv.Read(at, object)
			case "scale":
				inv.Touch(at).Written = true
			}
		}
	})
	return shown
}

// managerOf returns the field manager that the API server records for a write.
func (s *Session) managerOf(req *http.Request) string {
	agent, _, _ := strings.Cut(cmp.Or(req.UserAgent(), s.gateway.config.UserAgent, "Go-http-client"), "/")
	return cmp.Or(req.URL.Query().Get("fieldManager"), agent)
}

// withManager returns req with a field manager, unless the run has chosen one.
func withManager(req *http.Request, manager string) *http.Request {
	req = req.Clone(req.Context())
	if params := req.URL.Query(); !params.Has("fieldManager") {
		params.Set("fieldManager", manager)
		req.URL.RawQuery = params.Encode()
	}
	return req
}

// sibling returns another request to the object that req is about.
func sibling(req *http.Request, method, query string) *http.Request {
	other := req.Clone(req.Context())
	other.Method, other.URL.RawQuery = method, query
	kubehttp.SetRequestBody(other, nil)
	return other
}
