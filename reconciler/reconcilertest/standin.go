package reconcilertest

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/playloop-io/playloop/reconciler/reconcilertest/internal/standin"
	"github.com/playloop-io/playloop/reconciler/reconcilertest/verify"
)

// StandIn does what an API server alone does not, until stop is called or the test ends. It gives workloads ready
// Pods, completes Jobs and binds claims, whoever has made them. No container runs.
//
// If it is called before [Cluster.Start], it also collects the garbage among what the test and the operator write,
// and answers exec. A command without an answer succeeds, and prints nothing.
func (c *Cluster) StandIn(exec ...verify.Answer) (stop func()) {
	c.t.Helper()
	var answers []standin.Answer
	for _, answer := range exec {
		answers = append(answers, standin.Answer(answer))
	}
	s, err := standin.New(c.admin, answers)
	c.must(err)
	admin := rest.CopyConfig(c.admin)
	admin.Wrap(s.Wrap)
	c.Client, err = client.New(admin, client.Options{Scheme: c.Scheme(), Mapper: c.RESTMapper()})
	c.must(err)
	c.standIn = s

	ctx, cancel := context.WithCancel(context.Background())
	var working sync.WaitGroup
	working.Go(func() {
		err := wait.PollUntilContextCancel(ctx, 100*time.Millisecond, true, func(context.Context) (bool, error) {
			if err := s.Adopt(ctx, c.Namespace); err != nil {
				return false, err
			}
			_, err := s.Sync(ctx)
			return false, err
		})
		if ctx.Err() == nil {
			c.t.Errorf("the stand-in failed: %v", err)
		}
	})
	stop = sync.OnceFunc(func() {
		cancel()
		working.Wait()
		s.Close()
	})
	c.t.Cleanup(stop)
	return stop
}
