package runner_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/playloop-io/playloop/internal/drain"
	"github.com/playloop-io/playloop/runner"
)

type fields = map[string]any

func returns(res runner.Result, err error) runner.Func {
	return func(context.Context, runner.Request) (runner.Result, error) { return res, err }
}

func TestSequenceAccumulates(t *testing.T) {
	given, failure := fields{"a": 1, "b": 1}, errors.New("stop")
	var seen runner.Request
	res, err := runner.Sequence(
		returns(runner.Result{
			Status: fields{"db": fields{"host": "h", "port": 1}, "old": 1}, Outputs: fields{"b": 2}, RequeueAfter: time.Minute,
			Conditions: []metav1.Condition{{Type: "A", Reason: "first"}, {Type: "B"}},
		}, nil),
		runner.Func(func(_ context.Context, req runner.Request) (runner.Result, error) {
			req.Object.SetName("changed")
			return runner.Result{RequeueAfter: time.Hour}, nil
		}),
		runner.Func(func(_ context.Context, req runner.Request) (runner.Result, error) {
			seen = req
			return runner.Result{Status: fields{"db": fields{"port": 2}, "old": nil}, Conditions: []metav1.Condition{{Type: "A", Reason: "last"}}}, failure
		}),
		returns(runner.Result{Message: "never"}, nil),
	).Run(t.Context(), runner.Request{Object: &corev1.Pod{}, Vars: given})

	want := runner.Result{
		Status: fields{"db": fields{"host": "h", "port": 2}, "old": nil}, Outputs: fields{"b": 2}, RequeueAfter: time.Minute,
		Conditions: []metav1.Condition{{Type: "B"}, {Type: "A", Reason: "last"}},
		Incomplete: []string{
			"the run asked for another in under 1m4s, and may have returned early",
			"the run asked for another in under 1h8m16s, and may have returned early",
		},
		ReachedEnd: true,
	}
	if diff := cmp.Diff(want, res); diff != "" || !errors.Is(err, failure) {
		t.Error(err, diff)
	}
	if !cmp.Equal(seen.Vars, fields{"a": 1, "b": 2}) || given["b"] != 1 || seen.Object.GetName() != "" {
		t.Errorf("the last step saw %+v, and the caller's vars are %v", seen, given)
	}
}

func TestSequenceStopsAtPending(t *testing.T) {
	res, err := runner.Sequence(returns(runner.Result{Pending: true, Message: "m"}, nil), returns(runner.Result{}, errors.New("ran"))).Run(t.Context(), runner.Request{})
	if err != nil || !res.Pending || res.Message != "m" {
		t.Error(res, err)
	}
}

func TestLimitIsSharedAndLetsNothingStartOnceDraining(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		parent, shutDown := context.WithCancel(t.Context())
		ctx, stopping, stop := drain.After(parent, time.Hour)
		defer stop(nil)
		limit, started, release, errs := runner.Limit(2), make(chan bool, 5), make(chan bool), make(chan error, 5)
		var runs sync.WaitGroup
		for range 5 {
			runs.Go(func() {
				_, err := limit(limit(runner.Func(func(context.Context, runner.Request) (runner.Result, error) {
					started <- true
					<-release
					return runner.Result{}, nil
				}))).Run(ctx, runner.Request{Stopping: stopping})
				errs <- err
			})
		}
		expect := func(want int) {
			synctest.Wait()
			if len(started) != want {
				t.Fatalf("%d have started, want %d", len(started), want)
			}
		}
		expect(2)
		release <- true
		expect(3)
		shutDown()
		synctest.Wait()
		close(release)
		expect(3)
		runs.Wait()
		if first, second := <-errs, <-errs; first != nil || !errors.Is(second, drain.ErrStopping) {
			t.Error(first, second)
		}
	})
}

func TestWrongSetUpIsFound(t *testing.T) {
	fine := returns(runner.Result{}, nil)
	for want, r := range map[string]runner.Runner{
		"the runner is nil":         runner.Func(nil),
		"step 2: the runner is nil": runner.Limit(1)(runner.Sequence(fine, nil)),
		"give it 1 or more":         runner.Limit(0)(fine),
	} {
		if err := runner.Validate(r); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
	typed := runner.Typed(func(context.Context, *corev1.Pod, runner.Request) (runner.Result, error) { return runner.Result{}, nil })
	if _, err := typed.Run(t.Context(), runner.Request{Object: &corev1.Node{}}); !errors.Is(err, reconcile.TerminalError(nil)) || !strings.Contains(err.Error(), "*v1.Node") {
		t.Error(err)
	}
}

func TestWhatMakesARunIncomplete(t *testing.T) {
	after := func(wait time.Duration) runner.Result { return runner.Result{RequeueAfter: wait} }
	periodic := runner.Result{RequeueAfter: time.Second, ReachedEnd: true}
	for name, c := range map[string]struct {
		steps []runner.Result
		want  string
	}{
		"nothing":                  {[]runner.Result{{}, periodic}, ""},
		"its own word":             {[]runner.Result{{Incomplete: []string{"no DNS"}}, {}}, "no DNS"},
		"an early return":          {[]runner.Result{after(5 * time.Second)}, "the run asked for another in under 8s, and may have returned early"},
		"a computed time":          {[]runner.Result{after(6500 * time.Millisecond)}, "the run asked for another in under 8s, and may have returned early"},
		"one behind a shorter one": {[]runner.Result{periodic, after(time.Minute)}, "the run asked for another in under 1m4s, and may have returned early"},
	} {
		var steps []runner.Runner
		for _, res := range c.steps {
			steps = append(steps, returns(res, nil))
		}
		res, _ := runner.Sequence(runner.Sequence(steps...)).Run(t.Context(), runner.Request{})
		if got := strings.Join(res.WhyIncomplete(), "; "); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
