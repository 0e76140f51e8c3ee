package gateway

import (
	"bytes"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/playloop-io/playloop/reconciler/internal/inventory"
	"github.com/playloop-io/playloop/reconciler/internal/kubehttp"
)

const (
	// lockedTries bounds the chase after an object that keeps changing. The last try has no lock.
	lockedTries = 4
	// noVersion is a resourceVersion that no object has, so a write under that lock can only create.
	noVersion = "1"
)

// stored is what a PUT or a PATCH is about to meet.
type stored struct {
	known  bool
	object *metav1.ObjectMeta // nil if there is none
}

func (st stored) version() string {
	if st.object == nil {
		return noVersion
	}
	return st.object.ResourceVersion
}

// update sends a PUT or a PATCH. Two things depend on what it meets: the owner that goes into its body, and whether
// the version in its answer is the run's own. So it finds that out first, and locks the write to what it found.
func (s *Session) update(req *http.Request, c kubehttp.Call, body []byte) (reply, error) {
	needsOwner := c.Apply && c.Subresource == "" || c.Method == http.MethodPut && c.Subresource == "" && s.stamps
	needsOwner = needsOwner || s.stamps && c.Subresource == "" && replacesOwners(req, body)
	if !needsOwner && (c.DryRun || !c.IsView() || s.drift == nil) {
		return s.send(req, c, body)
	}
	if !needsOwner && !s.drift.Follows(c.Address) {
		return s.sendUnfollowed(req, c, body)
	}
	body = s.catchUpLock(req, c, body)
	ownLock := kubehttp.LockIn(body, req.Header)
	st := s.remembered(c)
	if ownLock != "" && !needsOwner && !st.known {
		r, err := s.send(req, c, body)
		r.base = ownLock
		return r, err
	}
	// A PUT without a lock gets none, since some kinds refuse such a PUT. Its look must then be fresh.
	if ownLock != "" && needsOwner && ownLock != st.version() || ownLock == "" && c.Method == http.MethodPut {
		st = stored{}
	}

	var conflict reply
	for try := 1; ; try++ {
		if !st.known {
			var refused reply
			var err error
			st, refused, err = s.look(req, c)
			if needsOwner && (err != nil || refused.Response != nil) {
				return refused, err
			}
			if conflict.Response != nil && st.known && st.version() == conflict.base { // it is the run's own
				return conflict, nil
			}
		}
		lock := ownLock == "" && st.known && try < lockedTries && !s.wouldStoreLock(req, c, body, st)
		r, locked, err := s.sendOver(req, c, body, st, lock)
		switch {
		case err != nil || !locked:
			if ownLock != "" {
				r.base = ownLock
			}
			return r, err
		case r.StatusCode == http.StatusConflict:
			conflict, st = r, stored{}
		case st.object == nil && !r.succeeded() && bytes.Contains(r.body, []byte("resourceVersion")):
			try = lockedTries // not every server takes a lock on a create
		default:
			return r, nil
		}
	}
}

// sendUnfollowed needs no lock, since nobody asks whose change it was. It looks first only so that a write
// which changes nothing is not shown as a change.
func (s *Session) sendUnfollowed(req *http.Request, c kubehttp.Call, body []byte) (reply, error) {
	ownLock := kubehttp.LockIn(body, req.Header)
	if ownLock == "" && s.answers.last(c) == nil {
		_, _, _ = s.look(req, c) // the write goes on without it
	}
	r, err := s.send(req, c, body)
	r.base = ownLock
	return r, err
}

// sendOver sends a write with the owner that fits the stored object, and reports whether it went under a lock.
func (s *Session) sendOver(
	req *http.Request, c kubehttp.Call, body []byte, st stored, lock bool,
) (_ reply, locked bool, _ error) {
	req = req.Clone(req.Context())
	if st.known && st.object == nil && c.MayCreate() {
		if refused := s.declare(req, c); refused != nil {
			return reply{Response: refused}, false, nil
		}
	}
	if st.known {
		locked = lock && (st.object == nil && c.MayCreate() || st.object != nil && c.Method == http.MethodPatch)
		edited, err := s.prepare(req, c, body, st, locked)
		locked = locked && err == nil
		if err == nil { // or else the API server says best what is wrong with it
			body = edited
		}
	}
	if s.changesForeign(c, st) {
		req = withManager(req, s.owner.Manager())
	}
	r, err := s.send(req, c, body)
	r.base = st.version()
	return r, locked, err
}

// wouldStoreLock reports an apply whose whole body the API server copies into an annotation, to ease kubectl's move from client-side apply.
func (s *Session) wouldStoreLock(req *http.Request, c kubehttp.Call, body []byte, st stored) bool {
	const lastApplied = corev1.LastAppliedConfigAnnotation
	return c.Apply && s.managerOf(req) == "kubectl" &&
		(st.object != nil && st.object.Annotations[lastApplied] != "" || bytes.Contains(body, []byte(lastApplied)))
}

// replacesOwners reports a merge patch that may have a list of owners, which takes the place of the stored one.
func replacesOwners(req *http.Request, body []byte) bool {
	return kubehttp.MediaType(req.Header) == string(types.MergePatchType) &&
		bytes.Contains(body, []byte(`"ownerReferences"`))
}

// changesForeign reports an update of what the owner does not own. An apply needs no trace, since it is always sent.
func (s *Session) changesForeign(c kubehttp.Call, st stored) bool {
	return s.stamps && c.Subresource == "" && !c.Apply && st.object != nil && !s.owner.Owns(st.object) &&
		st.object.UID != s.owner.UID
}

func (s *Session) prepare(req *http.Request, c kubehttp.Call, body []byte, st stored, lock bool) ([]byte, error) {
	if kubehttp.MediaType(req.Header) == string(types.JSONPatchType) {
		if !lock {
			return body, nil
		}
		return kubehttp.LockJSONPatch(body, st.version())
	}
	return kubehttp.EditMetadata(body, req.Header, func(next *metav1.ObjectMeta) {
		fromRead := next.ResourceVersion != ""
		switch {
		case !c.MayCreate():
			// A list from a template knows nothing of other users. An empty one means to drop all owners.
			if st.object != nil && len(next.OwnerReferences) > 0 && !fromRead && replacesOwners(req, body) {
				inventory.KeepUsers(next, st.object)
			}
		case st.object == nil && s.stamps:
			s.claim(next, req, c)
		case st.object == nil, !s.stamps && !c.Apply:
		case s.owner.Owns(st.object): // also in a cleanup, since an apply drops what it leaves out
			// The run has not seen that it is kept, and so cannot mean to drop that.
			if inventory.IsKept(st.object) && !c.Apply && !s.owner.Owns(next) {
				metav1.SetMetaDataAnnotation(next, KeepAnnotation, "true")
			}
			s.owner.KeepOwned(next, st.object)
			inventory.KeepMark(next, st.object)
			inventory.KeepUsers(next, st.object)
		case st.object.UID != s.owner.UID:
			s.owner.KeepForeign(next, st.object, fromRead && !c.Apply)
			inventory.KeepMark(next, st.object)
			inventory.KeepUsers(next, st.object)
		}
		if s.changesForeign(c, st) && len(st.object.ManagedFields)+len(next.ManagedFields) == 0 {
			// The server records no manager on an object that has none yet, such as one that was created empty.
			next.ManagedFields = []metav1.ManagedFieldsEntry{{
				Manager: s.owner.Manager(), Operation: metav1.ManagedFieldsOperationUpdate,
				APIVersion: c.GroupVersionResource().GroupVersion().String(),
				FieldsType: "FieldsV1", FieldsV1: metav1.NewFieldsV1("{}"),
			}}
		}
		if lock {
			next.ResourceVersion = st.version()
		}
		if lock && c.Apply && st.object != nil && next.UID == "" { // a version alone does not stop an apply from creating
			next.UID = st.object.UID
		}
	})
}

// remembered returns what the run last saw of an object, which saves a look if it still holds.
func (s *Session) remembered(c kubehttp.Call) (st stored) {
	s.recorder.Note(func(inv *inventory.Inventory) {
		e := inv.Touch(c.Address)
		st = stored{known: e.Last != nil || e.Absent && c.MayCreate(), object: e.Last}
	})
	return st
}

// look reads the object that a write is for. An answer that is worth a retry comes back as refused.
func (s *Session) look(write *http.Request, c kubehttp.Call) (_ stored, refused reply, err error) {
	get := sibling(write, http.MethodGet, "")
	get.Header.Set("Accept", runtime.ContentTypeJSON)
	r, err := s.send(get, c, nil)
	switch {
	case err != nil || r.StatusCode != http.StatusForbidden:
	case c.Method == http.MethodPatch: // the run may change what it may not get
		get.Method, get.URL.RawQuery = http.MethodPatch, "dryRun=All"
		get.Header.Set("Content-Type", string(types.MergePatchType))
		r, err = s.send(get, c, []byte("{}"))
	default:
		r.Response, err = s.gateway.transport.RoundTrip(get)
		if err == nil {
			r.body, err = kubehttp.Buffer(r.Response)
		}
	}
	if err != nil {
		return stored{}, reply{}, err
	}
	switch found := kubehttp.ObjectsIn(r.body); {
	case r.succeeded() && len(found) == 1:
		return stored{known: true, object: &found[0].ObjectMeta}, reply{}, nil
	case r.StatusCode == http.StatusNotFound:
		return stored{known: true}, reply{}, nil
	case isTransient(r.Response), c.Apply:
		return stored{}, r, nil
	}
	return stored{}, reply{}, nil
}
