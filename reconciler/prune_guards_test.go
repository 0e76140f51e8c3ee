package reconciler_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"
	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler"
	"github.com/playloop-io/playloop/reconciler/finalizer"
	"github.com/playloop-io/playloop/reconciler/gateway"
	"github.com/playloop-io/playloop/runner"
)

func TestWhatAnotherObjectAsksForStaysThoughItIsNotWatchedAndItsRunFails(t *testing.T) {
	t.Parallel()
	o, opts := newOperator(t), pruning
	opts.Triggers.Tracking.IgnoreClusterScoped = true
	o.start(o.build, opts)
	first, second := o.ready("first", fields{"want": "global"}), o.ready("second", fields{"want": "global"})
	o.want(second, fields{"end": "failed"})
	o.Remove(first)
	tc.Equal(t, o.existing("global"), "global")
}

func TestToReadACopyDoesNotMakeItAChild(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	o.start(o.build, pruning)
	w, main, controlled := o.ready("w", fields{"want": "main"}), o.manifest("main"), o.manifest("controlled")
	o.Read(main)
	o.Put(copyOf(main, "copy"))
	controlled.SetOwnerReferences([]metav1.OwnerReference{*metav1.NewControllerRef(w, w.GroupVersionKind())})
	o.Put(controlled)
	o.want(w, fields{"want": "main copy controlled"})
	o.want(w, fields{"want": "secret"})
	tc.Equal(t, o.existing("main copy controlled"), "copy controlled")
}

func TestAReplacementLeavesSomeonesKeep(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	o.start(func(ctx context.Context, req runner.Request) (runner.Result, error) {
		res, err := o.build(ctx, req)
		if c, _ := req.Cluster.Client(); spec(req, "want") == "far" {
			err = errors.Join(err, c.Update(ctx, o.manifest("far")))
		}
		return res, err
	}, pruning)
	w := o.ready("w", fields{"want": "far"})
	o.annotateAlso(o.manifest("far"), gateway.KeepAnnotation, "true")
	o.expect("w", "spec", "confirmation", "drift of ConfigMap default/"+o.Namespace)
	o.want(w, fields{"want": "main"})
	tc.Equal(t, o.existing("far"), "far")
}

func TestANamespaceStaysWhileItsContentsCannotBeListed(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	var blind atomic.Bool
	o.intercept(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if blind.Load() && strings.HasSuffix(req.URL.Path, "-own/configmaps") && req.URL.Query().Has("labelSelector") {
			return nil, errors.New("no route")
		}
		return next.RoundTrip(req)
	})
	o.start(o.build, pruning)
	w := o.ready("w", fields{"want": "namespace inside"})
	blind.Store(true)
	o.want(w, fields{"want": "main"})
	tc.Equal(t, o.existing("namespace"), "namespace")
	blind.Store(false)
	o.awaitNotice("Pruned", "Namespace")
}

func (o *operator) awaitFinalizer(w *unstructured.Unstructured) {
	o.t.Helper()
	o.Eventually(func() error {
		if o.Read(w); !slices.Contains(w.GetFinalizers(), ownFinalizer) {
			return fmt.Errorf("it has only %v", w.GetFinalizers())
		}
		return nil
	})
}

func TestAReplacedOwnerGetsItsPlacesBack(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	o.start(func(ctx context.Context, req runner.Request) (runner.Result, error) {
		res, err := o.build(ctx, req)
		if c, _ := req.Cluster.Client(); req.Object.GetGeneration() == 1 { // from before the run's first create
			err = errors.Join(err, c.Update(ctx, req.Object))
		}
		return res, err
	}, pruning)
	w := o.ready("w", fields{"want": "main account global"})
	o.awaitFinalizer(w)
	replace := func(spec fields) {
		o.Edit(w, func() { w.SetAnnotations(nil); w.SetFinalizers(nil); w.Object["spec"] = spec })
	}
	replace(fields{"want": "main account global"})
	o.awaitFinalizer(w)
	replace(fields{"want": "main"})
	o.awaitReady(w)
	tc.Equal(t, o.existing("main account global"), "main")
}

func TestTheControllersOfOneObjectShareTheFinalizer(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	o.Start(func(mgr ctrl.Manager) (err error) {
		for _, child := range []string{"far", "global", "main"} {
			opts := pruning
			opts.Name, opts.Children.Prune = child, child != "main"
			err = errors.Join(err, reconciler.Register(mgr, tc.Widget("", "", nil), o.recorded(ensure(o.manifest(child))), opts))
		}
		return err
	})
	w := o.widget("w", nil)
	o.Eventually(func() error { return hasLength(o.causes("w"), 5) }) // two of the three confirm theirs
	o.settle()
	o.Remove(w)
	tc.Equal(t, o.existing("far global"), "")
}

func TestAGuessedPlaceNeedsNoRights(t *testing.T) {
	t.Parallel()
	o, opts := newOperator(t), pruning
	opts.Finalizers = finalizer.Chain{finalizer.New("x.io/f", runner.Func(succeed))}
	o.restrict(rule("", "secrets", "get", "create", "patch"), rule("", "configmaps", "get", "create", "patch"))
	o.start(o.build, opts)
	o.ready("first", fields{"want": "secret"})
	tc.Equal(t, o.ready("w", fields{"want": "main"}).GetAnnotations()[placesAnnotation], "ConfigMap")
	tc.Equal(t, strings.Count(o.Log(), "PruneFailed"), 0)
}

func hasLength(items []string, length int) error {
	if len(items) != length {
		return fmt.Errorf("there are %q, want %d", items, length)
	}
	return nil
}

// failOnce has the next request that matches fail, each time that it is armed.
func (o *operator) failOnce(matches func(*http.Request) bool) (armed *atomic.Bool) {
	armed = &atomic.Bool{}
	o.intercept(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if matches(req) && armed.Swap(false) {
			return nil, errors.New("not now")
		}
		return next.RoundTrip(req)
	})
	return armed
}

func patchesTheOwner(req *http.Request) bool {
	return req.Method == http.MethodPatch && strings.HasSuffix(req.URL.Path, "/widgets/w")
}

func TestAnOrphaningOutlastsAFailedWrite(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	var w *unstructured.Unstructured
	var armed atomic.Bool
	o.intercept(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if patchesTheOwner(req) && armed.Swap(false) { // meanwhile the garbage collector does its part
			gone := w.DeepCopy()
			o.Edit(gone, func() { controllerutil.RemoveFinalizer(gone, metav1.FinalizerOrphanDependents) })
			return nil, errors.New("not now")
		}
		return next.RoundTrip(req)
	})
	o.start(o.build, pruning)
	w = o.ready("w", fields{"want": "far global"})
	armed.Store(true)
	tc.Must(t, o.Delete(t.Context(), w.DeepCopy(), client.PropagationPolicy(metav1.DeletePropagationOrphan)))
	o.AwaitGone(w.DeepCopy())
	tc.Equal(t, []any{armed.Load(), o.existing("far global")}, []any{false, "far global"})
}

func TestAReplacementOutlastsAFailedWrite(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	armed := o.failOnce(patchesTheOwner)
	o.start(o.build, pruning)
	w := o.ready("w", fields{"want": "main account"})
	armed.Store(true)
	o.Edit(w, func() { w.SetAnnotations(nil); w.Object["spec"] = fields{"want": "main"} })
	o.awaitReady(w)
	tc.Equal(t, []any{armed.Load(), o.existing("main account")}, []any{false, "main"})
}

func TestAnOwnerThatIsReplacedWhileTheOperatorIsDownLeaksNothing(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	stop := o.start(o.build, pruning)
	w := o.ready("w", fields{"want": "main a account far global"})
	stop()
	o.Edit(w, func() {
		w.SetAnnotations(nil)
		w.SetFinalizers(nil)
		w.Object["spec"] = fields{"want": "main a global"}
	})
	o.start(o.build, pruning)
	o.awaitReady(w)
	tc.Equal(t, o.existing("main account far global"), "main global")
	o.Remove(w)
	tc.Equal(t, o.existing("global"), "")
}

func TestAReconcilerThatOnlyPreviewsAnswersForNoFinalizerAndStartsNothing(t *testing.T) {
	o := newOperator(t)
	stop := o.start(o.build, pruning)
	w := o.ready("w", fields{"want": "global"})
	stop()
	o.Start(func(mgr ctrl.Manager) error {
		opts := pruning
		opts.Children.Wait = true
		_, err := reconciler.New(mgr, tc.Widget("", "", nil), runner.Func(o.build), opts) // the first connects
		tc.Must(t, err)
		before := goleak.IgnoreCurrent()
		_, err = reconciler.New(mgr, tc.Widget("", "", nil), runner.Func(o.build), opts)
		tc.Must(t, errors.Join(err, goleak.Find(before)))
		return reconciler.Register(mgr, tc.Widget("", "", nil), runner.Func(o.build), reconciler.Options{})
	})
	o.Remove(w)
	tc.Equal(t, o.existing("global"), "global")
}

func TestAFarChildWaitsForItsAPIToAnswer(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	stop := o.start(o.build, pruning)
	w := o.ready("w", fields{"want": "main global"})
	stop()

	// A mapper that has never heard of a group is what an aggregated API leaves when it is down at the start.
	var down atomic.Bool
	down.Store(true)
	o.intercept(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		switch {
		case down.Load() && strings.HasPrefix(req.URL.Path, "/apis/rbac.authorization.k8s.io/"):
			return refusal(http.StatusServiceUnavailable), nil
		case down.Load() && req.URL.Path == "/apis" && strings.Contains(req.Header.Get("Accept"), "apidiscovery"):
			return withStaleGroup(t, req, next, "rbac.authorization.k8s.io")
		}
		return next.RoundTrip(req)
	})
	opts := pruning
	opts.Backoff = every(20 * time.Millisecond)
	tc.Must(t, o.Delete(t.Context(), w))
	o.start(o.build, opts)
	tc.Contains(t, o.Await(w, "Ready", metav1.ConditionFalse).Message, "ClusterRole", "does not answer")
	down.Store(false)
	o.AwaitGone(w)
	tc.Equal(t, o.existing("global"), "")
}

func refusal(code int) *http.Response {
	answer := httptest.NewRecorder()
	answer.WriteHeader(code)
	return answer.Result()
}

// withStaleGroup answers the discovery of all groups as kube-apiserver does while one of them is down.
func withStaleGroup(t *testing.T, req *http.Request, next http.RoundTripper, name string) (*http.Response, error) {
	resp, err := next.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	var all apidiscoveryv2.APIGroupDiscoveryList
	tc.Must(t, json.NewDecoder(resp.Body).Decode(&all))
	for i, group := range all.Items {
		if group.Name == name {
			all.Items[i].Versions = []apidiscoveryv2.APIVersionDiscovery{{Version: "v1", Freshness: "Stale"}}
		}
	}
	answer := httptest.NewRecorder()
	answer.Header().Set("Content-Type", resp.Header.Get("Content-Type"))
	tc.Must(t, json.NewEncoder(answer).Encode(all))
	return answer.Result(), nil
}
