package main

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"os/signal"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kuberuntime "k8s.io/apimachinery/pkg/runtime"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/record"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"

	webv1 "github.com/playloop-io/playloop/examples/website/api/v1"
	"github.com/playloop-io/playloop/reconciler"
	"github.com/playloop-io/playloop/reconciler/finalizer"
	"github.com/playloop-io/playloop/runner"
)

const (
	loadWorkers = 4
	// withChildren is Playloop with pruning and waiting.
	withChildren  = "prune, wait"
	loadFinalizer = "web.example.com/bench"
)

// runOperator is the process that compareLoad measures. It prints each run, and on SIGUSR1 its heap and its writes so far.
func runOperator(ctx context.Context, kind string) {
	config, writes := ctrl.GetConfigOrDie(), &atomic.Int64{}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return countWrites{next, writes} })
	mgr := must(ctrl.NewManager(config, ctrl.Options{Metrics: server.Options{BindAddress: "0"}}))
	check(webv1.AddToScheme(mgr.GetScheme()))
	if kind == "hand-written" {
		byHand := handWritten{mgr.GetClient(), newRecorder(ctx, config)}
		check(ctrl.NewControllerManagedBy(mgr).For(&webv1.Website{}).Owns(&corev1.ConfigMap{}).
			WithOptions(controller.Options{MaxConcurrentReconciles: loadWorkers}).Complete(byHand))
	} else {
		check(reconciler.Register(mgr, &webv1.Website{}, runner.Typed(publish), reconciler.Options{
			Workers: loadWorkers, Finalizers: finalizer.Chain{finalizer.New(loadFinalizer, runner.Sequence())},
			Children: reconciler.Children{Prune: kind == withChildren, Wait: kind == withChildren},
		}))
	}
	asked := make(chan os.Signal, 1)
	signal.Notify(asked, syscall.SIGUSR1)
	go func() {
		for range asked {
			var stats runtime.MemStats
			runtime.GC()
			runtime.GC() // the first leaves what pools hold
			runtime.ReadMemStats(&stats)
			fmt.Println("report", float64(stats.HeapAlloc)/(1<<20), writes.Load())
		}
	}()
	check(mgr.Start(ctx))
}

type countWrites struct {
	next   http.RoundTripper
	writes *atomic.Int64
}

func (c countWrites) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Method != http.MethodGet && !strings.HasSuffix(req.URL.Path, "reviews") {
		c.writes.Add(1)
	}
	return c.next.RoundTrip(req)
}

func publish(ctx context.Context, site *webv1.Website, req runner.Request) (runner.Result, error) {
	fmt.Println("run", site.Name)
	c, err := req.Cluster.Client()
	if err != nil {
		return runner.Result{}, err
	}
	if site.Spec.Content == "secret" {
		secret := &corev1.Secret{ObjectMeta: pageOf(site).ObjectMeta, Data: map[string][]byte{"data": make([]byte, 100<<10)}}
		err = c.Get(ctx, client.ObjectKeyFromObject(secret), &corev1.Secret{})
		if err != nil {
			err = c.Create(ctx, secret)
		}
		return runner.Result{}, err
	}
	page := pageOf(site)
	_, err = controllerutil.CreateOrUpdate(ctx, c, page, func() error {
		page.Data = map[string]string{"index.html": site.Spec.Content}
		return nil
	})
	return runner.Result{}, err
}

func pageOf(site *webv1.Website) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: site.Namespace, Name: site.Name}}
}

// newRecorder writes core Events in the background, as Playloop does.
func newRecorder(ctx context.Context, config *rest.Config) record.EventRecorder {
	scheme := kuberuntime.NewScheme()
	check(webv1.AddToScheme(scheme))
	broadcaster := record.NewBroadcaster(record.WithContext(ctx))
	core := must(corev1client.NewForConfig(config))
	broadcaster.StartRecordingToSink(&corev1client.EventSinkImpl{Interface: core.Events("")})
	return broadcaster.NewRecorder(scheme, corev1.EventSource{Component: "website"})
}

// handWritten makes the same five writes for a new object, one of them an Event, in the usual
// way: it reads from the cache.
type handWritten struct {
	client.Client
	events record.EventRecorder
}

func (r handWritten) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	site := &webv1.Website{}
	if err := r.Get(ctx, req.NamespacedName, site); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	locked := func() client.Patch {
		return client.MergeFromWithOptions(site.DeepCopyObject().(client.Object), client.MergeFromWithOptimisticLock{})
	}
	set := func(name string, state metav1.ConditionStatus, reason, message string) {
		meta.SetStatusCondition(
			&site.Status.Conditions,
			metav1.Condition{Type: name, Status: state, Reason: reason, Message: message, ObservedGeneration: site.Generation},
		)
	}
	if patch := locked(); controllerutil.AddFinalizer(site, loadFinalizer) {
		if err := r.Patch(ctx, site, patch); err != nil {
			return ctrl.Result{}, err
		}
	}
	isNew := site.Status.ObservedGeneration != site.Generation
	if patch := locked(); isNew {
		fmt.Println("run", site.Name)
		set("Ready", metav1.ConditionUnknown, "Running", "A run is in progress")
		set("Reconciling", metav1.ConditionTrue, "Running", "A run is in progress")
		if err := r.Status().Patch(ctx, site, patch); err != nil {
			return ctrl.Result{}, err
		}
	}
	page := pageOf(site)
	done, err := controllerutil.CreateOrUpdate(ctx, r.Client, page, func() error {
		page.Data = map[string]string{"index.html": site.Spec.Content}
		return controllerutil.SetControllerReference(site, page, r.Scheme())
	})
	if err == nil && done != controllerutil.OperationResultNone {
		r.events.Eventf(site, corev1.EventTypeNormal, "Changed", "%s ConfigMap %s", done, page.Name)
	}
	if err != nil || !isNew {
		return ctrl.Result{}, err
	}
	patch := locked()
	set("Ready", metav1.ConditionTrue, "Succeeded", "The last run succeeded")
	meta.RemoveStatusCondition(&site.Status.Conditions, "Reconciling")
	site.Status.ObservedGeneration = site.Generation
	return ctrl.Result{}, r.Status().Patch(ctx, site, patch)
}
