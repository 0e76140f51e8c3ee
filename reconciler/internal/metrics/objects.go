package metrics

import (
	"context"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
)

// State is what playloop_objects counts an object as.
type State string

// Each object is in one state.
const (
	Ready    State = "ready"
	NotReady State = "not_ready"
	Stalled  State = "stalled"
	Paused   State = "paused"
	Held     State = "held"
)

// objects counts at each scrape, so that no change of state can be missed.
type objects struct {
	desc    *prometheus.Desc
	sources sync.Map // of *source
}

type source struct {
	controller string
	count      func() map[State]int
}

// CountObjects has playloop_objects ask count, until ctx ends.
func CountObjects(ctx context.Context, controller string, count func() map[State]int) error {
	collector, err := register(&objects{
		desc: prometheus.NewDesc("playloop_objects", "Objects, by state.", []string{"controller", "state"}, nil),
	})
	if err != nil {
		return err
	}
	own := &source{controller, count}
	collector.sources.Store(own, nil)
	context.AfterFunc(ctx, func() { collector.sources.Delete(own) })
	return nil
}

func (o *objects) Describe(descs chan<- *prometheus.Desc) { descs <- o.desc }

func (o *objects) Collect(samples chan<- prometheus.Metric) {
	totals := map[[2]string]int{} // two managers of a process may have controllers of one name
	for each := range o.sources.Range {
		source := each.(*source)
		counts := source.count()
		for _, state := range []State{Ready, NotReady, Stalled, Paused, Held} {
			totals[[2]string{source.controller, string(state)}] += counts[state]
		}
	}
	for labels, total := range totals {
		samples <- prometheus.MustNewConstMetric(o.desc, prometheus.GaugeValue, float64(total), labels[:]...)
	}
}
