package gateway

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
)

// ownerManager holds the owner of an applied child, so that the run's next apply does not drop it.
const ownerManager = "playloop-owner"

// stamp puts the owner into a POST, and keeps it across a PUT.
func (s *Session) stamp(req *http.Request, c call, body []byte) ([]byte, error) {
	if !s.stamps || !c.mayCreate() || c.apply {
		return body, nil
	}
	if c.method == http.MethodPut {
		if owned, err := s.ownsExisting(req); err != nil || !owned {
			return body, err
		}
	}
	if stamped, err := editOwners(body, req.Header, func(child *metav1.ObjectMeta) { s.owner.mark(child, c.namespace) }); err == nil {
		return stamped, nil
	}
	return body, nil // the API server says best what is wrong with it
}

// ownsExisting reads the object that a PUT would replace.
func (s *Session) ownsExisting(put *http.Request) (bool, error) {
	get := sibling(put.Context(), put, http.MethodGet, "")
	get.Header.Set("Accept", "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json")
	resp, body, err := s.exchange(get, call{})
	if err == nil && resp.StatusCode == http.StatusForbidden { // the run may update what it may not get
		if resp, err = s.gateway.transport.RoundTrip(get); err == nil {
			body, err = buffer(resp)
		}
	}
	if err != nil {
		return false, err
	}
	if transient(resp) {
		return false, fmt.Errorf("reading the owner of the object to replace: %s", resp.Status)
	}
	existing := objectsIn(body)
	return len(existing) == 1 && s.owner.owns(existing[0].ObjectMeta), nil
}

// afterWrite gives an object that was written its right owner if it lacks that.
func (s *Session) afterWrite(req *http.Request, c call, resp *http.Response, written []metav1.PartialObjectMetadata) (*http.Response, error) {
	if !s.stamps || len(written) != 1 || c.subresource != "" || c.method == http.MethodDelete {
		return resp, nil
	}
	child := written[0]
	// Only the answer tells whether an apply or a PUT created the object or found it.
	created := resp.StatusCode == http.StatusCreated && c.method != http.MethodPost
	owned := s.owner.owns(child.ObjectMeta)
	if owned && s.notes.needsWatch(c) {
		s.notes.watch(req.Context(), c)
	}
	if kept := isKept(child.Annotations) && s.owner.referencedBy(child.OwnerReferences); kept || created && !owned {
		return s.mendOwner(req, c, resp, child)
	}
	return resp, nil
}

// mendOwner patches the owner in, and answers with the patched object so that the run has its current version.
func (s *Session) mendOwner(req *http.Request, c call, resp *http.Response, child metav1.PartialObjectMetadata) (*http.Response, error) {
	// A child left without an owner would never get one, so this outlasts the caller's patience.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(req.Context()), 10*time.Second)
	defer cancel()
	patch := sibling(ctx, req, http.MethodPatch, "fieldManager="+ownerManager)
	patch.Header.Set("Content-Type", string(types.MergePatchType))
	var answer []byte
	patience := wait.Backoff{Steps: 6, Duration: 100 * time.Millisecond, Factor: 2}
	err := retry.OnError(patience, func(error) bool { return ctx.Err() == nil }, func() error {
		setRequestBody(patch, s.owner.patch(child.ObjectMeta))
		patched, body, err := s.exchange(patch, c)
		if answer = body; err == nil && transient(patched) {
			return apierrors.NewGenericServerResponse(patched.StatusCode, "patch", c.resource.GroupResource(), c.name, "", 0, false)
		}
		if err == nil && patched.StatusCode != http.StatusOK {
			resp = patched
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("%s %s was written, but setting its owner failed: %w", c.resource.Resource, c.name, err)
	}
	s.notes.didWrite(c, objectsIn(answer), nil)
	setResponseBody(resp, answer)
	return resp, nil
}

// patch returns the merge patch that makes child o's. The UID in it refuses a namesake.
func (o owner) patch(child metav1.ObjectMeta) []byte {
	marked := child.DeepCopy()
	o.mark(marked, child.Namespace)
	metadata := map[string]any{"uid": child.UID}
	if len(marked.OwnerReferences) != len(child.OwnerReferences) {
		metadata["ownerReferences"] = marked.OwnerReferences
	}
	if !o.referencedBy(marked.OwnerReferences) {
		metadata["annotations"] = map[string]string{ownerNameAnnotation: o.key.String(), ownerKindAnnotation: o.kind.GroupKind().String()}
	}
	patch, _ := json.Marshal(map[string]any{"metadata": metadata}) // plain fields
	return patch
}

// sibling returns another request to the object that req is about.
func sibling(ctx context.Context, req *http.Request, method, query string) *http.Request {
	other := req.Clone(ctx)
	other.Method, other.URL.RawQuery = method, query
	setRequestBody(other, nil)
	return other
}

func transient(resp *http.Response) bool {
	return resp.StatusCode == http.StatusTooManyRequests || resp.StatusCode >= http.StatusInternalServerError
}
