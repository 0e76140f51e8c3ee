package gateway

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"

	"github.com/playloop-io/playloop/internal/failure"
	"github.com/playloop-io/playloop/internal/live"
	"github.com/playloop-io/playloop/reconciler/internal/inventory"
	"github.com/playloop-io/playloop/reconciler/internal/kubehttp"
)

// share makes the owner a user of the object that a request was about, if another object's run has made that.
// It returns the server's answer if it has changed the object. A failure is noted, and does not fail the run's request.
func (s *Session) share(req *http.Request, c kubehttp.Call) (changed *reply) {
	if !s.stamps || s.stage != nil {
		return nil
	}
	var err error
	// Many objects may start at once, and all join the same child.
	patience := wait.Backoff{Steps: 8, Duration: 5 * time.Millisecond, Factor: 2, Jitter: 1}
	mayPass := func(err error) bool { return !apierrors.IsForbidden(err) && req.Context().Err() == nil }
	failed := retry.OnError(patience, mayPass, func() error {
		if err != nil {
			s.lookAgain(req, c)
		}
		changed, err = s.join(req, c)
		return err
	})
	if failed != nil && !apierrors.IsNotFound(failed) {
		s.noteUnshared(c, "may be deleted while this object uses it, since that could not be written on it: "+
			failure.Message(failure.Explain(failed)))
	}
	return changed
}

func (s *Session) join(req *http.Request, c kubehttp.Call) (*reply, error) {
	var entry inventory.Entry
	s.recorder.Note(func(inv *inventory.Inventory) { entry = *inv.Touch(c.Address) })
	user, joins := s.sharing.UserFor(&entry)
	if !joins {
		return nil, nil
	}
	before, after := entry.Last, entry.Last.DeepCopy()
	if !s.owner.IsUserOf(after) && !inventory.IsCrowded(after) {
		s.makeRoom(req.Context(), after)
	}
	user.Join(after)
	if s.recorder.Marker != nil && s.owner.IsUserOf(after) {
		if err := s.recorder.Marker.Enlist(req.Context(), c.Address, after); err != nil {
			return nil, err
		}
	}
	body := inventory.LockedPatch(before, after)
	if body == nil {
		return nil, nil
	}

	patch := s.requestTo(req, c.Address, http.MethodPatch, "fieldManager="+inventory.OwnerManager)
	patch.Header.Set("Content-Type", string(types.MergePatchType))
	defer s.drift.WillWrite(c.Address)()
	r, err := s.send(patch, c, body)
	if err != nil || !r.succeeded() {
		return nil, cmp.Or(err, errorIn(r))
	}
	for _, object := range kubehttp.ObjectsIn(r.body) {
		s.drift.Changed(&object)
		s.recorder.Note(func(inv *inventory.Inventory) { inv.Read(c.Address, &object) })
	}
	if inventory.IsCrowded(after) && !inventory.IsCrowded(before) {
		s.noteUnshared(c, fmt.Sprintf("is used by more than %d objects, and so is kept for good: "+
			"delete it by hand once the last of them is gone", inventory.MaxUsers))
	}
	if user.Holds && !user.IsReferencedBy(after) && len(after.OwnerReferences) > 0 {
		owner := after.OwnerReferences[0]
		s.noteUnshared(c, fmt.Sprintf("will be deleted with %s %s, since this object can have no ownerReference on it: "+
			"annotate it with %s=\"true\" if it must stay", owner.Kind, owner.Name, KeepAnnotation))
	}
	return &r, nil
}

// makeRoom takes the users that are gone off a child that has no room for another.
func (s *Session) makeRoom(ctx context.Context, child *metav1.ObjectMeta) {
	users := inventory.UsersOf(child)
	if len(users) < inventory.MaxUsers {
		return
	}
	for _, user := range users {
		// The garbage collector takes the reference off when its user goes.
		if !user.IsReferencedBy(child) &&
			live.IsGone(ctx, s.gateway.reader, s.gateway.mapper, user.Kind.GroupKind(), user.Key, user.UID) {
			user.Leave(child)
		}
	}
}

// lookAgain brings what the inventory has of an object up to date, if that can be read.
func (s *Session) lookAgain(req *http.Request, c kubehttp.Call) {
	found, _, err := s.look(s.requestTo(req, c.Address, http.MethodGet, ""), c)
	if err != nil || !found.known {
		return
	}
	s.recorder.Note(func(inv *inventory.Inventory) {
		if found.object == nil {
			inv.Missing(c.Address)
		} else {
			inv.Read(c.Address, &metav1.PartialObjectMetadata{ObjectMeta: *found.object})
		}
	})
}

// requestTo returns a request for one object, with the context and the headers of req.
func (s *Session) requestTo(req *http.Request, at inventory.Address, method, query string) *http.Request {
	other := sibling(req, method, query)
	other.URL.Path, other.URL.RawPath = kubehttp.Path(s.gateway.server.Path, at), ""
	other.Header.Set("Accept", runtime.ContentTypeJSON)
	return other
}

func (s *Session) noteUnshared(c kubehttp.Call, what string) {
	s.recorder.Note(func(inv *inventory.Inventory) {
		kind := cmp.Or(inv.Touch(c.Address).Kind, c.Resource.Resource)
		inv.Unshared = append(inv.Unshared, inventory.Name(kind, c.Namespace, c.Name)+" "+what)
	})
}

func errorIn(r reply) error {
	if r.Response == nil {
		return nil
	}
	status := metav1.Status{Code: int32(r.StatusCode), Message: r.Status}
	_ = json.Unmarshal(r.body, &status) // without a Status, the code is all there is
	return &apierrors.StatusError{ErrStatus: status}
}
