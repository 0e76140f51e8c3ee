package reconciler_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/playloop-io/playloop/events"
	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler"
	"github.com/playloop-io/playloop/reconciler/finalizer"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/runner/command"
)

func TestAnEditOrADeletionInterruptsARunButNoCleanup(t *testing.T) {
	t.Parallel()
	o, started, release := newOperator(t), make(chan bool), make(chan bool)
	hang := func(ctx context.Context, req runner.Request) (runner.Result, error) {
		if spec(req, "hang") == nil {
			return runner.Result{}, nil
		}
		c, _ := req.Cluster.Client()
		if spec(req, "own") == nil {
			_ = c.Patch(ctx, req.Object, client.RawPatch(types.MergePatchType, []byte(`{"spec":{"own":true}}`)))
		}
		started <- true
		select {
		case <-ctx.Done():
		case <-release:
		}
		return runner.Result{}, ctx.Err()
	}
	o.start(hang, reconciler.Options{
		Workers: 2, Triggers: reconciler.Triggers{Interrupt: true, Labels: true}, Finalizers: finalizer.Chain{finalizer.New("x.io/f", o.recorded(hang))},
	})
	w := o.widget("w", fields{"hang": "1"})
	<-started
	o.annotate(w, "no", "trigger")
	o.settle()
	o.expect("w") // neither its own edit nor that one has ended it
	for _, edit := range []func(){
		func() { o.setSpec(w, fields{"hang": "2", "own": true}) },
		func() { o.Edit(w, func() { w.SetLabels(map[string]string{"a": "b"}) }) },
		func() { tc.Must(t, o.Delete(t.Context(), w)) },
	} {
		edit()
		<-started
		o.expect("w", "spec")
	}
	o.setSpec(w, fields{"hang": "3", "own": true})
	o.settle()
	release <- true
	o.AwaitGone(w)
	o.expect("w", "deletion")
	tc.Equal(t, strings.Count(o.Log(), `"outcome"="Failed"`), 0)
}

func TestLabelsBringARunOnlyIfAskedFor(t *testing.T) {
	t.Parallel()
	for on, runs := range map[bool][]string{true: {"spec", "spec"}, false: {"spec"}} {
		o := newOperator(t)
		o.start(succeed, reconciler.Options{Triggers: reconciler.Triggers{Labels: on}})
		o.spoil(o.ready("w", nil))
		o.settle()
		o.expect("w", runs...)
	}
}

func TestAReasonAndRemovedConditions(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	o.start(func(ctx context.Context, req runner.Request) (runner.Result, error) {
		return command.New("sh", "-c", `jq -c '.object.spec + {type: "result"}' >&3`).Run(ctx, req)
	}, reconciler.Options{Backoff: every(time.Hour)})
	own := []any{fields{"type": "A", "status": "True", "reason": "R"}, fields{"type": "B", "status": "True", "reason": "R"}}
	w := o.widget("w", fields{"pending": true, "reason": "WaitingForDatabase", "conditions": own})
	tc.Equal(t, o.Await(w, "Ready", metav1.ConditionFalse).Reason, "WaitingForDatabase")

	o.setSpec(w, fields{"reason": "Serving", "removeConditions": []any{"A", "Ready", "Absent"}})
	tc.Equal(t, o.Await(w, "Ready", metav1.ConditionTrue).Reason, "Serving")
	conditions := statusOf(w).Conditions
	tc.Equal(t, []bool{meta.IsStatusConditionTrue(conditions, "A"), meta.IsStatusConditionTrue(conditions, "B")}, []bool{false, true})

	o.setSpec(w, fields{"reason": "BadImage", "error": "no", "terminal": true})
	tc.Equal(t, o.Await(w, "Stalled", metav1.ConditionTrue).Reason, "BadImage")

	o.setSpec(w, fields{"reason": "two words"})
	tc.Contains(t, o.Await(w, "Ready", metav1.ConditionFalse).Message, `the reason "two words" is not one word`)

	o.setSpec(w, fields{"reason": strings.Repeat("A", 1001)})
	tc.Contains(t, o.Await(w, "Ready", metav1.ConditionFalse).Message, `AAA" is not one word`)
}

func TestAPendingStepPollsWhateverAnEarlierOneAskedFor(t *testing.T) {
	t.Parallel()
	for asked, step := range map[time.Duration]time.Duration{1000 * time.Hour: time.Millisecond, time.Millisecond: 1000 * time.Hour} {
		o := newOperator(t)
		o.start(runner.Sequence(
			runner.Func(func(context.Context, runner.Request) (runner.Result, error) {
				return runner.Result{RequeueAfter: asked, Reason: "Issued"}, nil
			}),
			runner.Func(func(_ context.Context, req runner.Request) (runner.Result, error) {
				if req.Cause.Reason == runner.Retry {
					return runner.Result{}, reconcile.TerminalError(errors.New("polled"))
				}
				return runner.Result{Pending: true}, nil
			}),
		).Run, reconciler.Options{Backoff: every(step)})
		tc.Equal(t, o.Await(o.widget("w", nil), "Stalled", metav1.ConditionTrue).Reason, "Failed")
	}
}

func TestResyncGetsTheAuthorsType(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	o.Start(func(mgr ctrl.Manager) error {
		return reconciler.Register(mgr, &corev1.ConfigMap{}, o.recorded(succeed), reconciler.Options{Triggers: reconciler.Triggers{
			Resync: func(obj client.Object) time.Duration {
				if _, typed := obj.(*corev1.ConfigMap); !typed {
					t.Errorf("it got a %T", obj)
				}
				return 0
			},
		}})
	})
	o.Put(o.child("c"))
	o.Rerun(o.child("c"))
}

func (o *operator) awaitLog(text string) {
	o.t.Helper()
	o.Eventually(func() error {
		if !strings.Contains(o.Log(), text) {
			return fmt.Errorf("the log lacks %q", text)
		}
		return nil
	})
}

func TestAForgottenSourceIsLogged(t *testing.T) {
	o := newOperator(t)
	reconciler.ShortenPatience(t)
	o.Start(func(mgr ctrl.Manager) error {
		_, err := reconciler.New(mgr, tc.Widget("", "", nil), runner.Func(succeed), reconciler.Options{})
		return err
	})
	o.awaitLog("add WatchesRawSource(r.Source())")
}

func TestALongRunSaysWhichTaskItIsIn(t *testing.T) {
	o := newOperator(t)
	reconciler.ShortenPatience(t)
	o.start(func(ctx context.Context, req runner.Request) (runner.Result, error) {
		req.Observer.Handle(ctx, events.TaskStarted{Task: events.Task{Name: "Wait", File: "tasks/main.yml", Line: 7}})
		return o.build(ctx, req)
	}, reconciler.Options{Drain: -1})
	o.widget("w", fields{"end": "hangs"})
	o.awaitNotice("StillRunning", "The run has lasted", `in the task "Wait" (tasks/main.yml:7)`)
}

func TestAShardKeepsTheCachesOwnSelectors(t *testing.T) {
	team, kind := labels.SelectorFromSet(labels.Set{"team": "x"}), &corev1.Secret{}
	sharded := func(opts cache.Options) (cache.ByObject, bool) {
		settings, set := reconciler.Shard(ctrl.Options{Cache: opts}, labels.SelectorFromSet(labels.Set{"shard": "a"}), kind).Cache.ByObject[kind]
		return settings, set
	}
	settings, _ := sharded(cache.Options{DefaultLabelSelector: team})
	tc.Equal(t, settings.Label.String(), "shard=a,team=x")

	byNamespace := map[string]cache.Config{"n": {LabelSelector: team}}
	settings, _ = sharded(cache.Options{ByObject: map[client.Object]cache.ByObject{kind: {Namespaces: byNamespace}}})
	tc.Equal(t, []string{settings.Namespaces["n"].LabelSelector.String(), byNamespace["n"].LabelSelector.String()}, []string{"shard=a,team=x", "team=x"})

	_, set := sharded(cache.Options{DefaultNamespaces: byNamespace})
	tc.Equal(t, set, false)
}

func TestADryDeletionHidesNoRealOne(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	o.start(func(ctx context.Context, req runner.Request) (runner.Result, error) {
		c, _ := req.Cluster.Client()
		_, err := stampChild(ctx, req)
		return runner.Result{}, errors.Join(err, c.Delete(ctx, o.child(req.Object.GetName()), client.DryRunAll))
	}, reconciler.Options{})
	o.ready("w", nil)
	o.Remove(o.child("w"))
	o.expect("w", "spec", "drift of ConfigMap w")
}

func TestWithoutTheRightToWriteEventsThereIsOneWarning(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	_, o.Config = shared.Get(t).User(t, o.Namespace, rule(tc.Group, "widgets", "get", "list", "watch"), rule(tc.Group, "widgets/status", "patch"))
	refused := make(chan bool, 3)
	o.intercept(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if strings.Contains(req.URL.Path, "/events") {
			refused <- true
		}
		return next.RoundTrip(req)
	})
	o.start(o.build, reconciler.Options{Backoff: every(time.Hour)})
	for _, name := range []string{"a", "b", "c"} { // the third is sent once the second has been refused
		o.widget(name, fields{"end": "failed"})
		<-refused
	}
	tc.Equal(t, strings.Count(o.Log(), "Objects get no Events"), 1)
	tc.Contains(t, o.Log(), `resources: [\"events\"], verbs: [\"create\"]`)
}
