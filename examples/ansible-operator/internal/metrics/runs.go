// Package metrics has the binary's own metrics, those that roles send, and the guard of their endpoint.
package metrics

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/playloop-io/playloop/runner"
)

// Runs are the metrics that dashboards for ansible-operator read.
type Runs struct {
	results   *prometheus.GaugeVec
	durations *prometheus.HistogramVec
}

// NewRuns registers them, and a metric that names the build.
func NewRuns(registry prometheus.Registerer, version, commit string) *Runs {
	register := promauto.With(registry)
	register.NewGauge(prometheus.GaugeOpts{
		Name:        "ansible_operator_build_info",
		Help:        "The build of this binary.",
		ConstLabels: prometheus.Labels{"version": version, "commit": commit},
	}).Set(1)
	return &Runs{
		results: register.NewGaugeVec(
			prometheus.GaugeOpts{Name: "ansible_operator_reconcile_result", Help: "Runs so far, by result."},
			[]string{"GVK", "result"},
		),
		durations: register.NewHistogramVec(
			prometheus.HistogramOpts{Name: "ansible_operator_reconciles", Help: "Seconds that runs took."},
			[]string{"GVK"},
		),
	}
}

// Measure returns a runner that counts and times the runs of next.
func (m *Runs) Measure(kind schema.GroupVersionKind, next runner.Runner) runner.Runner {
	return runner.Func(func(ctx context.Context, req runner.Request) (runner.Result, error) {
		defer prometheus.NewTimer(m.durations.WithLabelValues(kind.String())).ObserveDuration()
		res, err := next.Run(ctx, req)
		result := "succeeded"
		if err != nil {
			result = "failed"
		}
		m.results.WithLabelValues(kind.String(), result).Inc()
		return res, err
	})
}
