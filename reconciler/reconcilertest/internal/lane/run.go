package lane

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/playloop-io/playloop/events"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/status"
)

// Outcome is how a run went.
type Outcome struct {
	// Phase is empty if the object vanished.
	Phase status.Phase
	// Message is the error, or what a pending run waits for.
	Message string
	// FailedTask is the one that failed, or that ran when the time was up.
	FailedTask events.Task
	Requests   []*Request
	// Struck is the request that the fault met, or nil.
	Struck *Request
	// AsksAgain means that the run has asked for another, and SetsStatus that it has returned some.
	AsksAgain, SetsStatus bool
	TimedOut              bool
	Duration              time.Duration
}

// Run is one run, while it goes on.
type Run struct {
	lane    *Lane
	object  client.Object
	turn    Turn
	skipped bool
	// restarts is the cause of the run before, if that was killed.
	restarts *runner.Cause
	// killed ends when the run must stop at once.
	killed context.Context
	kill   context.CancelFunc

	mu      sync.Mutex
	seen    Outcome
	phase   status.Phase
	err     error
	cause   runner.Cause
	task    events.Task
	working bool
}

// never is a wait that no lane outlasts. The lane asks for each run itself.
const never = 24 * time.Hour

var errKilled = errors.New("the run was killed, as a test")

func newRun(l *Lane, obj client.Object, turn Turn, before *Run) *Run {
	run := &Run{lane: l, object: obj, turn: turn}
	run.killed, run.kill = context.WithCancel(context.Background())
	if before != nil && before.killed.Err() != nil {
		run.restarts = &before.cause
	}
	return run
}

func (r *Run) outcome() *Outcome {
	r.mu.Lock()
	defer r.mu.Unlock()
	o := r.seen
	o.Phase, o.Requests = r.phase, slices.Clone(o.Requests)
	if r.err != nil {
		o.Message = r.err.Error()
	}
	return &o
}

func (r *Run) isWorking() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.working
}

// observe is middleware that gives a runner a Cluster whose requests the lane sees.
func (l *Lane) observe(next runner.Runner) runner.Runner {
	return runner.Func(func(ctx context.Context, req runner.Request) (runner.Result, error) {
		admitted, found := l.admitted.Load(req.Object.GetUID())
		if !found || req.Preview {
			return next.Run(ctx, req)
		}
		run := admitted.(*Run)
		if run.skipped {
			return runner.Result{Pending: true, RequeueAfter: never}, nil
		}
		l.working.RLock()
		defer l.working.RUnlock()
		return run.work(ctx, req, next)
	})
}

func (r *Run) work(ctx context.Context, req runner.Request, next runner.Runner) (runner.Result, error) {
	if r.killed.Err() != nil {
		return runner.Result{}, errKilled
	}
	limit := cmp.Or(r.turn.Timeout, r.lane.Timeout)
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	defer context.AfterFunc(r.killed, cancel)()

	cluster := &tappedCluster{run: r, session: req.Cluster}
	defer cluster.close()
	req.Cluster = cluster
	req.Observer = events.Multi(events.HandlerFunc(r.note), req.Observer)
	if r.restarts != nil { // an operator that has just started knows of no earlier attempt
		req.Attempt, req.Cause = 1, *r.restarts
	}
	r.begin(req.Cause)
	defer r.end(time.Now())

	res, err := next.Run(ctx, req)
	if r.killed.Err() != nil {
		return runner.Result{}, errKilled
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		r.seen.TimedOut, r.seen.FailedTask = true, r.task
		err = fmt.Errorf("it has not ended after %v", limit.Round(time.Second))
	}
	r.seen.Message, r.seen.SetsStatus = res.Message, len(res.Status) > 0
	switch {
	case res.Pending:
		res.RequeueAfter = time.Millisecond
	case res.RequeueAfter > 0:
		r.seen.AsksAgain, res.RequeueAfter = true, never
	}
	return res, err
}

func (r *Run) begin(cause runner.Cause) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.working, r.cause, r.task = true, cause, events.Task{}
}

func (r *Run) end(began time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.working = false
	r.seen.Duration += time.Since(began)
}

func (r *Run) note(_ context.Context, event events.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch event := event.(type) {
	case events.TaskStarted:
		r.task = event.Task
	case events.TaskFinished:
		if event.Outcome == events.Failed || event.Outcome == events.Unreachable {
			r.seen.FailedTask = event.Task
		}
	}
}
