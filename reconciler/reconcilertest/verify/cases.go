package verify

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/playloop-io/playloop/reconciler/reconcilertest/internal/compare"
	"github.com/playloop-io/playloop/reconciler/reconcilertest/internal/lane"
)

// testCase is one more way through a step, to hold against the clean one.
type testCase struct {
	name   string
	check  Check
	sample *sample
	step   *step
	// fault and request are for Kill and Error. The request is the one that a clean run makes at that place.
	fault   lane.Fault
	request *lane.Request
	// child is for Repair.
	child compare.Key
	// rank orders the cases for a time limit: a lower one is likelier to find something new.
	rank int

	ran bool
	// suspects are its passages that differ from the clean ones.
	suspects []*passage
}

// plan lists the cases from what the clean runs have done.
func (v *verifier) plan() (cases []*testCase, err error) {
	for _, s := range v.samples {
		for _, step := range s.soundSteps() {
			cases = slices.Concat(cases, faultCases(s, step), repairCases(s, step))
			if step.action == editing {
				cases = append(cases, &testCase{name: "fresh", check: Edit, sample: s, step: step})
			}
		}
	}
	for _, c := range cases {
		c.name = c.sample.name + "/" + c.step.name + "/" + c.name
	}
	cases = slices.DeleteFunc(cases, func(c *testCase) bool { return !v.selects(c.name) })
	s := v.samples[0]
	isClean := func(step *step) bool { return v.selects(cleanName(s, step)) }
	if len(cases) == 0 && !slices.ContainsFunc(s.steps, isClean) && len(s.soundSteps()) == len(s.steps) {
		return nil, fmt.Errorf("there is no case %s: the requests may have changed, so try %s", v.Case, s.name)
	}
	if len(cases) == 1 && cases[0].name == v.Case && cases[0].request != nil { // its number may have come to mean another
		v.note("In %s, %s.", v.Case, cases[0].when())
	}
	return cases, nil
}

func cleanName(s *sample, step *step) string { return s.name + "/" + step.name + "/clean" }

func faultCases(s *sample, step *step) (cases []*testCase) {
	if step.action == waiting && step.edits > 0 { // one repeated run is enough
		return nil
	}
	var repeated []*lane.Request
	if !s.runsOnce() {
		repeated = s.steps[1].clean[0].requests
	}
	for i, request := range step.clean[0].requests {
		add := func(check Check, mode lane.Mode, rank int) {
			cases = append(cases, &testCase{
				name: fmt.Sprintf("%s-%d", mode, i+1), check: check, sample: s, step: step,
				fault: lane.Fault{Mode: mode, At: i + 1}, request: request, rank: rank,
			})
		}
		// The cases of a repeated run are cheap, and show how most tasks take an error.
		isRepeated := slices.ContainsFunc(repeated, func(r *lane.Request) bool {
			return r.Task == request.Task && r.Verb == request.Verb
		})
		switch {
		case step.action == waiting:
			add(Error, lane.Refuse, 1)
		case isRepeated:
			add(Error, lane.Refuse, 3)
		default:
			add(Error, lane.Refuse, 2)
		}
		if request.Changed { // a kill at any other request leaves the cluster as one of these does
			add(Kill, lane.KillAfter, 1)
			add(Kill, lane.KillBefore, 4)
			add(Error, lane.LoseAnswer, 4)
		}
	}
	return cases
}

// repairCases has one for each child that the first run leaves. A Job may be meant to run only once.
func repairCases(s *sample, step *step) (cases []*testCase) {
	if step.action != waiting || step.edits > 0 {
		return nil
	}
	for _, request := range s.steps[0].clean[0].requests {
		child := step.chance.Name(request.Object)
		isMade := request.Before == nil && request.After != nil
		isKnown := slices.ContainsFunc(cases, func(c *testCase) bool { return c.child == child })
		if !isMade || isKnown || step.chance.Find(step.clean[0].after, child) == nil || child.Is("Job.batch") {
			continue
		}
		name := strings.TrimPrefix(child.Name, s.object.GetNamespace()+"/")
		name = strings.NewReplacer("/", "-", "*", "", "<", "", ">", "").Replace(child.Kind.Kind + "-" + name)
		cases = append(cases, &testCase{
			name: "without-" + strings.ToLower(name), check: Repair, sample: s, step: step, child: child, rank: 1,
		})
	}
	return cases
}

// runCases runs them by rank. Within a rank the order is mixed, always alike, so that a time limit takes a fair sample.
func (v *verifier) runCases(ctx context.Context, cases []*testCase) error {
	const batchSize = 8 // cases of a repeated run go on from each other, with no new object
	var batches [][]*testCase
	for _, c := range cases {
		last := len(batches) - 1
		if c.step.action == waiting && last >= 0 && len(batches[last]) < batchSize &&
			batches[last][0].step == c.step && batches[last][0].rank == c.rank {
			batches[last] = append(batches[last], c)
		} else {
			batches = append(batches, []*testCase{c})
		}
	}
	rand.New(rand.NewPCG(1, 1)).Shuffle(len(batches), func(i, j int) { batches[i], batches[j] = batches[j], batches[i] })
	slices.SortStableFunc(batches, func(a, b []*testCase) int { return a[0].rank - b[0].rank })

	var jobs []job
	for _, batch := range batches {
		jobs = append(jobs, func(ctx context.Context, w *worker, done func()) error {
			for _, c := range batch {
				if v.isLate() {
					return nil
				}
				if err := v.runCase(ctx, w, c); err != nil {
					return err
				}
				done()
			}
			return nil
		})
	}
	return v.spread(ctx, "cases", len(cases), jobs)
}

// errDiverged means that the steps before a case have not gone as they did in the clean runs.
var errDiverged = errors.New("the runs before the case do not succeed each time")

// runCase keeps the passage if it differs from the clean ones.
func (v *verifier) runCase(ctx context.Context, w *worker, c *testCase) error {
	f, err := w.reach(ctx, c)
	if _, failed := errors.AsType[*fixtureError](err); failed || errors.Is(err, errDiverged) {
		v.note("%s was not run: %v", c.name, err)
		return nil
	} else if err != nil {
		return err
	}
	how := plan{fault: c.fault, timeout: v.timeoutFor(c.sample), stopIfHarmless: v.mayStopEarly(c)}
	p, err := f.play(ctx, c, how)
	if err != nil {
		return err
	}
	c.ran = true
	// What the next runs mend is no finding.
	for extra := 0; ; extra++ {
		seen := judge(c, p)
		if len(seen) == 0 {
			break
		}
		canMend := slices.ContainsFunc(seen, func(s sighting) bool { return s.mendable })
		runsAgain := c.check != Edit && c.step.action != deleting && !c.sample.runsOnce()
		if extra == 2 || !canMend || !runsAgain {
			c.suspects = append(c.suspects, p)
			return nil
		}
		if err := f.converge(ctx, p, plan{successes: 1, timeout: how.timeout}); err != nil {
			return err
		}
	}
	if c.step.action == waiting && len(c.sample.calm(c.step.chance.Diff(c.step.clean[0].after, p.after))) == 0 {
		w.settled = f
	}
	return nil
}

// mayStopEarly spares the recovery from an error that leaves what a kill would, since the kill has its own case.
func (v *verifier) mayStopEarly(c *testCase) bool {
	return c.fault.Mode == lane.Refuse && strings.Count(strings.TrimSuffix(v.Case, "/"), "/") < 2
}

// timeoutFor is shorter than the usual one, since a fault may leave a run to wait for what never comes.
func (v *verifier) timeoutFor(s *sample) time.Duration {
	var longest time.Duration
	for _, step := range s.soundSteps() {
		longest = max(longest, step.clean[0].longestRun)
	}
	return min(v.RunTimeout, 30*time.Second+5*longest)
}

// reach returns a life that has come to the step of a case.
func (w *worker) reach(ctx context.Context, c *testCase) (*life, error) {
	s := c.sample
	if f := w.settled; f != nil && f.sample == s && c.step.action == waiting {
		w.settled = nil
		return f, nil
	}
	if c.check == Edit {
		return w.begin(ctx, s, c.step.edits)
	}
	f, err := w.begin(ctx, s, 0)
	if err != nil {
		return nil, err
	}
	for _, earlier := range s.steps[:slices.Index(s.steps, c.step)] {
		// Pruning takes a child for its own only once a second run has asked for it.
		if earlier.action == waiting && len(s.restless) == 0 && !s.prunes() {
			continue
		}
		p, err := f.pass(ctx, earlier, plan{})
		if err != nil {
			return nil, err
		}
		if p.failure != nil {
			return nil, fmt.Errorf("%w: %s", errDiverged, p.failure.Message)
		}
	}
	return f, nil
}

func (f *life) play(ctx context.Context, c *testCase, how plan) (*passage, error) {
	if c.check == Edit {
		return f.pass(ctx, f.sample.steps[0], how)
	}
	if child := c.step.chance.Find(f.state, c.child); c.check == Repair && child != nil {
		if err := f.remove(ctx, child.Raw); err != nil {
			return nil, err
		}
	}
	return f.pass(ctx, c.step, how)
}

// remove deletes a child, and gives it some seconds to go: the API server takes a while over a CRD.
// One that a finalizer holds for longer is still there, which is no finding.
func (f *life) remove(ctx context.Context, child *unstructured.Unstructured) error {
	if err := f.delete(ctx, child); err != nil {
		return err
	}
	err := wait.PollUntilContextTimeout(
		ctx,
		50*time.Millisecond,
		5*time.Second,
		true,
		func(context.Context) (bool, error) {
			state, err := f.Settle(ctx)
			return state.Find(compare.KeyOf(child)) == nil, err
		},
	)
	if wait.Interrupted(err) {
		return context.Cause(ctx)
	}
	return err
}
