package reconciler_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler"
	"github.com/playloop-io/playloop/reconciler/finalizer"
	"github.com/playloop-io/playloop/reconciler/gateway"
	"github.com/playloop-io/playloop/runner"
)

func (o *operator) spoil(child client.Object) {
	o.Edit(child, func() { child.SetLabels(map[string]string{"spoiled": fmt.Sprint(time.Now().UnixNano())}) })
}

func TestDriftBringsOneRunAndOwnWritesNone(t *testing.T) {
	o := newOperator(t)
	var meddle atomic.Bool
	o.start(func(ctx context.Context, req runner.Request) (res runner.Result, err error) {
		c, _ := req.Cluster.Client()
		_, _ = stampChild(ctx, req)
		if req.Object.GetName() == "w" && meddle.Swap(false) {
			o.spoil(o.child("w")) // in the middle of the run, and the next writes do not undo it
			o.settle()
			_ = c.Patch(ctx, o.child("w"), client.RawPatch(types.MergePatchType, []byte("{}"))) // its answer has that edit's version
		}
		scratch := o.child(req.Object.GetName() + "-scratch")
		_, err = stampChild(ctx, req)
		return res, errors.Join(err, c.Create(ctx, scratch), c.Delete(ctx, scratch))
	}, reconciler.Options{Workers: 2})
	w := o.widget("w", nil)
	o.settle()
	o.expect("w", "spec")
	o.spoil(o.child("w"))
	o.expect("w", "drift of ConfigMap w")
	o.Remove(o.child("w"))
	o.expect("w", "drift of ConfigMap w")
	meddle.Store(true)
	o.setSpec(w, fields{"n": "2"})
	o.expect("w", "spec", "drift of ConfigMap w")
	o.settle()
	o.expect("w")
	tc.Contains(t, o.Log(), `"cause"="drift of ConfigMap `+o.Namespace+`/w"`)
}

// ensure creates children that are missing, and only reads the others.
func ensure(children ...client.Object) runner.Func {
	return func(ctx context.Context, req runner.Request) (_ runner.Result, err error) {
		c, _ := req.Cluster.Client()
		for _, child := range children {
			child := child.DeepCopyObject().(client.Object)
			if req.Object.GetName() == "w" && c.Get(ctx, client.ObjectKeyFromObject(child), child) != nil {
				err = errors.Join(err, c.Create(ctx, child))
			}
		}
		return runner.Result{}, err
	}
}

func TestChildrenAnywhereAreRepairedAfterARestart(t *testing.T) {
	o := newOperator(t)
	near, far := o.child("near"), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: o.Namespace}}
	global := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: o.Namespace}}
	work := ensure(near.DeepCopy(), far.DeepCopy(), global.DeepCopy())
	stop := o.start(work, reconciler.Options{})
	o.Await(o.widget("w", nil), "Ready", metav1.ConditionTrue)
	stop()
	stop = o.start(work, reconciler.Options{Namespaces: []string{o.Namespace}})
	o.expect("w", "spec", "startup")
	for cause, child := range map[string]client.Object{"ConfigMap near": near, "Secret default/" + o.Namespace: far, "ClusterRole " + o.Namespace: global} {
		o.Remove(child)
		o.expect("w", "drift of "+cause)
	}

	stop()
	o.start(work, reconciler.Options{Triggers: reconciler.Triggers{Tracking: gateway.Tracking{IgnoreClusterScoped: true, IgnoreKinds: []schema.GroupKind{{Kind: "Secret"}}}}})
	o.expect("w", "startup")
	o.spoil(far)
	o.spoil(global)
	o.settle()
	o.spoil(near)
	o.expect("w", "drift of ConfigMap near")
}

func TestAChildsStatusMattersOnlyWhilePending(t *testing.T) {
	o := newOperator(t)
	pods := map[string]string{"a": "b"}
	servers := &appsv1.Deployment{ObjectMeta: o.child("d").ObjectMeta, Spec: appsv1.DeploymentSpec{
		Selector: &metav1.LabelSelector{MatchLabels: pods},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: pods}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "c", Image: "i"}}}},
	}}
	create := ensure(servers.DeepCopy())
	o.start(func(ctx context.Context, req runner.Request) (runner.Result, error) {
		_, err := create(ctx, req)
		return runner.Result{Pending: req.Object.GetName() == "w" && req.Cause.Reason == runner.Spec}, err
	}, reconciler.Options{Backoff: every(time.Hour)})
	w := o.widget("w", nil)
	o.Await(w, "Ready", metav1.ConditionFalse)
	for _, replicas := range []int32{1, 2} {
		o.Read(servers)
		servers.Status.Replicas = replicas
		servers.Annotations = map[string]string{"deployment.kubernetes.io/revision": fmt.Sprint(replicas)}
		tc.Must(t, o.Status().Update(t.Context(), servers))
		o.Await(w, "Ready", metav1.ConditionTrue)
	}
	o.settle()
	o.expect("w", "spec", "drift of Deployment d")
}

func TestReferences(t *testing.T) {
	for _, follow := range []bool{true, false} {
		o := newOperator(t)
		secret := &corev1.Secret{ObjectMeta: o.child("s").ObjectMeta}
		key := client.ObjectKeyFromObject(secret)
		o.start(func(ctx context.Context, req runner.Request) (runner.Result, error) {
			c, _ := req.Cluster.Client()
			_ = c.List(ctx, &corev1.ConfigMapList{}, client.InNamespace(o.Namespace), client.HasLabels{"spoiled"})
			if err := c.Get(ctx, key, &corev1.Secret{}); err != nil && req.Object.GetName() == "w" {
				return runner.Result{}, reconcile.TerminalError(err)
			}
			return runner.Result{}, nil
		}, reconciler.Options{Triggers: reconciler.Triggers{Tracking: gateway.Tracking{References: follow}}})
		expect := func(cause string) {
			if o.settle(); follow {
				o.expect("w", cause)
			} else {
				o.expect("w")
			}
		}
		o.Await(o.widget("w", nil), "Stalled", metav1.ConditionTrue)
		o.expect("w", "spec")
		o.Put(secret)
		expect("reference of Secret s")
		o.Put(&corev1.Secret{ObjectMeta: o.child("unread").ObjectMeta})
		o.Put(o.child("unselected"))
		o.settle()
		o.Edit(secret, func() { secret.StringData = map[string]string{"k": "rotated"} })
		expect("reference of Secret s")
		o.spoil(o.child("unselected"))
		expect("reference of ConfigMap unselected")
	}
}

func TestPauseStopsAllRuns(t *testing.T) {
	o := newOperator(t)
	o.start(stampChild, reconciler.Options{Finalizers: finalizer.Chain{finalizer.New("x.io/f", o.recorded(succeed))}})
	w := o.widget("w", nil)
	o.expect("w", "spec")
	pauseAnd := func(meanwhile func()) {
		o.annotate(w, reconciler.PausedAnnotation, "true")
		o.Await(w, "Paused", metav1.ConditionTrue)
		meanwhile()
		o.settle()
		o.expect("w")
		o.annotate(w, reconciler.PausedAnnotation, "false")
	}
	pauseAnd(func() { o.spoil(o.child("w")) })
	o.expect("w", "requested")
	o.Eventually(func() error {
		if o.Read(w); len(w.Object["status"].(fields)["conditions"].([]any)) != 2 { // Ready and Revision
			return fmt.Errorf("the status is %v", w.Object["status"])
		}
		return nil
	})
	pauseAnd(func() { tc.Must(t, o.Delete(t.Context(), w)) })
	o.AwaitGone(w)
	o.expect("w", "deletion")
}

func TestTheSelector(t *testing.T) {
	o, hanging := newOperator(t), make(chan bool)
	o.start(func(ctx context.Context, req runner.Request) (runner.Result, error) {
		if spec(req, "hang") != nil {
			hanging <- true
			<-ctx.Done()
		}
		return stampChild(ctx, req)
	}, reconciler.Options{Selector: labels.SelectorFromSet(labels.Set{"shard": "a"}), Finalizers: finalizer.Chain{finalizer.New("x.io/f", o.recorded(succeed))}})
	w := o.widget("w", nil)
	o.settle()
	o.expect("w")
	o.Edit(w, func() { w.SetLabels(map[string]string{"shard": "a"}) })
	o.expect("w", "spec")

	o.setSpec(w, fields{"hang": true})
	<-hanging
	o.Edit(w, func() { w.SetLabels(map[string]string{"shard": "b"}) })
	o.expect("w", "spec") // it was interrupted
	o.settle()
	o.Await(w, "Ready", metav1.ConditionUnknown)
	o.spoil(o.child("w"))
	tc.Must(t, o.Delete(t.Context(), w))
	o.settle()
	o.expect("w")
	o.Read(w)
	tc.Equal(t, w.GetFinalizers(), []string{"x.io/f"})
}

func TestAnnotationsOwnSourcesAndAKindWithoutAGeneration(t *testing.T) {
	o, outside := newOperator(t), make(chan event.GenericEvent)
	stampItself := o.recorded(func(ctx context.Context, req runner.Request) (runner.Result, error) {
		c, _ := req.Cluster.Client()
		return runner.Result{}, c.Patch(ctx, req.Object, client.RawPatch("application/merge-patch+json", fmt.Appendf(nil, `{"metadata":{"annotations":{"at":%q}}}`, time.Now())))
	})
	o.Start(func(mgr ctrl.Manager) error {
		return errors.Join(
			reconciler.Register(mgr, &corev1.ConfigMap{}, stampItself, reconciler.Options{Finalizers: finalizer.Chain{finalizer.New("x.io/f", stampItself)}}),
			reconciler.Register(mgr, tc.Widget("", "", nil), stampItself, reconciler.Options{Triggers: reconciler.Triggers{
				Annotations: true, Sources: []source.Source{source.Channel(outside, &handler.EnqueueRequestForObject{})},
			}}))
	})
	w, settings := o.widget("w", nil), o.child("settings")
	o.Put(settings)
	o.expect("w", "spec")
	o.expect("settings", "spec")
	o.annotate(w, "note", "x")
	o.Edit(settings, func() { settings.Data = map[string]string{"a": "b"} })
	o.expect("w", "spec")
	outside <- event.GenericEvent{Object: w}
	o.expect("w", "external")
	o.settle()
	o.Remove(settings)
	o.expect("settings", "spec", "deletion")
	o.expect("w")
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// intercept puts a function between the operator and the API server.
func (o *operator) intercept(f func(*http.Request, http.RoundTripper) (*http.Response, error)) {
	o.Config = rest.CopyConfig(o.Config)
	o.Config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripFunc(func(req *http.Request) (*http.Response, error) { return f(req, next) })
	})
}

func TestAResyncWritesNothing(t *testing.T) {
	o := newOperator(t)
	var writes atomic.Int32
	o.intercept(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if req.Method != http.MethodGet {
			writes.Add(1)
		}
		return next.RoundTrip(req)
	})
	o.start(func(context.Context, runner.Request) (runner.Result, error) {
		return runner.Result{Status: fields{"same": 1}}, nil
	}, reconciler.Options{
		Triggers:   reconciler.Triggers{Resync: func(client.Object) time.Duration { return 10 * time.Millisecond }},
		Finalizers: finalizer.Chain{finalizer.New("x.io/f", runner.Func(succeed))},
	})
	o.Await(o.widget("w", nil), "Ready", metav1.ConditionTrue)
	before, runs := writes.Load(), len(o.causes("w"))
	o.Eventually(func() error {
		if got := o.causes("w"); len(got) < runs+5 || got[len(got)-1] != "resync" {
			return fmt.Errorf("it ran for %q", got)
		}
		return nil
	})
	tc.Equal(t, writes.Load(), before)
}

func TestAfterARestartUnfinishedWorkComesFirst(t *testing.T) {
	o := newOperator(t)
	opts := reconciler.Options{Workers: 1, Finalizers: finalizer.Chain{finalizer.New("x.io/f", runner.Func(succeed))}}
	stop := o.start(succeed, opts)
	for i := range 30 {
		o.Await(o.widget(fmt.Sprint("settled-", i), nil), "Ready", metav1.ConditionTrue)
	}
	edited := o.widget("z-edited", nil)
	o.Await(edited, "Ready", metav1.ConditionTrue)
	stop()
	o.setSpec(edited, fields{"n": "2"})
	o.widget("z-new", nil)

	order := make(chan string, 32)
	o.start(func(_ context.Context, req runner.Request) (runner.Result, error) {
		order <- req.Object.GetName()
		return runner.Result{}, nil
	}, opts)
	first := []string{<-order, <-order}
	slices.Sort(first)
	tc.Equal(t, first, []string{"z-edited", "z-new"})
}

func TestAnExpiredWatchLosesNoDrift(t *testing.T) {
	o := newOperator(t)
	watching, expire := context.WithCancel(t.Context())
	spoiled := make(chan struct{})
	o.intercept(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		switch query := req.URL.Query(); {
		case !strings.HasSuffix(req.URL.Path, "/configmaps") || !query.Has("watch"):
		case watching.Err() == nil:
			req = req.WithContext(watching)
		case !query.Has("sendInitialEvents"): // it asks to go on from where it was
			gone := httptest.NewRecorder()
			gone.WriteHeader(http.StatusGone)
			return gone.Result(), nil
		default:
			<-spoiled
		}
		return next.RoundTrip(req)
	})
	o.start(stampChild, reconciler.Options{})
	for _, name := range []string{"edited", "deleted", "untouched"} {
		o.widget(name, nil)
		o.expect(name, "spec")
	}
	expire()
	o.spoil(o.child("edited"))
	o.Remove(o.child("deleted"))
	close(spoiled)
	o.expect("edited", "drift of ConfigMap edited")
	o.expect("deleted", "drift of ConfigMap deleted")
	o.settle()
	o.expect("untouched")
}
