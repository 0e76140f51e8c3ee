package metrics

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"k8s.io/apimachinery/pkg/runtime/schema"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/runner"
)

func scrape(registry *prometheus.Registry) string {
	response := httptest.NewRecorder()
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/", nil))
	return response.Body.String()
}

func TestAFailedRunIsCountedAndKeepsItsError(t *testing.T) {
	registry, failure := prometheus.NewRegistry(), errors.New("broken")
	failing := runner.Func(func(context.Context, runner.Request) (runner.Result, error) { return runner.Result{}, failure })
	kind := schema.GroupVersionKind{Group: "g", Version: "v1", Kind: "K"}
	_, err := NewRuns(registry, "v1.2.3", "abc").Measure(kind, failing).Run(t.Context(), runner.Request{})
	tc.Equal(t, errors.Is(err, failure), true)
	tc.Contains(t, scrape(registry),
		`ansible_operator_build_info{commit="abc",version="v1.2.3"} 1`,
		`ansible_operator_reconcile_result{GVK="g/v1, Kind=K",result="failed"} 1`,
		`ansible_operator_reconciles_count{GVK="g/v1, Kind=K"} 1`)
}

func TestWhatARoleSendsIsAppliedOrRefused(t *testing.T) {
	registry := prometheus.NewRegistry()
	handler := &roleMetrics{registry: registry, known: map[string]roleMetric{}}
	for _, c := range []struct{ body, refusal string }{
		{`{"name": "runs", "counter": {"increment": true}}`, ""},
		{`{"name": "runs", "counter": {"add": 2}}`, ""},
		{`{"name": "level", "gauge": {"set": 4}}`, ""},
		{`{"name": "level", "gauge": {"subtract": 5}}`, ""},
		{`{"name": "runs", "counter": {"add": -1}}`, "make it a gauge"},
		{`{"name": "runs", "gauge": {}}`, "runs is a counter"},
		{`{"name": "both", "gauge": {}, "counter": {}}`, "give only one"},
		{`{"name": "none"}`, "has no kind"},
	} {
		response := httptest.NewRecorder()
		handler.ServeHTTP(response, httptest.NewRequest(http.MethodPost, "/metrics", strings.NewReader(c.body)))
		tc.Equal(t, response.Code == http.StatusOK, c.refusal == "")
		tc.Contains(t, response.Body.String(), c.refusal)
	}
	tc.Contains(t, scrape(registry), "runs 3", "level -1")
}
