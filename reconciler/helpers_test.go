package reconciler_test

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v4"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/rand"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler"
	"github.com/playloop-io/playloop/reconciler/reconcilertest"
	"github.com/playloop-io/playloop/runner"
)

type fields = map[string]any

var shared = tc.Shared{Options: tc.Options{Audit: true}}

// collecting has a garbage collector, which most tests would only have to wait for.
var collecting = tc.Shared{Options: tc.Options{GarbageCollector: true}}

// working has Kubernetes' own controllers write the status of workloads.
var working = tc.Shared{Options: tc.Options{Workloads: true, Audit: true}}

var patience = flag.Duration("patience", 2*time.Minute, "how long a test waits for a condition")

func TestMain(m *testing.M) {
	shared.Main(m)
	collecting.Stop()
	working.Stop()
}

// operator is a reconciler of Widgets in a namespace of its own, with a record of its runs.
type operator struct {
	*reconcilertest.Cluster
	t    *testing.T
	kind string

	mu   sync.Mutex
	runs map[string][]string // the causes, by object
	busy map[string]int      // the reconciles in progress, by object
}

func newOperator(t *testing.T) *operator { return newOperatorOn(t, &shared) }

func newOperatorOn(t *testing.T, cluster *tc.Shared) *operator {
	o := &operator{Cluster: reconcilertest.Connect(t, cluster.Get(t).Config, nil), t: t, kind: "Widget"}
	o.Timeout = *patience
	o.runs, o.busy = map[string][]string{}, map[string]int{}
	o.Namespace = cluster.Get(t).Namespace(t)
	return o
}

func (o *operator) start(work runner.Func, opts reconciler.Options) (stop func()) {
	return o.Start(func(mgr ctrl.Manager) error {
		if opts.Children.Prune {
			return o.registerFollowed(mgr, o.kind, work, opts)
		}
		return reconciler.Register(mgr, tc.Object(o.kind, "", "", nil), o.recorded(work), opts)
	})
}

// registerFollowed is Register, and lets awaitIdle see the reconciles.
func (o *operator) registerFollowed(mgr ctrl.Manager, kind string, work runner.Func, opts reconciler.Options) error {
	r, err := reconciler.New(mgr, tc.Object(kind, "", "", nil), o.recorded(work), opts)
	if err != nil {
		return err
	}
	count := func(name string, step int) {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.busy[name] += step
	}
	followed := reconcile.Func(func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
		count(req.Name, 1)
		defer count(req.Name, -1)
		return r.Reconcile(ctx, req)
	})
	return ctrl.NewControllerManagedBy(mgr).Named("followed").WatchesRawSource(r.Source()).
		WithOptions(controller.Options{MaxConcurrentReconciles: cmp.Or(opts.Workers, 2)}).Complete(followed)
}

// awaitIdle waits for the end of an object's reconcile, which includes the run that confirms pruning.
func (o *operator) awaitIdle(name string) {
	o.t.Helper()
	o.Eventually(func() error {
		o.mu.Lock()
		defer o.mu.Unlock()
		if o.busy[name] > 0 {
			return fmt.Errorf("%s is still being reconciled", name)
		}
		return nil
	})
}

// forgetRuns starts a new record of an object's runs.
func (o *operator) forgetRuns(name string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.runs, name)
}

// awaitReady waits for Ready, and for all that follows it at once.
func (o *operator) awaitReady(obj client.Object) {
	o.t.Helper()
	o.Await(obj, "Ready", metav1.ConditionTrue)
	o.awaitIdle(obj.GetName())
	o.Read(obj)
}

func (o *operator) recorded(work runner.Func) runner.Func {
	return func(ctx context.Context, req runner.Request) (runner.Result, error) {
		defer func() {
			o.mu.Lock()
			defer o.mu.Unlock()
			o.runs[req.Object.GetName()] = append(o.runs[req.Object.GetName()], strings.ReplaceAll(req.Cause.String(), o.Namespace+"/", ""))
		}()
		return work(ctx, req)
	}
}

func (o *operator) widget(name string, spec fields) *unstructured.Unstructured {
	obj := tc.Object(o.kind, o.Namespace, name, spec)
	o.Put(obj)
	return obj
}

func (o *operator) child(name string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: o.Namespace, Name: name}}
}

func (o *operator) causes(name string) []string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.runs[name]
}

// expect waits for as many runs as there are causes, compares them, and starts a new record.
func (o *operator) expect(name string, causes ...string) {
	o.t.Helper()
	o.Eventually(func() error {
		if got := o.causes(name); len(got) < len(causes) {
			return fmt.Errorf("%s ran for %q, want %q", name, got, causes)
		}
		return nil
	})
	o.mu.Lock()
	defer o.mu.Unlock()
	tc.Equal(o.t, o.runs[name], causes)
	delete(o.runs, name)
}

// settle takes another object through a run. What was queued before it has then had its turn,
// which lets a test see that something brought no run without waiting for a set time.
func (o *operator) settle() {
	o.t.Helper()
	for range 2 {
		marker := tc.Object(o.kind, o.Namespace, "marker-"+rand.String(5), nil)
		marker.SetLabels(map[string]string{"shard": "a"})
		o.Put(marker)
		o.Await(marker, "Ready", metav1.ConditionTrue)
	}
}

func (o *operator) annotate(obj client.Object, key, value string) {
	o.Edit(obj, func() { obj.SetAnnotations(map[string]string{key: value}) })
}

func (o *operator) setSpec(obj *unstructured.Unstructured, spec fields) {
	o.Edit(obj, func() { obj.Object["spec"] = spec })
}

func spec(req runner.Request, key string) any {
	value, _, _ := unstructured.NestedFieldNoCopy(req.Object.(*unstructured.Unstructured).Object, "spec", key)
	return value
}

func succeed(context.Context, runner.Request) (runner.Result, error) { return runner.Result{}, nil }

// stampChild writes the time into a ConfigMap of the object's name, on every run.
func stampChild(ctx context.Context, req runner.Request) (runner.Result, error) {
	c, err := req.Cluster.Client()
	if err != nil {
		return runner.Result{}, err
	}
	child := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: req.Object.GetNamespace(), Name: req.Object.GetName()}}
	_, err = controllerutil.CreateOrPatch(ctx, c, child, func() error {
		child.Data = map[string]string{"at": time.Now().String()}
		return nil
	})
	return runner.Result{}, err
}

func every(wait time.Duration) func() backoff.BackOff {
	return func() backoff.BackOff { return backoff.NewConstantBackOff(wait) }
}
