package metrics

import (
	"errors"
	"fmt"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
)

// stuckWorkers has a series only while a worker is stuck, so the workers bound them.
func stuckWorkers() *prometheus.GaugeVec {
	gauge, _ := register(prometheus.NewGaugeVec(prometheus.GaugeOpts{ // only a stranger's metric of this name fails
		Name: "playloop_stuck_workers", Help: "Workers that only a restart would free.",
	}, []string{"object", "why"}))
	return gauge
}

// Stuck shows a worker as lost to an object, until freed is called.
func Stuck(object, why string) (freed func()) {
	gauge := stuckWorkers()
	gauge.WithLabelValues(object, why).Set(1)
	return func() { gauge.DeleteLabelValues(object, why) }
}

// StuckWorkers returns an error for each worker that is shown as lost.
func StuckWorkers() (err error) {
	series := make(chan prometheus.Metric)
	go func() {
		defer close(series)
		stuckWorkers().Collect(series)
	}()
	for each := range series {
		var sample dto.Metric
		if each.Write(&sample) == nil {
			labels := sample.GetLabel() // in the order of their names
			err = errors.Join(err, fmt.Errorf("%s holds a worker: %s", labels[0].GetValue(), labels[1].GetValue()))
		}
	}
	return err
}
