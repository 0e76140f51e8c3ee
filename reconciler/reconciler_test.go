package reconciler_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/prometheus/common/expfmt"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/rand"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/playloop-io/playloop/events"
	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler"
	"github.com/playloop-io/playloop/reconciler/finalizer"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/runner/command"
)

func TestWrongSetUpIsAnErrorOfRegister(t *testing.T) {
	o, widget, fine := newOperator(t), tc.Widget("", "", nil), runner.Func(succeed)
	_, o.Config = shared.Get(t).User(t, o.Namespace, rbacv1.PolicyRule{APIGroups: []string{tc.Group}, Resources: []string{"widgets"}, Verbs: []string{"list"}})
	o.Start(func(mgr ctrl.Manager) error {
		register := func(kind client.Object, r runner.Runner, opts reconciler.Options) error {
			return reconciler.Register(mgr, kind, r, opts)
		}
		tc.Contains(t, register(&apiextensionsv1.CustomResourceDefinition{}, fine, reconciler.Options{}), "AddToScheme")
		tc.Contains(t, register(&unstructured.Unstructured{}, fine, reconciler.Options{}), "SetGroupVersionKind")
		tc.Contains(t, register((*corev1.Pod)(nil), fine, reconciler.Options{}), "an empty object")
		tc.Contains(t, register(widget, nil, reconciler.Options{}), "the runner is nil")
		tc.Contains(t, register(widget, runner.Sequence(command.New("./absent")), reconciler.Options{}), "correct its path")
		tc.Contains(t, register(widget, fine, reconciler.Options{Workers: -1}), "negative")
		tc.Contains(t, register(widget, fine, reconciler.Options{Finalizers: finalizer.Chain{finalizer.New("bad name", fine)}}), "example.com/cleanup")
		tc.Contains(t, register(&corev1.Secret{}, fine, reconciler.Options{Finalizers: finalizer.Chain{finalizer.New("a.b", fine)}}), "built-in kind")

		err := register(tc.Object("Absent", "", "", nil), fine, reconciler.Options{})
		if _, ok := errors.AsType[*reconciler.MissingKindError](err); !ok {
			t.Error(err)
		}
		err = register(widget, fine, reconciler.Options{Namespaces: []string{o.Namespace}})
		if denied, ok := errors.AsType[*runner.PermissionError](err); !ok || denied.Verb != "watch" || denied.Namespace != o.Namespace {
			t.Error(err)
		}
		return nil
	})
}

func TestRetriesStallAndRecover(t *testing.T) {
	o, name := newOperator(t), "retries-"+rand.String(5)
	var mended atomic.Bool
	o.start(func(ctx context.Context, req runner.Request) (runner.Result, error) {
		if spec(req, "bad") == nil || mended.Load() {
			return runner.Result{}, nil
		}
		_, _ = stampChild(ctx, req)
		return runner.Result{Status: fields{"tried": req.Attempt}}, fmt.Errorf("attempt %d failed", req.Attempt)
	}, reconciler.Options{Name: name, Backoff: func() backoff.BackOff { return backoff.WithMaxRetries(every(10*time.Millisecond)(), 2) }})

	w := o.widget("w", fields{"bad": true})
	tc.Equal(t, o.Await(w, "Stalled", metav1.ConditionTrue).Message, "attempt 3 failed (no retries left after 3 attempts)")
	tc.Equal[any](t, w.Object["status"].(fields)["tried"], int64(3))
	tc.Equal(t, o.AwaitEvent(w, "Failed"), "attempt 1 failed")
	o.Remove(o.child("w"))
	o.settle()
	o.expect("w", "spec", "retry", "retry")

	mended.Store(true)
	o.annotate(w, reconciler.RunAnnotation, "1")
	o.Await(w, "Ready", metav1.ConditionTrue)
	o.AwaitEvent(w, "Recovered")
	o.annotate(w, "unrelated", "x")
	o.settle()
	o.expect("w", "requested")

	var exposed strings.Builder
	families, err := metrics.Registry.Gather()
	tc.Must(t, err)
	for _, family := range families {
		_, _ = expfmt.MetricFamilyToText(&exposed, family)
	}
	tc.Contains(t, strings.ReplaceAll(exposed.String(), name, "c"), `playloop_runs_total{cause="retry",controller="c",outcome="failed"} 1`,
		`playloop_runs_total{cause="retry",controller="c",outcome="stalled"} 1`, `playloop_run_duration_seconds_count{controller="c"}`,
		`playloop_runs_in_flight{controller="c"}`, `controller_runtime_reconcile_errors_total{controller="c"} 3`)
	tc.Contains(t, o.Log(), `"msg"="Run ended"`, `"name"="w"`, `"run"="`)
}

func TestOnlyAnEditARequestOrADeletionCutsTheWaitShort(t *testing.T) {
	o := newOperator(t)
	work := func(ctx context.Context, req runner.Request) (runner.Result, error) {
		if _, err := stampChild(ctx, req); spec(req, "n") == nil || req.Finalizer != "" {
			return runner.Result{}, err
		}
		return runner.Result{}, errors.New("no")
	}
	o.start(work, reconciler.Options{Backoff: every(time.Hour), Finalizers: finalizer.Chain{finalizer.New("x.io/f", o.recorded(work))}})
	w := o.widget("w", fields{"n": "1"})
	o.expect("w", "spec")
	o.Remove(o.child("w"))
	o.settle()
	o.setSpec(w, fields{"n": "2"})
	o.expect("w", "spec")
	o.annotate(w, reconciler.RunAnnotation, "now")
	o.expect("w", "requested")
	o.Remove(w)
	o.expect("w", "deletion")
}

func TestATerminalErrorWaitsForAnEditAndNeverBlocksDeletion(t *testing.T) {
	o := newOperator(t)
	terminal := func(_ context.Context, req runner.Request) (runner.Result, error) {
		if spec(req, "n") == nil || req.Attempt > 3 {
			return runner.Result{}, nil
		}
		return runner.Result{}, reconcile.TerminalError(errors.New("never"))
	}
	o.start(terminal, reconciler.Options{
		Backoff:    func() backoff.BackOff { return backoff.WithMaxRetries(every(time.Millisecond)(), 1) },
		Triggers:   reconciler.Triggers{Resync: func(client.Object) time.Duration { return 50 * time.Millisecond }},
		Finalizers: finalizer.Chain{finalizer.New("x.io/f", o.recorded(terminal))},
	})
	w := o.widget("w", fields{"n": "1"})
	tc.Equal(t, o.Await(w, "Stalled", metav1.ConditionTrue).Message, "never")
	o.settle()
	o.expect("w", "spec")
	o.Remove(w)
	o.expect("w", "deletion", "deletion", "deletion", "deletion")
}

func TestPendingIsNoFailure(t *testing.T) {
	o := newOperator(t)
	var runs atomic.Int32
	o.start(func(_ context.Context, req runner.Request) (runner.Result, error) {
		if req.Attempt != 1 {
			t.Errorf("attempt %d", req.Attempt)
		}
		return map[int32]runner.Result{1: {Pending: true}, 2: {Pending: true}, 3: {RequeueAfter: time.Millisecond}, 4: {Pending: true, Message: "soon", RequeueAfter: time.Hour}}[runs.Add(1)], nil
	}, reconciler.Options{Backoff: func() backoff.BackOff { return backoff.WithMaxRetries(every(time.Millisecond)(), 1) }})
	w := o.widget("w", nil)
	o.expect("w", "spec", "retry", "retry", "resync")
	tc.Equal(t, o.Await(w, "Ready", metav1.ConditionFalse).Message, "soon")
}

func TestAFailureStaysWithItsRunAndExplainsItself(t *testing.T) {
	o := newOperator(t)
	o.Put(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: o.Namespace, Name: "s"}, StringData: map[string]string{"k": "hunter2"}})
	o.start(func(ctx context.Context, req runner.Request) (runner.Result, error) {
		var secret corev1.Secret
		c, _ := req.Cluster.Client()
		err := c.Get(ctx, client.ObjectKey{Namespace: o.Namespace, Name: "s"}, &secret)
		req.Observer.Handle(ctx, events.Warning{Message: "saw " + string(secret.Data["k"])})
		switch req.Object.GetName() {
		case "panics":
			panic("with " + string(secret.Data["k"]))
		case "hangs":
			<-ctx.Done()
			err = ctx.Err()
		case "huge":
			return runner.Result{Status: fields{"text": strings.Repeat("x", 2<<20)}}, nil
		case "unwritable":
			return runner.Result{Status: fields{"f": func() {}}}, nil
		}
		return runner.Result{}, err
	}, reconciler.Options{Timeout: 2 * time.Second, Backoff: every(time.Hour)})
	for name, want := range map[string]string{
		"panics": "Failed panic: with ********", "hangs": "TimedOut timed out after 2s",
		"unwritable": "Failed the runner's status was refused", "huge": "Failed the runner's status was refused",
	} {
		w := o.widget(name, nil)
		ready := o.Await(w, "Ready", metav1.ConditionFalse)
		tc.Contains(t, ready.Reason+" "+ready.Message, want)
		tc.Equal(t, o.AwaitEvent(w, "Warning"), "saw ********")
	}
	o.settle()
	tc.Contains(t, o.Log(), "********")
	if strings.Contains(o.Log(), "hunter2") {
		t.Error("the log has the secret")
	}
}

func TestAMissingStatusSubresourceIsNamedAndMended(t *testing.T) {
	o, crd := newOperator(t), tc.Definition("Bare")
	subresources := crd.Spec.Versions[0].Subresources
	o.kind, crd.Spec.Versions[0].Subresources = "Bare", nil
	shared.Get(t).Install(t, crd)
	o.start(succeed, reconciler.Options{})
	obj := o.widget("w", nil)
	tc.Contains(t, o.AwaitEvent(obj, "StatusNotWritten"), "status subresource is missing", "bares."+tc.Group, "subresources:\n    status: {}")
	tc.Contains(t, o.Log(), "Objects will run, but show no status")

	crd = tc.Definition("Bare")
	crd.Spec.Versions[0].Subresources = subresources
	shared.Get(t).Install(t, crd)
	o.Await(obj, "Ready", metav1.ConditionTrue)
	o.expect("w", "spec")
}

func TestMissingRBACIsNamedAndBlocksNothingElse(t *testing.T) {
	o := newOperator(t)
	var user string
	user, o.Config = shared.Get(t).User(t, o.Namespace, rule(tc.Group, "widgets", "get", "list", "watch"), rule(tc.Group, "widgets/status", "patch"), rule("", "events", "create", "patch"))
	o.start(runner.Sequence(runner.Func(stampChild), runner.Func(func(ctx context.Context, req runner.Request) (runner.Result, error) {
		c, _ := req.Cluster.Client()
		return runner.Result{}, c.Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: o.Namespace, GenerateName: "s"}})
	})).Run, reconciler.Options{Backoff: every(100 * time.Millisecond), Finalizers: finalizer.Chain{finalizer.New("x.io/f", runner.Func(succeed))}})
	w := o.widget("w", nil)
	awaitDenial := func(resource, verb string) {
		o.Eventually(func() error {
			ready, want := o.Await(w, "Ready", metav1.ConditionFalse), fmt.Sprintf(`resources: [%q], verbs: [%q]} to a Role in namespace %q`, resource, verb, o.Namespace)
			if ready.Reason != "Forbidden" || !strings.Contains(ready.Message, want) {
				return fmt.Errorf("%+v", ready)
			}
			return nil
		})
	}
	awaitDenial("widgets", "patch")
	tc.Equal(t, o.causes("w"), nil) // no work before the finalizer is there
	shared.Get(t).Grant(t, user, o.Namespace, rule(tc.Group, "widgets", "patch"))
	awaitDenial("configmaps", "get")

	shared.Get(t).Grant(t, user, o.Namespace, rule("", "configmaps", "get", "list", "watch", "create", "patch"), rule("", "secrets", "create"))
	o.Await(w, "Ready", metav1.ConditionTrue)
	o.settle()
	o.Remove(o.child("w"))
	o.Read(o.child("w")) // a Role is enough for repair
	tc.Equal(t, strings.Count(o.Log(), "may not watch"), 1)
	tc.Contains(t, o.Log(), `resources: [\"secrets\"], verbs: [\"list\", \"watch\"]`)
}

func TestAClusterScopedKindInAControllerOfOnesOwn(t *testing.T) {
	o := newOperator(t)
	o.Start(func(mgr ctrl.Manager) error {
		r, err := reconciler.New(mgr, tc.Object("Gadget", "", "", nil), o.recorded(func(ctx context.Context, req runner.Request) (runner.Result, error) {
			req.Object.SetNamespace(o.Namespace) // the copy is private
			return stampChild(ctx, req)
		}), reconciler.Options{})
		if err != nil {
			return err
		}
		return ctrl.NewControllerManagedBy(mgr).Named("own").WatchesRawSource(r.Source()).WithOptions(controller.Options{UsePriorityQueue: new(false)}).Complete(r)
	})
	gadget := tc.Object("Gadget", "", "g", nil)
	o.Put(gadget)
	o.Await(gadget, "Ready", metav1.ConditionTrue)
	o.Remove(o.child("g"))
	o.expect("g", "spec", "drift of ConfigMap g")
	o.Remove(gadget)
}

func TestShutdownDrainsAndIsNoFailure(t *testing.T) {
	o, started, stopping := newOperator(t), make(chan bool, 3), make(chan struct{})
	stop := o.Start(func(mgr ctrl.Manager) error {
		_ = mgr.Add(managerStop(stopping))
		return reconciler.Register(mgr, tc.Widget("", "", nil), o.recorded(func(ctx context.Context, req runner.Request) (runner.Result, error) {
			started <- true
			if <-stopping; req.Object.GetName() == "endless" {
				<-ctx.Done()
			}
			return stampChild(ctx, req) // the gateway is still there
		}), reconciler.Options{Workers: 2, Drain: 3 * time.Second})
	})
	finishes, endless := o.widget("finishes", nil), o.widget("endless", nil)
	<-started
	<-started
	o.widget("queued", nil)
	stop()
	o.Await(finishes, "Ready", metav1.ConditionTrue)
	o.Await(endless, "Ready", metav1.ConditionUnknown)
	tc.Equal(t, o.causes("queued"), nil)
}

// managerStop is closed when the manager stops its controllers.
type managerStop chan struct{}

func (s managerStop) Start(ctx context.Context) error {
	<-ctx.Done()
	close(s)
	return nil
}

func TestAStalledStatusIsWrittenOnceItCanBe(t *testing.T) {
	o := newOperator(t)
	var down atomic.Bool
	o.intercept(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if down.Load() && strings.HasSuffix(req.URL.Path, "/status") {
			return nil, errors.New("no route")
		}
		return next.RoundTrip(req)
	})
	o.start(func(context.Context, runner.Request) (runner.Result, error) {
		down.Store(true)
		return runner.Result{}, reconcile.TerminalError(errors.New("never"))
	}, reconciler.Options{})
	w := o.widget("w", nil)
	o.AwaitEvent(w, "StatusNotWritten")
	down.Store(false)
	o.Await(w, "Stalled", metav1.ConditionTrue)
	o.expect("w", "spec")
}
