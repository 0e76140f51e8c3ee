package dryrun

import (
	"io"
	"net/http"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/playloop-io/playloop/reconciler/internal/inventory"
	"github.com/playloop-io/playloop/reconciler/internal/kubehttp"
)

// unstoredVersion is the resourceVersion of what a dry run has created. Clients refuse to update without one.
const unstoredVersion = "2"

func (x exchange) write() (answer *object, code int, err error) {
	var body []byte
	if x.req.Body != nil {
		body, err = io.ReadAll(x.req.Body)
		if err != nil {
			return nil, 0, err
		}
	}
	// The run's own dry run stores nothing, and neither does a question such as an access review.
	x.DryRun = !x.IsStored() || kubehttp.IsDryRun(x.req, body)
	switch {
	case x.req.Method == http.MethodDelete && x.Name == "":
		return x.deleteAll(body)
	case x.req.Method == http.MethodDelete:
		return x.delete(body)
	case x.req.Method == http.MethodPost:
		if sent, err := decode(body); err == nil {
			x.Name = sent.GetName()
		}
	}
	if !x.isAsStored() || x.isInStagedNamespace() || x.Subresource == "scale" || x.blindness() != "" {
		return x.writeAgain(body)
	}
	answer, code, err = x.writeFirst(body)
	if err != nil {
		if sent, wrong := decode(body); wrong == nil && x.excuse(err, sent) != "" {
			return x.writeAgain(body)
		}
	}
	return answer, code, err
}

// isAsStored reports an object that the run has not changed so far.
func (x exchange) isAsStored() bool {
	entry := x.objects[x.Key]
	return entry == nil || !entry.isOwner && !entry.statusWritten && !entry.isUnreal()
}

func (x exchange) isInStagedNamespace() bool {
	entry := x.objects[inventory.Key{Resource: schema.GroupResource{Resource: "namespaces"}, Name: x.Namespace}]
	return entry != nil && entry.stored == nil && entry.now != nil
}

// writeFirst is for an object that the run has not changed yet: the server's answer to a dry run is the truth.
func (x exchange) writeFirst(body []byte) (*object, int, error) {
	var stored *object
	if x.req.Method != http.MethodPost {
		var err error
		stored, err = x.current()
		if err != nil && !apierrors.IsNotFound(err) {
			return nil, 0, err
		}
	}
	answer, code, err := x.ask(x.req.Method, x.req.URL.Path, x.req.URL.Query(), x.req.Header.Get("Content-Type"), body)
	if err != nil {
		return nil, 0, err
	}
	x.keep(&staged{stored: stored, before: stored}, answer)
	return answer, code, nil
}

// keep makes obj what the run sees from now on.
func (x exchange) keep(entry *staged, obj *object) {
	if obj.GetResourceVersion() == "" {
		obj.SetResourceVersion(unstoredVersion)
	}
	if x.DryRun {
		return
	}
	if x.IsDefinition() && entry.stored == nil {
		establish(obj)
	}
	if entry.now == nil || !sameContent(entry.now, obj) || x.Subresource == "status" && !entry.isOwner {
		entry.written = time.Now()
	}
	if x.Apply {
		entry.appliers = append(entry.appliers, x.manager())
	}
	entry.now = obj.DeepCopy()
	entry.statusWritten = entry.statusWritten || x.Subresource == "status"
	x.put(x.keyOf(obj.Object), entry)
}

// writeAgain builds on an earlier write, of which the server knows nothing. So it
// works out the whole object here, and has the server judge that in one request.
func (x exchange) writeAgain(body []byte) (*object, int, error) {
	now, err := x.met()
	if err != nil {
		return nil, 0, err
	}
	entry := x.objects[x.Key]
	if entry == nil {
		entry = &staged{stored: now, before: now}
	}
	want, err := x.wanted(now.DeepCopy(), body)
	if err == nil && x.Subresource != "status" {
		want, err = x.judge(entry, now, want)
	}
	if err != nil {
		return nil, 0, err
	}
	x.noteSecondApply(entry, now)
	x.keep(entry, want)
	switch {
	case now == nil:
		return want, http.StatusCreated, nil
	case x.Subresource == "scale":
		want, err = x.scaleOf(want)
	}
	return want, http.StatusOK, err
}

// met returns the object that a write meets, or nil for a write that creates it.
func (x exchange) met() (*object, error) {
	isPost := x.req.Method == http.MethodPost
	if isPost && x.Name == "" {
		return nil, nil
	}
	now, err := x.current()
	switch mayCreate := x.Subresource == "" && (isPost || x.Apply); {
	case isPost && err == nil:
		return nil, apierrors.NewAlreadyExists(x.Resource, x.Name)
	case mayCreate && apierrors.IsNotFound(err):
		return nil, nil
	case isPost && (apierrors.IsForbidden(err) || apierrors.IsMethodNotSupported(err)): // some kinds can only be created
		return nil, nil
	}
	return now, err
}

// noteSecondApply is for an apply that may be meant to remove fields, which takes the server's books on managers.
func (x exchange) noteSecondApply(entry *staged, now *object) {
	if !x.Apply || now == nil || x.DryRun || x.Subresource != "" {
		return
	}
	hasApplied := func(books metav1.ManagedFieldsEntry) bool { return books.Manager == x.manager() }
	if slices.Contains(entry.appliers, x.manager()) || slices.ContainsFunc(now.GetManagedFields(), hasApplied) {
		x.omit("a server-side apply to " + x.subject() + " is shown without the fields that it may remove")
	}
}

func (x exchange) manager() string { return x.req.URL.Query().Get("fieldManager") }

// wanted returns the whole object that a write asks for.
func (x exchange) wanted(now *object, body []byte) (*object, error) {
	view, err := now, error(nil)
	if x.Subresource == "scale" {
		view, err = x.scaleOf(now)
		if err != nil {
			return nil, err
		}
	}
	want, err := applied(view, x.patchType(), body)
	switch {
	case err != nil:
		return nil, err
	case now == nil:
		return want, nil
	case x.Subresource == "scale":
		replicas, _, _ := unstructured.NestedInt64(want.Object, "spec", "replicas")
		return now, unstructured.SetNestedField(now.Object, replicas, "spec", "replicas")
	case x.Subresource == "status":
		now.Object["status"] = want.Object["status"]
		return now, nil
	}
	want.SetUID(now.GetUID())
	want.SetCreationTimestamp(now.GetCreationTimestamp())
	if status, has := now.Object["status"]; has && want.Object["status"] == nil {
		want.Object["status"] = status
	}
	return want, nil
}

// patchType is empty for a write of the whole object.
func (x exchange) patchType() types.PatchType {
	if x.req.Method != http.MethodPatch {
		return ""
	}
	return types.PatchType(kubehttp.MediaType(x.req.Header))
}

func (x exchange) delete(body []byte) (*object, int, error) {
	now, err := x.current()
	if err != nil {
		return nil, 0, err
	}
	entry := x.objects[x.Key]
	if entry == nil {
		entry = &staged{stored: now, before: now}
	}
	switch why := x.blindness(); {
	case entry.stored == nil || entry.replaced:
	case why != "":
		x.omit("the server was not asked whether " + x.subject() + " may be deleted: " + why)
	default:
		// With a body, the server ignores the options in the URL. So the run's own body is never passed on.
		options := kubehttp.DeleteOptionsIn(body)
		options.APIVersion, options.Kind, options.DryRun = "v1", "DeleteOptions", []string{metav1.DryRunAll}
		body, _ = json.Marshal(options) // plain fields
		if _, _, err := x.ask(http.MethodDelete, x.path(x.Namespace, x.Name), nil, "", body); err != nil {
			return nil, 0, err
		}
	}
	if !x.DryRun {
		entry.now, entry.replaced, entry.pruned, entry.written = nil, true, x.pruning, time.Now()
		entry.appliers = nil
		x.put(x.Key, entry)
	}
	return now, http.StatusOK, nil
}

func (x exchange) deleteAll(body []byte) (*object, int, error) {
	list, err := x.list(x.stagedWithin())
	if err != nil {
		return nil, 0, err
	}
	items, _ := list.Object["items"].([]any)
	for _, item := range items {
		x.Key = x.keyOf(item)
		if _, _, err := x.delete(body); err != nil && !apierrors.IsNotFound(err) {
			return nil, 0, err
		}
	}
	return list, http.StatusOK, nil
}
