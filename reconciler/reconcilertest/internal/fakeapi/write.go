package fakeapi

import (
	"cmp"
	"encoding/base64"
	"errors"
	"io"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

func (r request) isApply() bool {
	return r.Header.Get("Content-Type") == string(types.ApplyYAMLPatchType)
}

func (r request) invalid(problem *field.Error) error {
	return apierrors.NewInvalid(r.kind.GroupKind(), r.Name, field.ErrorList{problem})
}

func (r request) conflict(why string) error {
	return apierrors.NewConflict(r.Resource.GroupResource(), r.Name, errors.New(why))
}

func (s *server) write(w http.ResponseWriter, r request) error {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.Method == http.MethodDelete {
		return s.delete(w, r, body)
	}
	var old *unstructured.Unstructured
	if r.Verb != "create" {
		old, err = s.find(r)
		mayCreate := r.isApply() && r.Subresource == ""
		if err != nil && (!mayCreate || !apierrors.IsNotFound(err)) {
			return err
		}
	}
	obj, err := s.proposed(r, old, body)
	if err != nil {
		return err
	}
	code := http.StatusOK
	if old == nil {
		code = http.StatusCreated
		err = s.create(r, obj)
	} else {
		obj, err = s.update(r, old, obj)
	}
	if err == nil {
		reply(w, code, as(r, obj))
	}
	return err
}

// proposed returns the object as a request would have it, with the managers of its fields.
func (s *server) proposed(r request, old *unstructured.Unstructured, body []byte) (*unstructured.Unstructured, error) {
	managers, err := r.kind.fieldManager(r.Subresource)
	if err != nil {
		return nil, err
	}
	live := cmp.Or(old, r.kind.empty()).DeepCopy()
	var obj *unstructured.Unstructured
	switch {
	case r.isApply():
		obj, err = s.apply(r, managers, live, body)
	case r.Verb == "patch":
		obj, err = patch(r, live, body)
	default:
		obj, err = s.decode(r, body)
	}
	if err != nil {
		return nil, err
	}
	obj.SetGroupVersionKind(r.kind.GroupVersionKind)
	if namespace := obj.GetNamespace(); namespace != "" && r.kind.namespaced && namespace != r.Namespace {
		return nil, errors.New("the namespace of the provided object does not match the namespace sent on the request")
	}
	if r.Name != "" && obj.GetName() != r.Name {
		return nil, errors.New("the name of the object does not match the name on the URL")
	}
	obj.SetNamespace(r.Namespace)
	obj, err = r.kind.normalize(obj)
	if err != nil {
		return nil, err
	}
	if r.kind.builtIn && r.kind.Kind == "Secret" {
		storeStringData(obj)
	}
	if r.isApply() {
		return obj, nil
	}
	agent, _, _ := strings.Cut(r.UserAgent(), "/")
	return managers.UpdateNoErrors(live, obj, cmp.Or(r.URL.Query().Get("fieldManager"), agent)).(*unstructured.Unstructured), nil
}

func (s *server) decode(r request, body []byte) (*unstructured.Unstructured, error) {
	if r.Header.Get("Content-Type") != runtime.ContentTypeProtobuf {
		return decodeText(body)
	}
	typed, err := runtime.Decode(s.decoder, body)
	if err != nil {
		return nil, err
	}
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(typed)
	return &unstructured.Unstructured{Object: content}, err
}

func storeStringData(secret *unstructured.Unstructured) {
	plain, _, _ := unstructured.NestedStringMap(secret.Object, "stringData")
	for name, value := range plain { // normalize has seen that data is a map
		_ = unstructured.SetNestedField(secret.Object, base64.StdEncoding.EncodeToString([]byte(value)), "data", name)
	}
	delete(secret.Object, "stringData")
}

func (s *server) create(r request, obj *unstructured.Unstructured) error {
	if obj.GetName() == "" && obj.GetGenerateName() != "" {
		obj.SetName(obj.GetGenerateName() + rand.String(5))
	}
	r.Name = obj.GetName()
	switch {
	case r.Name == "":
		return r.invalid(field.Required(field.NewPath("metadata", "name"), "name or generateName is required"))
	case obj.GetResourceVersion() != "" && !r.isApply():
		return apierrors.NewInternalError(errors.New("resourceVersion should not be set on objects to be created"))
	case obj.GetUID() != "" && r.isApply():
		return r.conflict("uid mismatch: no existing object was found")
	case s.objects[r.key()] != nil:
		return apierrors.NewAlreadyExists(r.Resource.GroupResource(), r.Name)
	}
	keepSystemFields(obj, r.kind.empty())
	obj.SetUID(uuid.NewUUID())
	obj.SetCreationTimestamp(metav1.Now())
	if r.kind.hasGeneration() {
		obj.SetGeneration(1)
	}
	if r.kind.hasStatus && r.kind.Kind != "Node" { // a kubelet registers with its status
		delete(obj.Object, "status")
	}
	if !r.URL.Query().Has("dryRun") {
		s.commit(r.key(), obj, false)
	}
	return nil
}

// keepSystemFields gives obj what only the server may set, as old has it.
func keepSystemFields(obj, old *unstructured.Unstructured) {
	obj.SetUID(old.GetUID())
	obj.SetResourceVersion(old.GetResourceVersion())
	obj.SetGeneration(old.GetGeneration())
	obj.SetCreationTimestamp(old.GetCreationTimestamp())
	obj.SetDeletionTimestamp(old.GetDeletionTimestamp())
	obj.SetDeletionGracePeriodSeconds(old.GetDeletionGracePeriodSeconds())
}

func (s *server) update(r request, old, obj *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	if err := checkUpdate(r, old, obj); err != nil {
		return nil, err
	}
	if r.Subresource == "status" {
		proposed := obj
		obj = old.DeepCopy()
		obj.SetManagedFields(proposed.GetManagedFields())
		copyStatus(obj, proposed)
	} else if r.kind.hasStatus {
		copyStatus(obj, old)
	}
	keepSystemFields(obj, old)
	if r.kind.hasGeneration() && !reflect.DeepEqual(specOf(obj), specOf(old)) {
		obj.SetGeneration(old.GetGeneration() + 1)
	}
	if reflect.DeepEqual(content(r, obj), content(r, old)) {
		return old, nil
	}
	if !r.URL.Query().Has("dryRun") {
		s.commit(r.key(), obj, obj.GetDeletionTimestamp() != nil && len(obj.GetFinalizers()) == 0)
	}
	return obj, nil
}

func checkUpdate(r request, old, obj *unstructured.Unstructured) error {
	metadata := field.NewPath("metadata")
	isOtherObject := obj.GetUID() != "" && obj.GetUID() != old.GetUID()
	isNew := func(finalizer string) bool { return !slices.Contains(old.GetFinalizers(), finalizer) }
	switch {
	case isOtherObject && r.Verb == "update":
		return r.conflict("the UID in the precondition does not match the UID in record")
	case obj.GetResourceVersion() != "" && obj.GetResourceVersion() != old.GetResourceVersion():
		return r.conflict("the object has been modified; please apply your changes to the latest version and try again")
	case isOtherObject:
		return r.invalid(field.Invalid(metadata.Child("uid"), obj.GetUID(), "field is immutable"))
	case obj.GetResourceVersion() == "" && r.Verb == "update" && !r.kind.builtIn:
		return r.invalid(field.Invalid(metadata.Child("resourceVersion"), 0, "must be specified for an update"))
	case old.GetDeletionTimestamp() != nil && slices.ContainsFunc(obj.GetFinalizers(), isNew):
		return r.invalid(
			field.Forbidden(metadata.Child("finalizers"), "no new finalizers can be added if the object is being deleted"),
		)
	}
	return nil
}

func copyStatus(to, from *unstructured.Unstructured) {
	delete(to.Object, "status")
	if status, found := from.Object["status"]; found {
		to.Object["status"] = status
	}
}

func specOf(obj *unstructured.Unstructured) map[string]any {
	spec := maps.Clone(obj.Object)
	delete(spec, "metadata")
	delete(spec, "status")
	return spec
}

// content is what decides whether a write has changed anything: all but the times of the managers.
func content(r request, obj *unstructured.Unstructured) map[string]any {
	managers := obj.GetManagedFields()
	for i := range managers {
		managers[i].Time = nil
	}
	obj = obj.DeepCopy()
	obj.SetManagedFields(managers)
	if normal, err := r.kind.normalize(obj); err == nil {
		return normal.Object
	}
	return obj.Object
}
