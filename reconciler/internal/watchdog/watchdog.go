// Package watchdog notices a reconcile that does not come back.
package watchdog

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/go-logr/logr"

	"github.com/playloop-io/playloop/reconciler/internal/metrics"
)

// ownPatience is for the steps around a run. Each has a deadline, but the manager's RESTMapper has none.
const ownPatience = 10 * time.Minute

// Watchdog follows one reconcile. A nil Watchdog follows nothing.
type Watchdog struct {
	log    logr.Logger
	object string
	// runnerPatience is how long a runner may go on after its context has ended.
	runnerPatience time.Duration

	mu    sync.Mutex
	timer *time.Timer
	freed func() // nil unless it has complained
}

// Start begins to follow the reconcile of an object.
func Start(log logr.Logger, object string, runnerPatience time.Duration) *Watchdog {
	w := &Watchdog{log: log, object: object, runnerPatience: runnerPatience}
	w.awaitOwnSteps()
	return w
}

// Stop says that the reconcile has ended.
func (w *Watchdog) Stop() { w.set(0, "") }

// AwaitRunner lets the author's code take as long as its context lasts, and a little more.
func (w *Watchdog) AwaitRunner(ctx context.Context) (returned func()) {
	if w == nil {
		return func() {}
	}
	w.Stop()
	armed := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		defer close(armed)
		w.set(w.runnerPatience, "its runner has not returned %v after its context ended: make it heed the context")
	})
	return func() {
		if !stop() {
			<-armed
		}
		w.awaitOwnSteps()
	}
}

func (w *Watchdog) awaitOwnSteps() {
	w.set(ownPatience, "a step before or after its run has not returned for %v")
}

// set replaces the limit, and takes back a complaint. Zero is no limit.
func (w *Watchdog) set(limit time.Duration, complaint string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.freed != nil {
		w.freed()
	}
	if w.timer != nil {
		w.timer.Stop()
	}
	w.timer, w.freed = nil, nil
	if limit == 0 {
		return
	}
	var timer *time.Timer
	timer = time.AfterFunc(limit, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.timer == timer {
			why := fmt.Sprintf(complaint, limit)
			w.log.Error(
				fmt.Errorf("%s holds a worker: %s", w.object, why),
				"The reconciler cannot mend itself, and fails its health check",
			)
			w.freed = metrics.Stuck(w.object, why)
		}
	})
	w.timer = timer
}
