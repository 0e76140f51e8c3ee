package gateway

import (
	"fmt"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/playloop-io/playloop/reconciler/internal/inventory"
	"github.com/playloop-io/playloop/reconciler/internal/kubehttp"
)

// stampNew puts the owner into a POST, and gives c the name that the body has.
func (s *Session) stampNew(req *http.Request, c *kubehttp.Call, body []byte) (*http.Request, []byte) {
	if s.marks(*c) { // a name that nobody has who copies the child
		req = withManager(req, inventory.OwnerManager)
	}
	stamped, err := kubehttp.EditMetadata(body, req.Header, func(child *metav1.ObjectMeta) {
		c.Name = child.Name
		if s.stamps {
			s.claim(child, req, *c)
		}
	})
	if err != nil {
		return req, body // the API server says best what is wrong with it
	}
	return req, stamped
}

// claim makes the object in a request that creates it a child of the owner.
func (s *Session) claim(child *metav1.ObjectMeta, req *http.Request, c kubehttp.Call) {
	s.owner.Claim(child, c.Namespace)
	if s.marks(c) {
		s.mark().Put(child, c.Key, s.managerOf(req))
	}
}

func (s *Session) marks(c kubehttp.Call) bool {
	return s.stamps && s.recorder.Marker != nil && !c.IsEvent()
}

func (s *Session) mark() inventory.Mark { return s.recorder.Marker.Mark() }

// declare comes before a create. It returns the answer for the run if the child could not be found again to be pruned.
func (s *Session) declare(req *http.Request, c kubehttp.Call) (refused *http.Response) {
	if !s.marks(c) || c.DryRun {
		return nil
	}
	err := s.recorder.Marker.Declare(req.Context(), c.Address)
	if err == nil {
		return nil
	}
	why := fmt.Errorf("the object that would own it could not be told of it, for pruning: %w", err)
	answer := apierrors.NewInternalError(why)
	if apierrors.IsForbidden(err) {
		answer = apierrors.NewForbidden(c.Resource, c.Name, why)
	}
	return kubehttp.Refusal(sibling(req, req.Method, ""), answer)
}

// catchUpLock moves the run's lock on its own object past the writes that declare has made to it.
func (s *Session) catchUpLock(req *http.Request, c kubehttp.Call, body []byte) []byte {
	if s.recorder.Marker == nil || c.Name != s.owner.Key.Name || c.Resource.Group != s.owner.Kind.Group {
		return body
	}
	moved, err := kubehttp.EditMetadata(body, req.Header, func(next *metav1.ObjectMeta) {
		next.ResourceVersion = s.recorder.Marker.Current(next.ResourceVersion)
	})
	if err != nil {
		return body
	}
	return moved
}

// amend does what could not go into the run's own write. It releases a child that the run has marked to be kept,
// and completes the mark of a new one. It answers with the patched object, so that the run has its current version.
func (s *Session) amend(req *http.Request, c kubehttp.Call, r reply, child *metav1.ObjectMeta) (*http.Response, error) {
	var body []byte
	mustRelease := s.owner.MustRelease(child)
	switch {
	case mustRelease:
		body = s.owner.ReleasePatch(child)
	case r.StatusCode == http.StatusCreated && s.marks(c) && s.mark().ProofOn(child, c.Key) == inventory.Provisional:
		body = s.mark().Patch(child, c.Key)
	default:
		return r.Response, nil
	}
	patch := sibling(req, http.MethodPatch, "fieldManager="+inventory.OwnerManager)
	patch.Header.Set("Content-Type", string(types.MergePatchType))
	if c.Method == http.MethodPost {
		patch.URL, c.Method = patch.URL.JoinPath(c.Name), http.MethodPatch
	}
	defer s.drift.WillWrite(c.Address)()
	amended, err := s.send(patch, c, body)
	switch {
	case err == nil && amended.succeeded():
		s.noteWrite(c, amended)
		kubehttp.SetResponseBody(r.Response, amended.body)
	case !mustRelease: // the end of the run tries again, and tells
	case err != nil || amended.StatusCode != http.StatusConflict || s.drift == nil: // after a conflict, so does the tracker
		return amended.Response, err
	}
	return r.Response, nil
}
