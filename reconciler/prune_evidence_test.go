package reconciler_test

// These tests are about what runs must have shown before a child goes.

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/runner"
)

// makeOnce makes the ConfigMap "once" only while the status lacks a flag, and then sets that.
func (o *operator) makeOnce(ctx context.Context, req runner.Request) (runner.Result, error) {
	res, err := o.build(ctx, req)
	if done, _, _ := unstructured.NestedBool(req.Object.(*unstructured.Unstructured).Object, "status", "done"); done {
		return res, err
	}
	c, _ := req.Cluster.Client()
	res.Status = fields{"done": true}
	return res, errors.Join(err, client.IgnoreAlreadyExists(c.Create(ctx, o.manifest("once"))))
}

// expectOnceToStay edits and restarts, and sees a regular child go meanwhile.
func (o *operator) expectOnceToStay(w *unstructured.Unstructured, stop func(), work runner.Func) {
	o.t.Helper()
	o.want(w, fields{"want": "main extra", "edit": "first"})
	stop()
	o.start(work, pruning)
	o.want(w, fields{"want": "main", "edit": "second"})
	tc.Equal(o.t, o.existing("main extra once"), "main once")
	tc.Equal(o.t, strings.Count(o.Log(), "/once is no longer used"), 1)
	o.awaitNotice("NotPruned", "/once", "playloop.io/prune")
}

func TestAChildThatOnlyOneRunMakesStays(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	stop := o.start(o.makeOnce, pruning)
	w := o.ready("w", fields{"want": "main"})
	o.expectOnceToStay(w, stop, o.makeOnce)

	o.annotateAlso(o.manifest("once"), "playloop.io/prune", "true")
	o.awaitNotice("Pruned", "/once")
}

func TestItStaysIfItsRunIsRetried(t *testing.T) {
	t.Parallel()
	o, opts := newOperator(t), pruning
	opts.Backoff = every(time.Millisecond)
	stop := o.start(func(ctx context.Context, req runner.Request) (runner.Result, error) {
		res, err := o.makeOnce(ctx, req)
		if req.Attempt < 3 && res.Status != nil {
			return runner.Result{}, errors.New("not now")
		}
		return res, err
	}, opts)
	w := o.ready("w", fields{"want": "main"})
	o.expect("w", "spec", "retry", "retry", "confirmation")
	o.expectOnceToStay(w, stop, o.makeOnce)
}

func TestItStaysIfAnEditArrivesDuringItsRun(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	stop := o.start(func(ctx context.Context, req runner.Request) (runner.Result, error) {
		if req.Object.GetGeneration() == 1 {
			o.setSpec(tc.Widget(o.Namespace, "w", nil), fields{"want": "main", "edit": "early"})
		}
		return o.makeOnce(ctx, req)
	}, pruning)
	w := o.widget("w", fields{"want": "main"})
	o.expect("w", "spec", "spec", "confirmation")
	o.expectOnceToStay(w, stop, o.makeOnce)
}

func TestItStaysIfItsFlagIsStoredLate(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	armed := o.failOnce(func(req *http.Request) bool { return strings.HasSuffix(req.URL.Path, "/w/status") })
	stop := o.start(func(ctx context.Context, req runner.Request) (runner.Result, error) {
		armed.Store(req.Object.GetGeneration() == 1 && req.Cause.Reason == runner.Spec)
		return o.makeOnce(ctx, req)
	}, pruning)
	w := o.widget("w", fields{"want": "main"})
	o.expect("w", "spec", "confirmation")
	o.awaitNotice("StatusNotWritten")
	o.expectOnceToStay(w, stop, o.makeOnce)
}

func TestItStaysIfItsFlagIsSetOnlyByALaterRun(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	work := func(ctx context.Context, req runner.Request) (runner.Result, error) {
		res, err := o.makeOnce(ctx, req)
		if req.Cause.Reason != runner.Requested {
			res.Status = nil
		}
		return res, err
	}
	stop := o.start(work, pruning)
	w := o.ready("w", fields{"want": "main"})
	o.Rerun(w)
	o.Rerun(w)
	o.expectOnceToStay(w, stop, work)
}

func TestWhatARunMissedBecauseOfARefusalStays(t *testing.T) {
	for name, c := range map[string]struct {
		path string
		code int
		ask  func(context.Context, runner.Cluster, string) error
	}{
		"discovery": {"/apis/policy/v1", http.StatusServiceUnavailable, func(_ context.Context, cluster runner.Cluster, _ string) error {
			config, _ := cluster.Config()
			_, err := discovery.NewDiscoveryClientForConfigOrDie(config).ServerResourcesForGroupVersion("policy/v1")
			return err
		}},
		"a list": {"/limitranges", http.StatusForbidden, func(ctx context.Context, cluster runner.Cluster, namespace string) error {
			c, _ := cluster.Client()
			return c.List(ctx, &corev1.LimitRangeList{}, client.InNamespace(namespace))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			o := newOperator(t)
			var refusing atomic.Bool
			o.intercept(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
				if refusing.Load() && strings.HasSuffix(req.URL.Path, c.path) {
					return refusal(c.code), nil
				}
				return next.RoundTrip(req)
			})
			o.start(func(ctx context.Context, req runner.Request) (runner.Result, error) {
				if c.ask(ctx, req.Cluster, o.Namespace) != nil {
					return ensure(o.manifest("main"))(ctx, req)
				}
				return o.build(ctx, req)
			}, pruning)
			w := o.ready("w", fields{"want": "main extra"})
			refusing.Store(true)
			o.want(w, fields{"want": "main extra", "edit": "first"})
			o.want(w, fields{"want": "main extra", "edit": "second"})
			tc.Equal(t, o.existing("extra"), "extra")
			tc.Equal(t, o.awaitNotice("NotPruned", "/extra", http.StatusText(c.code), c.path[1:]), 1)

			refusing.Store(false)
			o.want(w, fields{"want": "main"})
			tc.Equal(t, o.existing("extra"), "")
		})
	}
}

func TestAFailureThatEveryRunToleratesAndAListKeepNothing(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	o.restrict(rule("", "configmaps", "*"))
	work := func(ctx context.Context, req runner.Request) (runner.Result, error) {
		c, _ := req.Cluster.Client()
		if c.List(ctx, &corev1.NodeList{}) == nil {
			t.Error("the run may list Nodes")
		}
		res, err := o.build(ctx, req)
		return res, errors.Join(err, c.List(ctx, &corev1.ConfigMapList{}, client.InNamespace(o.Namespace)))
	}
	stop := o.start(work, pruning)
	w := o.ready("w", fields{"want": "main extra", "end": "rescued"})
	stop()
	o.start(work, pruning)
	o.want(w, fields{"want": "main", "end": "rescued"})
	tc.Equal(t, o.existing("main extra"), "main")
}

func TestWhatOneOddRunLeavesOutStays(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	var odd atomic.Bool
	o.start(func(ctx context.Context, req runner.Request) (runner.Result, error) {
		if odd.Load() {
			return ensure(o.manifest("main"))(ctx, req)
		}
		return o.build(ctx, req)
	}, pruning)
	w := o.ready("w", fields{"want": "main extra"})
	o.forgetRuns("w")

	// Two runs in a row count as one where nothing that a user did explains them.
	o.expectToStay("extra", func() {
		odd.Store(true)
		for range 2 {
			o.Remove(o.manifest("main"))
			o.Eventually(func() error { return hasLength(o.causes("w"), 2) }) // the repair, and the run that confirms the new child
			o.awaitIdle("w")
			o.forgetRuns("w")
		}
		odd.Store(false)
		o.Rerun(w)
	})

	odd.Store(true)
	o.Rerun(w)
	o.awaitNotice("Pruned", "/extra")
}

func TestMostOfTheChildrenDoNotGoAtOnce(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	const all = "main a account service role"
	stop := o.start(o.build, pruning)
	w := o.ready("w", fields{"want": all})
	o.want(w, fields{"want": "main"})
	o.awaitNotice("NotPruned", "/service", "4 of the object's 5 children", "playloop.io/prune")
	stop()
	o.start(o.build, pruning)
	o.annotateAlso(o.manifest("role"), "playloop.io/prune", "true")
	o.want(w, fields{"want": "main b c d e f"}) // the others are no longer most of them, and still stay
	tc.Equal(t, o.existing(all), "main a account service")
	tc.Equal(t, strings.Count(o.Log(), "/service is no longer used"), 1)

	o.want(w, fields{"want": "main a account b c d e f"}) // once most are back, one that is not was meant to go
	tc.Equal(t, o.existing(all), "main a account")
}

func TestDataGoesOnlyWithTheAnnotation(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	o.start(o.build, pruning)
	w := o.ready("w", fields{"want": "main secret token"})
	o.want(w, fields{"want": "main"})
	tc.Equal(t, o.existing("secret token"), "secret")
	tc.Equal(t, o.awaitNotice("NotPruned", "/secret", "may hold data", "playloop.io/prune"), 1)
	o.annotateAlso(o.manifest("secret"), "playloop.io/prune", "true")
	o.awaitNotice("Pruned", "/secret")
}

func TestAChildThatLostItsProofGetsItBack(t *testing.T) {
	replace := func(o *operator, _ *unstructured.Unstructured) {
		extra := o.manifest("extra")
		o.Edit(extra, func() { extra.SetLabels(nil); extra.SetAnnotations(nil); extra.SetOwnerReferences(nil) })
	}
	for name, c := range map[string]struct {
		down bool
		lose func(*operator, *unstructured.Unstructured)
	}{
		"kubectl replace":            {false, replace},
		"kubectl replace while down": {true, replace},
		"kubectl replace --force": {true, func(o *operator, _ *unstructured.Unstructured) {
			extra := o.manifest("extra")
			o.Read(extra)
			o.Remove(extra)
			extra.SetManagedFields(nil)
			o.Put(copyOf(extra, "extra"))
		}},
		"other managers": {true, func(o *operator, _ *unstructured.Unstructured) {
			extra := o.manifest("extra")
			o.Edit(extra, func() { extra.SetManagedFields([]metav1.ManagedFieldsEntry{{}}) })
			o.annotateAlso(extra, "edited", "by hand")
		}},
		"a restore": {true, func(o *operator, w *unstructured.Unstructured) {
			for _, obj := range []*unstructured.Unstructured{w, o.manifest("main"), o.manifest("extra")} {
				o.Read(obj)
				o.Remove(obj)
				restored := copyOf(obj, obj.GetName())
				restored.SetOwnerReferences(nil)
				o.Put(restored)
				*obj = *restored
			}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			o := newOperator(t)
			work := func(ctx context.Context, req runner.Request) (runner.Result, error) {
				api, _ := req.Cluster.Client()
				extra := o.child("extra")
				if spec(req, "want") == "main extra" && apierrors.IsNotFound(api.Get(ctx, client.ObjectKeyFromObject(extra), extra)) {
					extra.Data = map[string]string{"some": "content"}
					tc.Must(t, api.Create(ctx, extra))
				}
				return o.build(ctx, req)
			}
			stop := o.start(work, pruning)
			w := o.ready("w", fields{"want": "main extra"})
			o.forgetRuns("w")
			if c.down {
				stop()
			}
			c.lose(o, w)
			if c.down {
				o.start(work, pruning)
			}
			o.Eventually(func() error {
				if len(o.causes("w")) == 0 {
					return errors.New("no run has named it")
				}
				return nil
			})
			o.awaitReady(w)
			o.want(w, fields{"want": "main"})
			tc.Equal(t, o.existing("main extra"), "main")
		})
	}
}

func TestAChildWhoseOwnerWasTakenOffIsNotTakenBack(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	o.start(o.build, pruning)
	w, extra := o.ready("w", fields{"want": "main extra other"}), o.manifest("extra")
	o.Edit(extra, func() { extra.SetOwnerReferences(nil) })
	o.expect("w", "spec", "confirmation", "drift of ConfigMap extra")
	o.want(w, fields{"want": "main"})
	tc.Equal(t, o.existing("extra other"), "extra")
}

func TestAnAPIThatIsAlwaysDownDoesNotExcuseAnother(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	var down atomic.Bool
	o.intercept(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if req.URL.Path != "/apis" || !strings.Contains(req.Header.Get("Accept"), "apidiscovery") {
			return next.RoundTrip(req)
		}
		usual := roundTripFunc(func(req *http.Request) (*http.Response, error) { return withStaleGroup(t, req, next, "node.k8s.io") })
		if down.Load() {
			return withStaleGroup(t, req, usual, "policy")
		}
		return usual(req)
	})
	o.start(func(ctx context.Context, req runner.Request) (runner.Result, error) {
		config, _ := req.Cluster.Config()
		_, served, _ := discovery.NewDiscoveryClientForConfigOrDie(config).ServerGroupsAndResources()
		if !slices.ContainsFunc(served, func(api *metav1.APIResourceList) bool { return api.GroupVersion == "policy/v1" }) {
			return ensure(o.manifest("main"))(ctx, req)
		}
		return o.build(ctx, req)
	}, pruning)
	w := o.ready("w", fields{"want": "main extra"})
	down.Store(true)
	o.want(w, fields{"want": "main extra", "edit": "first"})
	tc.Equal(t, o.existing("extra"), "extra")
	o.awaitNotice("NotPruned", "/extra", "/apis/policy/v1")

	down.Store(false)
	o.want(w, fields{"want": "main"})
	tc.Equal(t, o.existing("extra"), "")
}

func TestALaterSuccessDoesNotHideAnotherRequestsRefusal(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	o.start(func(ctx context.Context, req runner.Request) (runner.Result, error) {
		if c, _ := req.Cluster.Client(); spec(req, "careless") == true {
			_ = c.Create(ctx, o.child("Not-Valid"))
		}
		return o.build(ctx, req)
	}, pruning)
	w := o.ready("w", fields{"want": "main extra"})
	o.want(w, fields{"want": "main first", "careless": true})
	o.want(w, fields{"want": "main first second", "careless": true})
	tc.Equal(t, o.existing("extra"), "extra")
	tc.Equal(t, o.awaitNotice("NotPruned", "/extra", "Not-Valid"), 1)
}

func TestWhatWouldTakeClaimsAlongIsData(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	shared.Get(t).Install(t, tc.Definition("Database"))
	o.start(o.build, pruning)
	w := o.ready("w", fields{"want": "main a b extra set database"})
	database, claim := o.manifest("database"), o.manifest("claim")
	o.Read(database)
	tc.Must(t, controllerutil.SetControllerReference(database, claim, o.Scheme()))
	o.Put(claim)
	o.want(w, fields{"want": "main a b"})
	tc.Equal(t, o.existing("extra set database"), "set database")
	o.awaitNotice("NotPruned", "/database", "PersistentVolumeClaim", "playloop.io/prune")
	o.annotateAlso(o.manifest("set"), "playloop.io/prune", "true")
	o.awaitNotice("Pruned", "/set")
}

func TestTheStatusShowsWhatTheConfirmingRunSays(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	o.start(func(ctx context.Context, req runner.Request) (runner.Result, error) {
		res, err := o.build(ctx, req)
		res.Message = "after " + req.Cause.String()
		return res, err
	}, pruning)
	w := o.ready("w", fields{"want": "main"})
	tc.Equal(t, o.Await(w, "Ready", metav1.ConditionTrue).Message, "after confirmation")
}
