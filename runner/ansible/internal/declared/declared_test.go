package declared_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	clocktesting "k8s.io/utils/clock/testing"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/runner/ansible/internal/declared"
)

func TestTheFieldsOfAGoType(t *testing.T) {
	type Common struct {
		Image string `json:"image,omitempty"`
	}
	type spec struct {
		*Common  `json:",inline"`
		Size     int `json:"size"`
		Untagged int
		Rest     map[string]any `json:"-"`
	}
	type site[T any] struct {
		Spec T `json:"spec"`
	}
	tc.Equal(t, declared.InGoType(&site[*spec]{}), declared.Keys{"image": true, "size": true, "Untagged": true})
	for _, open := range []any{&site[map[string]any]{}, &site[runtime.RawExtension]{}, &unstructured.Unstructured{}} {
		tc.Equal(t, declared.InGoType(open), declared.Keys{})
	}
}

var kind = schema.GroupVersionKind{Group: "x.io", Version: "v1", Kind: "Site"}

// server publishes a Site with one key, and answers the next requests for it with the codes in failures.
type server struct {
	mu        sync.Mutex
	key       string
	failures  []int
	documents int
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case r.URL.Path == "/openapi/v3":
	case len(s.failures) > 0:
		w.WriteHeader(s.failures[0])
		s.failures = s.failures[1:]
	case r.Header.Get("If-None-Match") == s.key:
		w.WriteHeader(http.StatusNotModified)
	default:
		s.documents++
		w.Header().Set("ETag", s.key)
		fmt.Fprintf(w, `{"components": {"schemas": {"site": {"properties": {"spec": {"properties": {%q: {}}}},
			"x-kubernetes-group-version-kind": [{"group": "x.io", "version": "v1", "kind": "Site"}]}}}}`, s.key)
	}
}

func (s *server) change(key string, failures ...int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.key, s.failures = key, failures
}

func serve(t *testing.T, handler http.Handler) *rest.Config {
	listening := httptest.NewServer(handler)
	t.Cleanup(listening.Close)
	return &rest.Config{Host: listening.URL}
}

func TestASchemaIsReadOnceForEachChangeAndOutlastsAFailure(t *testing.T) {
	api, schemas := &server{}, declared.NewSchemas(clocktesting.NewFakeClock(time.Now()))
	config := serve(t, api)
	for i, step := range []struct {
		key       string
		failures  []int
		want      string
		documents int
	}{
		{"a", []int{500}, "map[] the server answered 500 Internal Server Error", 0},
		{"a", []int{403}, `map[] it is forbidden: add {nonResourceURLs: ["/openapi/*"], verbs: ["get"]} to a ClusterRole`, 0},
		{"a", []int{404, 404, 404}, "map[a:true] <nil>", 1}, // a new CRD
		{"a", nil, "map[a:true] <nil>", 1},
		{"b", []int{500}, "map[a:true] <nil>", 1},
		{"b", []int{404}, "map[a:true] <nil>", 1}, // a server that has just started
		{"b", nil, "map[b:true] <nil>", 2},
	} {
		api.change(step.key, step.failures...)
		keys, err := schemas.SpecKeys(t.Context(), config, kind)
		tc.Equal(t, fmt.Sprint(i, keys, err, api.documents), fmt.Sprint(i, " ", step.want, " ", step.documents))
	}
	_, err := schemas.SpecKeys(t.Context(), serve(t, &server{failures: []int{500}}), kind)
	tc.Contains(t, err, "500") // one cluster's schema does not stand in for another's
}

func TestAKindThatIsNeverPublishedIsWaitedForOnce(t *testing.T) {
	clock := clocktesting.NewFakeClock(time.Now())
	schemas := declared.NewSchemas(clock)
	waitFor := func(config *rest.Config) time.Duration {
		start := clock.Now()
		_, err := schemas.SpecKeys(t.Context(), config, kind.GroupVersion().WithKind("Other"))
		tc.Equal(t, errors.Is(err, declared.ErrNotPublished), true)
		return clock.Since(start).Round(time.Second)
	}
	config := serve(t, &server{key: "a"})
	tc.Equal(t, waitFor(config), 30*time.Second)
	tc.Equal(t, waitFor(config), 0)
	tc.Equal(t, waitFor(serve(t, http.NotFoundHandler())), 0)
}
