package reconcilertest

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/playloop-io/playloop/reconciler/reconcilertest/internal/standin"
	"github.com/playloop-io/playloop/reconciler/reconcilertest/verify"
)

// StandIn does what an API server alone does not, until stop is called or the test ends. It gives workloads ready
// Pods, completes Jobs and binds claims. It collects the garbage among what the Cluster and its managers have
// written, and answers the exec of runs: a command without an answer succeeds, and prints nothing. No container runs.
//
// Call it at any time, and again after stop. To see an object wait for its children, call it late.
func (c *Cluster) StandIn(exec ...verify.Answer) (stop func()) {
	c.t.Helper()
	var answers []standin.Answer
	for _, answer := range exec {
		answers = append(answers, standin.Answer(answer))
	}
	c.must(c.standIn.Start(answers))

	ctx, cancel := context.WithCancel(context.Background())
	var working sync.WaitGroup
	working.Go(func() { // for what other clients write, and what was written before
		err := wait.PollUntilContextCancel(ctx, 100*time.Millisecond, true, func(context.Context) (bool, error) {
			if err := c.standIn.Adopt(ctx, c.Namespace); err != nil {
				return false, err
			}
			_, err := c.standIn.Sync(ctx)
			return false, err
		})
		if ctx.Err() == nil {
			c.t.Errorf("the stand-in failed: %v", err)
		}
	})
	stop = sync.OnceFunc(func() {
		cancel()
		working.Wait()
		c.standIn.Stop()
	})
	c.t.Cleanup(stop)
	return stop
}
