package reconciler

import (
	"k8s.io/apimachinery/pkg/types"

	"github.com/playloop-io/playloop/internal/phase"
	"github.com/playloop-io/playloop/reconciler/internal/metrics"
	"github.com/playloop-io/playloop/reconciler/internal/once"
)

// countObjects is for the gauge. It asks no server.
func (r *Reconciler) countObjects() map[metrics.State]int {
	states := map[types.NamespacedName]metrics.State{}
	r.memory.each(func(key types.NamespacedName, rec *record) { states[key] = rec.state() })
	counts := map[metrics.State]int{}
	for key, state := range states {
		switch {
		case state != metrics.Paused && r.gate != nil && r.gate.IsHeld(key):
			state = metrics.Held
		case state == metrics.Ready && r.monitor != nil && r.monitor.Problem(key) != "":
			state = metrics.NotReady
		}
		counts[state]++
	}
	return counts
}

// state is that of the last run, here or before a restart.
func (rec *record) state() metrics.State {
	switch last := rec.schedule.Phase(); {
	case rec.schedule.Paused():
		return metrics.Paused
	case rec.once != nil && rec.once.HasRun():
		return verdictStates[rec.once.State]
	case last == phase.Stalled:
		return metrics.Stalled
	case last == phase.Succeeded, last == "" && rec.wasSettled:
		return metrics.Ready
	}
	return metrics.NotReady
}

var verdictStates = map[once.State]metrics.State{
	once.Waiting:   metrics.NotReady,
	once.Succeeded: metrics.Ready,
	once.Failed:    metrics.Stalled,
}
