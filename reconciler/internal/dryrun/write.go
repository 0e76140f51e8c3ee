package dryrun

import (
	"bytes"
	"io"
	"net/http"
	"net/url"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/uuid"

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
	x.DryRun = !x.IsStored() || kubehttp.IsDryRun(x.req, body) && !IsCheckMode(x.req)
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
	if x.objects[x.Key] == nil && !x.isInStagedNamespace() && x.Subresource != "scale" {
		return x.writeFirst(body)
	}
	return x.writeAgain(body)
}

func (x exchange) isInStagedNamespace() bool {
	entry := x.objects[inventory.Key{Resource: schema.GroupResource{Resource: "namespaces"}, Name: x.Namespace}]
	return entry != nil && entry.stored == nil && entry.now != nil
}

// writeFirst is for an object that the run has not written yet: the server's answer to a dry run is the truth.
func (x exchange) writeFirst(body []byte) (*object, int, error) {
	var stored *object
	if x.req.Method != http.MethodPost {
		var err error
		if stored, err = x.current(); err != nil && !apierrors.IsNotFound(err) {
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
	if !x.DryRun {
		entry.now = obj.DeepCopy()
		x.put(x.keyOf(obj.Object), entry)
	}
}

// writeAgain builds on an earlier write, of which the server knows nothing. So it
// works out the whole object here, and has the server judge that in one request.
func (x exchange) writeAgain(body []byte) (*object, int, error) {
	now, err := (*object)(nil), error(nil)
	if x.Name != "" {
		now, err = x.current()
	}
	isCreate := now == nil && x.Subresource == "" &&
		(x.req.Method == http.MethodPost || x.patchType() == types.ApplyYAMLPatchType)
	switch {
	case err != nil && (!apierrors.IsNotFound(err) || !isCreate):
		return nil, 0, err
	case now != nil && x.req.Method == http.MethodPost:
		return nil, 0, apierrors.NewAlreadyExists(x.Resource, x.Name)
	}
	entry := x.objects[x.Key]
	if entry == nil {
		entry = &staged{stored: now, before: now}
	}
	want, err := x.wanted(now, body)
	if err != nil {
		return nil, 0, err
	}
	switch {
	case x.Subresource == "status":
	case entry.stored != nil && !entry.replaced:
		want, err = x.judgeUpdate(entry.stored, want)
	default:
		want, err = x.judgeCreate(want, now)
	}
	if err != nil {
		return nil, 0, err
	}
	if x.keep(entry, want); x.Subresource == "scale" {
		want, err = x.scaleOf(want)
	}
	if isCreate {
		return want, http.StatusCreated, err
	}
	return want, http.StatusOK, err
}

// wanted returns the whole object that a write asks for.
func (x exchange) wanted(now *object, body []byte) (*object, error) {
	view, err := now, error(nil)
	if x.Subresource == "scale" {
		if view, err = x.scaleOf(now); err != nil {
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

func (x exchange) manager() url.Values {
	return url.Values{"fieldManager": x.req.URL.Query()["fieldManager"]}
}

func (x exchange) judgeUpdate(stored, want *object) (*object, error) {
	const mergePatch = string(types.MergePatchType)
	patch, err := difference(stored, want)
	if err != nil {
		return nil, err
	}
	judged, _, err := x.ask(http.MethodPatch, x.path(x.Namespace, x.Name), x.manager(), mergePatch, patch)
	return judged, err
}

// judgeCreate has the server default and validate an object that it does not have. Where its namespace
// is missing or its name is taken, it asks under another. An object that was staged before keeps its UID.
func (x exchange) judgeCreate(want, earlier *object) (*object, error) {
	sent, name := want.DeepCopy(), want.GetName()
	sent.SetResourceVersion("")
	sent.SetManagedFields(nil)
	if sent.SetNamespace(x.Namespace); x.isInStagedNamespace() {
		sent.SetNamespace(x.SpareNamespace)
	}
	create := func() (*object, error) {
		body, _ := json.Marshal(sent) // it came from JSON
		judged, _, err := x.ask(http.MethodPost, x.path(sent.GetNamespace(), ""), x.manager(), "", body)
		return judged, err
	}
	judged, err := create()
	if apierrors.IsAlreadyExists(err) {
		sent.SetName("p" + rand.String(20))
		if judged, err = create(); err == nil { // the server may have copied the name into labels
			body, _ := json.Marshal(judged)
			judged, err = decode(bytes.ReplaceAll(body, []byte(sent.GetName()), []byte(name)))
		}
	}
	switch {
	case err == nil:
	case earlier != nil && !apierrors.IsBadRequest(err), x.isInStagedNamespace() && apierrors.IsForbidden(err):
		// What the server filled in the first time, such as a Job's selector, it may refuse from us.
		judged = want
		judged.SetUID(uuid.NewUUID())
	default:
		return nil, err
	}
	if judged.SetNamespace(x.Namespace); earlier != nil {
		judged.SetUID(earlier.GetUID())
		if status, has := want.Object["status"]; has {
			judged.Object["status"] = status
		}
	}
	return judged, nil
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
	if entry.stored != nil && !entry.replaced {
		// With a body, the server ignores the options in the URL. So the run's own body is never passed on.
		options := kubehttp.DeleteOptionsIn(body)
		options.APIVersion, options.Kind, options.DryRun = "v1", "DeleteOptions", []string{metav1.DryRunAll}
		body, _ = json.Marshal(options) // plain fields
		if _, _, err := x.ask(http.MethodDelete, x.path(x.Namespace, x.Name), nil, "", body); err != nil {
			return nil, 0, err
		}
	}
	if !x.DryRun {
		entry.now, entry.replaced, entry.pruned = nil, true, x.pruning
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
