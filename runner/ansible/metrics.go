package ansible

import (
	"errors"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
)

// engineGauge is one project's share of the metric that counts projects by their engine.
type engineGauge struct {
	mu       sync.Mutex
	projects *prometheus.GaugeVec // nil until the first engine is set
	serving  Engine
}

const noEngine Engine = ""

func (g *engineGauge) set(engine Engine) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if engine == g.serving {
		return
	}
	if g.projects == nil {
		g.projects = registerEngineMetric(metrics.Registry)
	}
	if g.serving != noEngine {
		g.projects.WithLabelValues(string(g.serving)).Dec()
	}
	if engine != noEngine {
		g.projects.WithLabelValues(string(engine)).Inc()
	}
	g.serving = engine
}

// registerEngineMetric returns the metric that an earlier project has registered, if there is one.
func registerEngineMetric(registry prometheus.Registerer) *prometheus.GaugeVec {
	gauge := prometheus.NewGaugeVec(prometheus.GaugeOpts{
		Name: "playloop_ansible_engine", Help: "Open Ansible projects, by the engine that serves them now.",
	}, []string{"engine"})
	gauge.WithLabelValues(string(Warm))
	gauge.WithLabelValues(string(Process))
	err := registry.Register(gauge)
	if taken, ok := errors.AsType[prometheus.AlreadyRegisteredError](err); ok {
		if earlier, ok := taken.ExistingCollector.(*prometheus.GaugeVec); ok {
			return earlier
		}
	}
	return gauge // a name that something else has taken is no reason to run no roles
}
