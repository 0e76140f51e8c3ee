// Package fakeapi serves controller-runtime's fake client over HTTP, so that a
// manager, its cache and the gateway work on it as they are.
package fakeapi

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/meta/testrestmapper"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
)

type server struct {
	client client.WithWatch
	// withManagers reads the same objects with their managedFields, which the dry run of an apply needs.
	withManagers client.Reader
	// newClient returns a store that holds only these objects.
	newClient func(...client.Object) client.WithWatch
	fail      func(error)
	mu        sync.Mutex // one write at a time, since each first reads what it replaces
}

// New returns an empty API for the kinds of a scheme. It calls fail for a request that it cannot answer rightly.
func New(scheme *runtime.Scheme, fail func(error)) http.Handler {
	mapper, mux, s := testrestmapper.TestOnlyStaticRESTMapper(scheme), http.NewServeMux(), &server{fail: fail}
	var withStatus []client.Object
	served := map[schema.GroupVersion][]metav1.APIResource{}
	for kind, goType := range scheme.AllKnownTypes() {
		mapping, err := mapper.RESTMapping(kind.GroupKind(), kind.Version)
		if err != nil || !scheme.Recognizes(kind.GroupVersion().WithKind(kind.Kind+"List")) {
			continue
		}
		resource := metav1.APIResource{
			Name:       mapping.Resource.Resource,
			Kind:       kind.Kind,
			Namespaced: mapping.Scope.Name() == meta.RESTScopeNameNamespace,
		}
		served[kind.GroupVersion()] = append(served[kind.GroupVersion()], resource)
		if _, hasStatus := goType.FieldByName("Status"); hasStatus || goType == reflect.TypeFor[unstructured.Unstructured]() {
			served[kind.GroupVersion()] = append(
				served[kind.GroupVersion()],
				metav1.APIResource{Name: resource.Name + "/status", Kind: kind.Kind},
			)
			withStatus = append(withStatus, empty(kind, "", ""))
		}
		base := root(kind.GroupVersion())
		paths := []string{base + "/" + resource.Name}
		if resource.Namespaced {
			paths = append(paths, base+"/namespaces/{namespace}/"+resource.Name)
		}
		for _, path := range paths {
			mux.Handle(path, s.handler(kind))
		}
		mux.Handle(paths[len(paths)-1]+"/{name}", s.handler(kind))
		mux.Handle(paths[len(paths)-1]+"/{name}/status", s.handler(kind))
		if resource.Namespaced { // the pattern for a namespace's own would overlap with all of these
			mux.HandleFunc(paths[1]+"/{name}/{subresource}", func(w http.ResponseWriter, r *http.Request) {
				refuse(w, s.cannot("serve the subresource "+r.PathValue("subresource")))
			})
		}
	}
	builder := func(objects store) *fake.ClientBuilder {
		return fake.NewClientBuilder().WithScheme(scheme).WithRESTMapper(mapper).WithGlobalResourceVersionCounter().
			WithObjectTracker(objects).WithStatusSubresource(withStatus...)
	}
	stored := newStore(scheme)
	s.client, s.withManagers = builder(stored).Build(), builder(stored).WithReturnManagedFields().Build()
	s.newClient = func(objects ...client.Object) client.WithWatch {
		return builder(newStore(scheme)).WithObjects(objects...).Build()
	}
	serveDiscovery(mux, served)
	return mux
}

func (s *server) handler(kind schema.GroupVersionKind) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		obj := empty(kind, r.PathValue("namespace"), r.PathValue("name"))
		var err error
		switch {
		case r.Method != http.MethodGet:
			err = s.write(w, r, obj)
		case obj.GetName() == "":
			err = s.list(w, r, obj)
		default:
			if err = s.client.Get(r.Context(), client.ObjectKeyFromObject(obj), obj); err == nil {
				reply(w, http.StatusOK, as(r, obj))
			}
		}
		if err != nil {
			refuse(w, err)
		}
	}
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

// as gives an answer the kind that a client for metadata alone has asked for. The fields that it does not know do no harm.
func as(r *http.Request, answer runtime.Object) runtime.Object {
	for _, kind := range []string{"PartialObjectMetadataList", "PartialObjectMetadata"} {
		if strings.Contains(r.Header.Get("Accept"), "as="+kind) {
			answer.GetObjectKind().SetGroupVersionKind(metav1.SchemeGroupVersion.WithKind(kind))
			break
		}
	}
	return answer
}

func empty(kind schema.GroupVersionKind, namespace, name string) *unstructured.Unstructured {
	obj := &unstructured.Unstructured{}
	obj.SetGroupVersionKind(kind)
	obj.SetNamespace(namespace)
	obj.SetName(name)
	return obj
}

func reply(w http.ResponseWriter, code int, answer any) {
	w.Header().Set("Content-Type", runtime.ContentTypeJSON)
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(answer) // the client may have gone
}
