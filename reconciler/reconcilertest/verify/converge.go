package verify

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/playloop-io/playloop/reconciler/reconcilertest/internal/compare"
	"github.com/playloop-io/playloop/reconciler/reconcilertest/internal/lane"
	"github.com/playloop-io/playloop/status"
)

// plan says how the runs of a step go.
type plan struct {
	// fault counts its request over all those runs.
	fault lane.Fault
	// successes is how many runs must succeed.
	successes int
	// deletes means that the step ends when the object is gone.
	deletes bool
	// timeout, unless zero, takes the place of the usual one.
	timeout time.Duration
	// stopIfHarmless ends the step at the fault, if the run just fails there. It is then as if it had been killed.
	stopIfHarmless bool
}

// passage is how one step went.
type passage struct {
	owner *unstructured.Unstructured
	// start is the state before the object was created. The others are from the beginning and the end of the step.
	start, before, after compare.Snapshot
	requests             []*lane.Request
	longestRun           time.Duration

	// struck is the request that the fault met, or nil, and interrupted the state after its run.
	struck      *lane.Request
	interrupted compare.Snapshot
	// harmless means that the step was ended there.
	harmless bool
	// failure is the last run of a step that never ends well, or nil.
	failure *lane.Outcome
}

// tally counts the runs of a step, to tell slow progress from none.
type tally struct{ runs, successes, vain int }

const (
	maxRuns = 15
	// A run may fail or be pending so often in a row, and change nothing, before it counts as stuck.
	maxFailures, maxPolls = 3, 9
)

// converge has the subject run until it is done or stuck, and then reads the state.
func (f *life) converge(ctx context.Context, p *passage, how plan) (err error) {
	for t, done := (tally{}), false; !done; {
		done, err = f.runOnce(ctx, p, how, &t)
		if err != nil {
			return err
		}
	}
	f.state, err = f.Settle(ctx)
	p.after = f.state
	return err
}

func (f *life) runOnce(ctx context.Context, p *passage, how plan, t *tally) (done bool, err error) {
	if how.deletes {
		if done, err := f.isDeletionOver(ctx, p); done || err != nil {
			return true, err
		}
	}
	turn := lane.Turn{Timeout: how.timeout, Expected: f.expected}
	if how.fault.Mode != "" && p.struck == nil {
		turn.Fault = lane.Fault{Mode: how.fault.Mode, At: how.fault.At - len(p.requests)}
	}
	out, err := f.Run(ctx, f.subject, turn)
	if err != nil || out == nil {
		return true, err
	}
	f.expected = out.Phase == status.Failed || out.Phase == status.Pending
	p.longestRun = max(p.longestRun, out.Duration)
	if t.successes == 0 || hasChanged(out.Requests) { // the rest are as in a repeated run
		p.requests = append(p.requests, out.Requests...)
	}
	if out.Struck != nil {
		p.struck = out.Struck
		p.interrupted, err = f.Settle(ctx)
		if err != nil {
			return true, err
		}
		p.harmless = how.stopIfHarmless && justFails(out)
		if out.Phase == status.Failed {
			return p.harmless, nil
		}
	}
	return f.weigh(ctx, p, how, t, out)
}

// weigh decides whether another run follows.
func (f *life) weigh(ctx context.Context, p *passage, how plan, t *tally, out *lane.Outcome) (done bool, err error) {
	t.runs++
	t.vain++
	if hasChanged(out.Requests) {
		t.vain = 0
	}
	limit := maxFailures
	switch out.Phase {
	case "":
		return true, nil
	case status.Pending:
		limit = maxPolls
	case status.Succeeded:
		if how.deletes {
			break
		}
		out.Message, err = f.whyNotReady(ctx)
		if err != nil {
			return true, err
		}
		if out.Message == "" {
			t.successes++
			goesOn := out.AsksAgain && !f.sample.runsOnce() && t.vain == 0 && t.runs < maxFailures
			return t.successes >= how.successes && !goesOn, nil
		}
	}
	if out.Phase == status.Stalled || out.TimedOut && out.Struck == nil || t.vain >= limit || t.runs >= maxRuns {
		p.failure = out
		return true, nil
	}
	if t.vain > 0 { // it may be waiting for time to pass
		select {
		case <-time.After(10 * time.Millisecond << t.vain):
		case <-ctx.Done():
		}
	}
	return false, nil
}

func hasChanged(requests []*lane.Request) bool {
	return slices.ContainsFunc(requests, func(r *lane.Request) bool { return r.Changed })
}

// justFails reports a run that has changed nothing since its fault, and will be retried.
func justFails(out *lane.Outcome) bool {
	since := out.Requests[slices.Index(out.Requests, out.Struck):]
	return out.Phase == status.Failed && !out.SetsStatus && !hasChanged(since)
}

// isDeletionOver reports an object that is gone, or that no run will ever let go.
func (f *life) isDeletionOver(ctx context.Context, p *passage) (bool, error) {
	if _, err := f.Settle(ctx); err != nil {
		return true, err
	}
	current, err := f.Current(ctx, f.subject)
	if err != nil || current == nil {
		return true, err
	}
	f.subject = current
	if f.AwaitsCleanup(current) {
		return false, nil
	}
	p.failure = &lane.Outcome{Message: "nothing takes off its finalizer " + strings.Join(current.GetFinalizers(), ", ")}
	return true, nil
}

// whyNotReady returns "" unless the subject has the condition Ready, and that is False.
func (f *life) whyNotReady(ctx context.Context) (string, error) {
	current, err := f.Current(ctx, f.subject)
	if err != nil || current == nil {
		return "", err
	}
	conditions, _, _ := unstructured.NestedSlice(current.Object, "status", "conditions")
	for _, each := range conditions {
		condition, _ := each.(map[string]any)
		if condition["type"] == "Ready" && condition["status"] == "False" {
			return fmt.Sprintf("%v: %v", condition["reason"], condition["message"]), nil
		}
	}
	return "", nil
}
