// Package fakeapi is a small API server in memory, so that a manager, its cache and the gateway work on it as they are.
package fakeapi

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"

	"github.com/playloop-io/playloop/reconciler/reconcilertest/internal/apicall"
)

type server struct {
	store
	kinds     map[schema.GroupVersionResource]*kind
	decoder   runtime.Decoder
	discovery *http.ServeMux
	fail      func(error)
}

// request is one about a kind that is served.
type request struct {
	*http.Request
	apicall.Call
	kind *kind
}

func (r request) key() key { return key{r.Resource.GroupResource(), r.Namespace, r.Name} }

// New returns an empty API for the kinds of a scheme. It calls fail for a request that it cannot answer rightly.
func New(scheme *runtime.Scheme, fail func(error)) http.Handler {
	s := &server{
		store: newStore(), kinds: kindsOf(scheme), decoder: serializer.NewCodecFactory(scheme).UniversalDeserializer(),
		discovery: http.NewServeMux(), fail: fail,
	}
	served := map[schema.GroupVersion][]metav1.APIResource{}
	for _, k := range s.kinds {
		resource := metav1.APIResource{Name: k.resource.Resource, Kind: k.Kind, Namespaced: k.namespaced}
		served[k.GroupVersion()] = append(served[k.GroupVersion()], resource)
		if k.hasStatus {
			resource.Name += "/status"
			served[k.GroupVersion()] = append(served[k.GroupVersion()], resource)
		}
	}
	serveDiscovery(s.discovery, served)
	return s
}

func (s *server) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	r := request{Request: req, Call: apicall.Parse(req)}
	if r.IsDiscovery() {
		s.discovery.ServeHTTP(w, req)
		return
	}
	r.kind = s.kinds[r.Resource]
	if err := s.route(w, r); err != nil {
		refuse(w, err)
	}
}

func (s *server) route(w http.ResponseWriter, r request) error {
	switch {
	case r.kind == nil, r.Subresource == "status" && !r.kind.hasStatus:
		return apierrors.NewNotFound(r.Resource.GroupResource(), r.Name)
	case r.Subresource != "" && r.Subresource != "status":
		return s.cannot("serve the subresource " + r.Subresource)
	case r.kind.namespaced && r.Namespace == "" && r.Verb != "list" && r.Verb != "watch":
		return s.cannot("serve " + r.kind.Kind + " without a namespace")
	case r.Verb == "list":
		return s.list(w, r)
	case r.Verb == "watch":
		return s.watch(w, r)
	case r.Verb != "get":
		return s.write(w, r)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	obj, err := s.find(r)
	if err == nil {
		reply(w, http.StatusOK, as(r, obj))
	}
	return err
}

// find returns the object that a request names. The caller holds the lock.
func (s *server) find(r request) (*unstructured.Unstructured, error) {
	obj := s.objects[r.key()]
	if obj == nil {
		return nil, apierrors.NewNotFound(r.Resource.GroupResource(), r.Name)
	}
	return obj, s.checkVersion(r, obj)
}

func (s *server) checkVersion(r request, obj *unstructured.Unstructured) error {
	if obj.GroupVersionKind() != r.kind.GroupVersionKind {
		return s.cannot(fmt.Sprintf("convert a %s from %s to %s", r.kind.Kind, obj.GetAPIVersion(), r.kind.GroupVersion()))
	}
	return nil
}

func refuse(w http.ResponseWriter, err error) {
	known, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok {
		known = apierrors.NewBadRequest(err.Error())
	}
	known.ErrStatus.APIVersion, known.ErrStatus.Kind = "v1", "Status"
	reply(w, int(known.ErrStatus.Code), known.ErrStatus)
}

// cannot fails the test by name, since a wrong answer would let it pass for the wrong reason.
func (s *server) cannot(what string) error {
	err := fmt.Errorf("reconcilertest.Fake cannot %s: use reconcilertest.Envtest for this test", what)
	s.fail(err)
	return err
}

func wantsMetadata(r request) bool {
	return strings.Contains(r.Header.Get("Accept"), "as=PartialObjectMetadata")
}

// as returns an object in the form that the client has asked for.
func as(r request, obj *unstructured.Unstructured) map[string]any {
	if !wantsMetadata(r) {
		return obj.Object
	}
	return map[string]any{
		"apiVersion": metav1.SchemeGroupVersion.String(), "kind": "PartialObjectMetadata", "metadata": obj.Object["metadata"],
	}
}

func reply(w http.ResponseWriter, code int, answer any) {
	w.Header().Set("Content-Type", runtime.ContentTypeJSON)
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(answer) // the client may have gone
}
