package reconcilertest

import (
	"maps"
	"net/http/httptest"
	"reflect"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/playloop-io/playloop/reconciler/reconcilertest/internal/fakeapi"
)

// Fake needs no programs: it is a small API server in memory, on loopback. The scheme's own kinds are namespaced and
// have a status subresource. It has no defaults, validation, admission, RBAC or garbage collection.
// It is meant for Go runners; test roles with [Envtest].
//
// A request that it cannot answer rightly fails the test: a field selector on more than the name and the namespace,
// a subresource other than the status, an object in a second version, or an apply to a list of a custom kind that
// another manager has written. For an unstructured kind, call
// scheme.AddKnownTypeWithName(kind, &unstructured.Unstructured{}).
func Fake(t testing.TB, scheme *runtime.Scheme) *Cluster {
	t.Helper()
	scheme = withBuiltIns(t, scheme)
	for kind, goType := range maps.Clone(scheme.AllKnownTypes()) {
		list := kind.GroupVersion().WithKind(kind.Kind + "List")
		if goType == reflect.TypeFor[unstructured.Unstructured]() && !scheme.Recognizes(list) {
			scheme.AddKnownTypeWithName(list, &unstructured.UnstructuredList{})
			metav1.AddToGroupVersion(scheme, kind.GroupVersion())
		}
	}
	server := httptest.NewServer(fakeapi.New(scheme, func(err error) { t.Error(err) }))
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	c := Connect(
		t,
		&rest.Config{Host: server.URL, QPS: -1, ContentConfig: rest.ContentConfig{ContentType: runtime.ContentTypeJSON}},
		scheme,
	)
	c.fake = true
	return c
}
