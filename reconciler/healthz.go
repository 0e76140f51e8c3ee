package reconciler

import (
	"net/http"

	"github.com/playloop-io/playloop/reconciler/internal/metrics"
)

// Healthz is a healthz.Checker for the manager's AddHealthzCheck. It fails while a reconciler has lost a worker that
// only a restart would free, as to a runner that ignores its context. One log line says why.
//
// A restart ends the whole process, so it reads the process's metric playloop_stuck_workers, whatever the manager.
func Healthz(*http.Request) error { return metrics.StuckWorkers() }
