// Package metrics counts runs, in the registry that controller-runtime serves for the whole process.
package metrics

import (
	"errors"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	ctrlmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/playloop-io/playloop/runner"
)

// Runs are the metrics of one controller. They have no label that grows with the objects.
type Runs struct {
	runs     *prometheus.CounterVec
	duration prometheus.Observer
	inFlight prometheus.Gauge
	pruned   prometheus.Counter
}

// ForController registers the metrics, unless another controller has.
func ForController(controller string) (Runs, error) {
	runs, runsErr := register(prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "playloop_runs_total", Help: "Runs that have ended, by outcome and cause.",
	}, []string{"controller", "outcome", "cause"}))
	duration, durationErr := register(prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name:    "playloop_run_duration_seconds",
		Help:    "How long runs took.",
		Buckets: prometheus.ExponentialBuckets(0.025, 2, 17),
	}, []string{"controller"}))
	inFlight, inFlightErr := register(prometheus.NewGaugeVec(prometheus.GaugeOpts{
		Name: "playloop_runs_in_flight", Help: "Runs in progress.",
	}, []string{"controller"}))
	pruned, prunedErr := register(prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "playloop_pruned_children_total", Help: "Children that pruning has deleted.",
	}, []string{"controller"}))
	if err := errors.Join(runsErr, durationErr, inFlightErr, prunedErr); err != nil {
		return Runs{}, err
	}
	own := prometheus.Labels{"controller": controller}
	return Runs{runs.MustCurryWith(own), duration.With(own), inFlight.With(own), pruned.With(own)}, nil
}

// register returns the collector that is in the registry, which every reconciler of the process shares.
func register[C prometheus.Collector](collector C) (C, error) {
	err := ctrlmetrics.Registry.Register(collector)
	if already, ok := errors.AsType[prometheus.AlreadyRegisteredError](err); ok {
		if existing, ok := already.ExistingCollector.(C); ok {
			return existing, nil
		}
	}
	return collector, err
}

// Pruned counts children that were deleted.
func (m Runs) Pruned(children int) { m.pruned.Add(float64(children)) }

// Started counts a run as in flight until done is called.
func (m Runs) Started(cause runner.Cause) (done func(outcome string)) {
	start := time.Now()
	m.inFlight.Inc()
	return func(outcome string) {
		m.inFlight.Dec()
		m.duration.Observe(time.Since(start).Seconds())
		m.runs.WithLabelValues(strings.ToLower(outcome), string(cause.Reason)).Inc()
	}
}
