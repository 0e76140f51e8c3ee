package metrics

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
)

// The published osdk_metric module posts here. The bundled one is told where we really are.
const roleMetricsAddress = "127.0.0.1:5050"

// ServeRoles takes what osdk_metric sends, and puts it in the registry.
func ServeRoles(registry prometheus.Registerer, logger logr.Logger) (*http.Server, error) {
	listener, err := net.Listen("tcp", roleMetricsAddress)
	if err != nil {
		logger.Info(
			"Warning: only the bundled osdk_metric module will work, and not one that the project installs",
			"reason",
			err.Error(),
		)
		listener, err = net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
	}
	mux := http.NewServeMux()
	mux.Handle("POST /metrics", &roleMetrics{registry: registry, known: map[string]roleMetric{}})
	server := &http.Server{
		Addr:              listener.Addr().String(),
		Handler:           http.MaxBytesHandler(mux, 64<<10),
		ReadHeaderTimeout: 5 * time.Second,
	}
	go func() { _ = server.Serve(listener) }() // until Close
	return server, nil
}

type roleMetrics struct {
	registry prometheus.Registerer
	mu       sync.Mutex
	known    map[string]roleMetric
}

type roleMetric struct {
	kind      string
	collector prometheus.Collector
}

type metricUpdate struct {
	Name, Description                  string
	Counter, Gauge, Histogram, Summary *operation
}

type operation struct {
	Increment, Decrement bool
	SetToCurrentTime     bool `json:"set_to_current_time"`
	Add, Subtract        float64
	Observe              float64
	Set                  *float64
}

func (m *roleMetrics) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var update metricUpdate
	err := json.NewDecoder(r.Body).Decode(&update)
	if err == nil {
		err = m.apply(update)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
	}
}

func (m *roleMetrics) apply(u metricUpdate) error {
	var kind string
	var op *operation
	byKind := map[string]*operation{"counter": u.Counter, "gauge": u.Gauge, "histogram": u.Histogram, "summary": u.Summary}
	for name, given := range byKind {
		if given != nil && op != nil {
			return errors.New("a metric has one kind: give only one of counter, gauge, histogram and summary")
		} else if given != nil {
			kind, op = name, given
		}
	}
	if op == nil {
		return errors.New("the metric has no kind: give one of counter, gauge, histogram and summary")
	}
	collector, err := m.collector(kind, u.Name, u.Description)
	if err != nil {
		return err
	}
	switch metric := collector.(type) {
	case prometheus.Gauge:
		op.change(metric)
	case prometheus.Counter:
		if op.Increment {
			op.Add = 1
		}
		if op.Add < 0 {
			return fmt.Errorf("the counter %s cannot go down: make it a gauge", u.Name)
		}
		metric.Add(op.Add)
	case prometheus.Observer:
		metric.Observe(op.Observe)
	}
	return nil
}

func (m *roleMetrics) collector(kind, name, help string) (prometheus.Collector, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if existing, ok := m.known[name]; ok {
		if existing.kind != kind {
			return nil, fmt.Errorf("%s is a %s: use another name for a %s", name, existing.kind, kind)
		}
		return existing.collector, nil
	}
	collector := map[string]prometheus.Collector{
		"counter":   prometheus.NewCounter(prometheus.CounterOpts{Name: name, Help: help}),
		"gauge":     prometheus.NewGauge(prometheus.GaugeOpts{Name: name, Help: help}),
		"histogram": prometheus.NewHistogram(prometheus.HistogramOpts{Name: name, Help: help}),
		"summary":   prometheus.NewSummary(prometheus.SummaryOpts{Name: name, Help: help}),
	}[kind]
	if err := m.registry.Register(collector); err != nil {
		return nil, fmt.Errorf("the metric %q cannot be added: choose another name: %w", name, err)
	}
	m.known[name] = roleMetric{kind, collector}
	return collector, nil
}

func (op operation) change(gauge prometheus.Gauge) {
	switch {
	case op.Increment:
		gauge.Inc()
	case op.Decrement:
		gauge.Dec()
	case op.Add != 0:
		gauge.Add(op.Add)
	case op.Subtract != 0:
		gauge.Sub(op.Subtract)
	case op.Set != nil:
		gauge.Set(*op.Set)
	case op.SetToCurrentTime:
		gauge.SetToCurrentTime()
	}
}
