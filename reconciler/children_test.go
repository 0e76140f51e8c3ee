package reconciler_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler"
	"github.com/playloop-io/playloop/reconciler/finalizer"
	"github.com/playloop-io/playloop/reconciler/gateway"
	"github.com/playloop-io/playloop/runner"
)

type asking func(context.Context, client.Client, *corev1.ConfigMap) error

// waysToAsk are how runners ask for a child. Some send only a read when it is there.
var waysToAsk = map[string]asking{
	"update if it differs": func(ctx context.Context, c client.Client, want *corev1.ConfigMap) error {
		child := want.DeepCopy()
		_, err := controllerutil.CreateOrUpdate(ctx, c, child, func() error { child.Data = want.Data; return nil })
		return err
	},
	"create": func(ctx context.Context, c client.Client, want *corev1.ConfigMap) error {
		return client.IgnoreAlreadyExists(c.Create(ctx, want))
	},
	"patch": orCreate(func(ctx context.Context, c client.Client, want *corev1.ConfigMap) error {
		return c.Patch(ctx, want, client.Merge)
	}),
	"replace": orCreate(func(ctx context.Context, c client.Client, want *corev1.ConfigMap) error {
		return c.Update(ctx, want)
	}),
	"apply": func(ctx context.Context, c client.Client, want *corev1.ConfigMap) error {
		child := corev1apply.ConfigMap(want.Name, want.Namespace).WithData(want.Data)
		return c.Apply(ctx, child, client.FieldOwner("role"), client.ForceOwnership)
	},
}

func orCreate(update asking) asking {
	return func(ctx context.Context, c client.Client, want *corev1.ConfigMap) error {
		if err := update(ctx, c, want.DeepCopy()); !apierrors.IsNotFound(err) {
			return err
		}
		return c.Create(ctx, want)
	}
}

// runner asks for the ConfigMap "c", for each object with a value in its spec. "now" stands for the time.
func (ask asking) runner() runner.Func {
	return func(ctx context.Context, req runner.Request) (runner.Result, error) {
		value, wanted := spec(req, "value").(string)
		if !wanted {
			return runner.Result{}, nil
		}
		c, _ := req.Cluster.Client()
		return runner.Result{}, ask(ctx, c, &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Namespace: req.Object.GetNamespace(), Name: "c"},
			Data:       map[string]string{"value": strings.ReplaceAll(value, "now", time.Now().String())},
		})
	}
}

func forEachWay(t *testing.T, test func(*operator, runner.Func), except ...string) {
	for way, ask := range waysToAsk {
		if slices.Contains(except, way) {
			continue
		}
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			test(newOperator(t), ask.runner())
		})
	}
}

func (o *operator) ready(name string, spec fields) *unstructured.Unstructured {
	o.t.Helper()
	obj := o.widget(name, spec)
	o.awaitReady(obj)
	return obj
}

// awaitChild waits until the ConfigMap "c" has a value and exactly these owners.
func (o *operator) awaitChild(value string, owners ...client.Object) {
	o.t.Helper()
	o.Eventually(func() error {
		child := o.child("c")
		o.Read(child)
		var got, want []types.UID
		for _, ref := range child.OwnerReferences {
			got = append(got, ref.UID)
		}
		for _, owner := range owners {
			want = append(want, owner.GetUID())
		}
		if child.Data["value"] != value || fmt.Sprint(got) != fmt.Sprint(want) || child.DeletionTimestamp != nil {
			return fmt.Errorf("want %q and the owners %v: %v", value, want, child)
		}
		return nil
	})
}

func (o *operator) setValue(value string, opts ...client.PatchOption) {
	o.t.Helper()
	patch := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"data":{"value":%q}}`, value))
	tc.Must(o.t, o.Patch(o.t.Context(), o.child("c"), patch, opts...))
}

// This cluster has no garbage collector, so the test can take its part at the worst moment.
func TestAChildThatIsCollectedLateIsMadeAgain(t *testing.T) {
	for _, next := range []string{"first", "second"} { // a namesake, and an object that shares the child
		t.Run(next, func(t *testing.T) {
			forEachWay(t, func(o *operator, work runner.Func) {
				stop := o.start(work, reconciler.Options{})
				first := o.ready("first", fields{"value": "a"})
				if next == "first" {
					o.Remove(first)
				}
				heir := o.ready(next, fields{"value": "a"})
				if next == "first" {
					o.awaitChild("a", first) // or it would never be collected
				} else {
					o.awaitChild("a", first, heir)
					o.Remove(first)
				}
				stop() // all that is known must come from the next run
				causes := append(o.causes(next), "startup")
				o.start(work, reconciler.Options{})
				o.expect(next, causes...)
				o.Remove(o.child("c"))
				o.awaitChild("a", heir)
			})
		})
	}
}

func TestAChildThatIsStillTerminatingIsMadeAgain(t *testing.T) {
	forEachWay(t, func(o *operator, work runner.Func) {
		hold := func(child *corev1.ConfigMap, finalizers ...string) {
			o.Edit(child, func() { child.Finalizers = finalizers })
		}
		child := o.child("c")
		o.Put(child)
		hold(child, "x.io/in-use")
		tc.Must(o.t, o.Delete(o.t.Context(), child))
		o.start(func(ctx context.Context, req runner.Request) (runner.Result, error) {
			if c, _ := req.Cluster.Client(); spec(req, "renew") == true && req.Cause.Reason == runner.Spec {
				_ = c.Delete(ctx, o.child("c"))
			}
			return work(ctx, req)
		}, reconciler.Options{})
		w := o.ready("w", fields{"value": "a"})
		hold(child)
		o.awaitChild("a", w)

		hold(child, "x.io/in-use")
		o.setSpec(w, fields{"value": "a", "renew": true}) // the run itself deletes it
		o.Await(w, "Ready", metav1.ConditionTrue)
		hold(child)
		o.awaitChild("a", w)
	}, "replace") // that takes the finalizer off
}

func TestWhatWasThereBeforeIsRepairedAndNotAdopted(t *testing.T) {
	forEachWay(t, func(o *operator, work runner.Func) {
		o.Put(o.child("c"))
		stop := o.start(work, reconciler.Options{})
		o.ready("w", fields{"value": "a"})
		o.setValue("edited")
		o.expect("w", "spec", "drift of ConfigMap c")
		o.awaitChild("a")
		stop()
		o.start(work, reconciler.Options{})
		o.expect("w", "startup")
		o.setValue("edited")
		o.awaitChild("a")
	}, "create")
}

func TestRunsThatWantDifferentThingsDoNotRunEachOther(t *testing.T) {
	shared.Get(t).Install(t, tc.Definition("Rival"))
	forEachWay(t, func(o *operator, work runner.Func) {
		o.Put(o.child("c"))
		o.Start(func(mgr ctrl.Manager) error {
			return errors.Join(
				reconciler.Register(mgr, tc.Widget("", "", nil), o.recorded(work), reconciler.Options{}),
				reconciler.Register(mgr, tc.Object("Rival", "", "", nil), o.recorded(work), reconciler.Options{}))
		})
		o.ready("a", fields{"value": "now"})
		o.ready("b", fields{"value": "now"})
		o.kind = "Rival"
		o.ready("c", fields{"value": "now"})
		o.settle()
		for _, name := range []string{"a", "b", "c"} {
			o.expect(name, "spec")
		}
		o.Remove(o.child("c")) // their watches do work
		o.Eventually(func() error {
			if len(o.causes("a"))+len(o.causes("b"))+len(o.causes("c")) == 0 {
				return errors.New("no run has followed the deletion")
			}
			return nil
		})
	})
}

func rule(group, resource string, verbs ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, Verbs: verbs}
}

// restrict has the operator run with the rights of the loop itself, and these.
func (o *operator) restrict(rules ...rbacv1.PolicyRule) (user string) {
	user, o.Config = shared.Get(o.t).User(o.t, o.Namespace, append(rules, rule("", "events", "create", "patch"),
		rule(tc.Group, "widgets", "get", "list", "watch", "patch"), rule(tc.Group, "widgets/status", "patch"))...)
	return user
}

// Without the right to delete the child, admission refuses any change of its owners.
func TestAnAppliedChildNeverExistsWithoutItsOwner(t *testing.T) {
	for name, verbs := range map[string][]string{"may get": {"get", "create", "patch"}, "may only apply": {"create", "patch"}} {
		t.Run(name, func(t *testing.T) {
			o := newOperator(t)
			o.restrict(rule("", "configmaps", verbs...))
			var applies atomic.Int32
			o.intercept(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
				resp, err := next.RoundTrip(req)
				if strings.HasPrefix(req.Header.Get("Content-Type"), "application/apply") && req.Method == http.MethodPatch {
					child := o.child("c")
					if o.Read(child); len(child.OwnerReferences) != 1 {
						t.Errorf("after apply %d, the owners are %v", applies.Load()+1, child.OwnerReferences)
					}
					if applies.Add(1) == 1 {
						return nil, errors.New("the answer was lost")
					}
				}
				return resp, err
			})
			work := waysToAsk["apply"].runner()
			o.start(work, reconciler.Options{Backoff: every(time.Millisecond), Finalizers: finalizer.Chain{finalizer.New("x.io/f", work)}})
			w := o.ready("w", fields{"value": "a"})
			o.setSpec(w, fields{"value": "b"})
			o.awaitChild("b", w)
			o.Remove(w)
			tc.Equal(t, applies.Load(), 4)
		})
	}
}

func TestAnApplyThatRacesAdoptsNothingAndLosesNothing(t *testing.T) {
	o := newOperator(t)
	race := make(chan func(), 1)
	o.intercept(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if req.Method == http.MethodPatch && strings.HasSuffix(req.URL.Path, "/configmaps/c") && len(race) > 0 {
			(<-race)()
		}
		return next.RoundTrip(req)
	})
	o.start(waysToAsk["apply"].runner(), reconciler.Options{Backoff: every(time.Hour)})
	race <- func() { o.Put(o.child("c")) }
	w := o.ready("w", fields{"value": "a"})
	o.awaitChild("a")
	race <- func() { o.Remove(o.child("c")) }
	o.setSpec(w, fields{"value": "b"})
	o.awaitChild("b", w)
}

func TestARefusedReleaseIsShownAndTriedAgain(t *testing.T) {
	for name, tracking := range map[string]gateway.Tracking{"watched": {}, "only read": {IgnoreChildren: true}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			o := newOperator(t)
			user := o.restrict(rule("", "configmaps", "get", "list", "watch", "create", "update", "patch"))
			o.start(waysToAsk["update if it differs"].runner(), reconciler.Options{Triggers: reconciler.Triggers{Tracking: tracking}})
			w := o.ready("w", fields{"value": "a"})
			o.annotate(o.child("c"), gateway.KeepAnnotation, "true")
			o.annotate(w, reconciler.RunAnnotation, "1")
			tc.Contains(t, o.AwaitEvent(w, "NotReleased"), "ConfigMap "+o.Namespace+"/c has playloop.io/keep", "ownerRef")
			shared.Get(t).Grant(t, user, o.Namespace, rule("", "configmaps", "delete"))
			o.awaitChild("a")
		})
	}
}

func TestAKeptChildStaysReleased(t *testing.T) {
	forEachWay(t, func(o *operator, work runner.Func) {
		o.start(work, reconciler.Options{})
		w := o.ready("w", fields{"value": "a"})
		o.annotate(o.child("c"), gateway.KeepAnnotation, "true")
		o.awaitChild("a")
		o.setSpec(w, fields{"value": "b"})
		o.awaitChild("b")
	}, "create")
}

// withVersions returns a CRD with v1 and v2.
func withVersions(kind string, servesV1 bool) *apiextensionsv1.CustomResourceDefinition {
	crd := tc.Definition(kind)
	v2 := crd.Spec.Versions[0]
	v2.Name, crd.Spec.Versions[0].Storage, crd.Spec.Versions[0].Served = "v2", false, servesV1
	crd.Spec.Versions = append(crd.Spec.Versions, v2)
	return crd
}

func inVersion(version string, obj *unstructured.Unstructured) *unstructured.Unstructured {
	obj.SetAPIVersion(tc.Group + "/" + version)
	return obj
}

func TestDriftOutlivesTheVersionThatWasWatched(t *testing.T) {
	o := newOperator(t)
	shared.Get(t).Install(t, withVersions("Aging", true))
	watching, hangUp := context.WithCancel(t.Context())
	o.intercept(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if strings.HasSuffix(req.URL.Path, "/agings") && req.URL.Query().Has("watch") && watching.Err() == nil {
			req = req.WithContext(watching)
		}
		return next.RoundTrip(req)
	})
	var version atomic.Value
	version.Store("v1")
	aging := func() *unstructured.Unstructured {
		return inVersion(version.Load().(string), tc.Object("Aging", o.Namespace, "c", nil))
	}
	o.start(func(ctx context.Context, req runner.Request) (runner.Result, error) {
		return ensure(aging())(ctx, req)
	}, reconciler.Options{})
	o.ready("w", nil)
	shared.Get(t).Install(t, withVersions("Aging", false))
	o.AwaitGone(aging())
	version.Store("v2")
	hangUp() // as the server does in its own time
	for range 2 {
		tc.Must(t, o.Delete(t.Context(), aging()))
		o.Read(aging())
	}
}

// laggingBody gives nothing to read while the lock is held.
type laggingBody struct {
	io.ReadCloser
	lag *sync.Mutex
}

func (b laggingBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.lag.Lock()
	defer b.lag.Unlock()
	return n, err
}

func TestAWriteThatChangesNothingHidesNoEdit(t *testing.T) {
	noOps := map[string]func(context.Context, client.Client, *unstructured.Unstructured) error{
		"merge patch": func(ctx context.Context, c client.Client, obj *unstructured.Unstructured) error {
			return c.Patch(ctx, obj, client.RawPatch(types.MergePatchType, []byte("{}")))
		},
		"JSON patch": func(ctx context.Context, c client.Client, obj *unstructured.Unstructured) error {
			return c.Patch(ctx, obj, client.RawPatch(types.JSONPatchType, []byte("[]")))
		},
		"status": func(ctx context.Context, c client.Client, obj *unstructured.Unstructured) error {
			return c.Status().Patch(ctx, obj, client.RawPatch(types.MergePatchType, []byte("{}")))
		},
		"replace": func(ctx context.Context, c client.Client, obj *unstructured.Unstructured) error {
			return errors.Join(c.Get(ctx, client.ObjectKeyFromObject(obj), obj), c.Update(ctx, obj))
		},
	}
	shared.Get(t).Install(t, tc.Definition("Part"))
	for name, noOp := range noOps {
		for kind, cause := range map[string]string{"Part": "drift of Part w", "Widget": "spec"} {
			t.Run(name+" of "+kind, func(t *testing.T) {
				t.Parallel()
				o, lag := newOperator(t), &sync.Mutex{}
				o.intercept(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
					resp, err := next.RoundTrip(req)
					if err == nil && req.URL.Query().Has("watch") {
						resp.Body = laggingBody{resp.Body, lag}
					}
					return resp, err
				})
				edited := func() *unstructured.Unstructured { return tc.Object(kind, o.Namespace, "w", nil) }
				var once sync.Once
				o.start(func(ctx context.Context, req runner.Request) (res runner.Result, err error) {
					once.Do(func() {
						c, _ := req.Cluster.Client()
						_, err = ensure(tc.Object("Part", o.Namespace, "w", nil))(ctx, req)
						lag.Lock()
						defer lag.Unlock()
						o.annotate(edited(), "edited", "by hand")
						err = errors.Join(err, noOp(ctx, c, edited()))
					})
					return res, err
				}, reconciler.Options{Triggers: reconciler.Triggers{Annotations: true}})
				o.widget("w", nil)
				o.expect("w", "spec", cause)
			})
		}
	}
}

// The waits themselves are in the tests of package schedule.
func TestAFightIsSlowedNamedAndWonInTheEnd(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	o.start(waysToAsk["patch"].runner(), reconciler.Options{})
	w := o.ready("w", fields{"value": "a"})
	for range 7 {
		o.setValue("b", client.FieldOwner("rival"))
		o.awaitChild("a", w)
	}
	tc.Contains(t, o.AwaitEvent(w, "Contested"), "ConfigMap "+o.Namespace+"/c is changed again", "field manager rival.")
}

func TestAnotherControllersChildIsLeftToItInTheEnd(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	theirs, other := o.child("c"), o.child("other")
	o.Put(other)
	tc.Must(t, controllerutil.SetControllerReference(other, theirs, o.Scheme()))
	o.Put(theirs)
	o.start(waysToAsk["patch"].runner(), reconciler.Options{})
	w := o.ready("w", fields{"value": "a"})
	for range 6 {
		o.awaitChild("a", other)
		o.setValue("b", client.FieldOwner("rival"))
	}
	tc.Contains(t, o.AwaitEvent(w, "Contested"), "rival", "it is left as it is")
	o.settle()
	o.awaitChild("b", other)
	o.Remove(o.child("c"))
	o.awaitChild("a", w)
}

func TestTwoVersionsOfAKindTakeTurns(t *testing.T) {
	o := newOperator(t)
	o.kind = "Twice"
	shared.Get(t).Install(t, withVersions(o.kind, true))
	var inside atomic.Int32
	work := o.recorded(func(ctx context.Context, req runner.Request) (res runner.Result, err error) {
		if req.Object.GetName() != "w" {
			return res, nil
		}
		defer inside.Add(-1)
		if inside.Add(1) > 1 {
			t.Error("two runs overlap")
		}
		for range 20 { // long enough for the other to start
			res, err = stampChild(ctx, req)
		}
		return res, err
	})
	o.Start(func(mgr ctrl.Manager) (err error) {
		for _, version := range []string{"v1", "v2"} {
			err = errors.Join(err, reconciler.Register(mgr, inVersion(version, tc.Object(o.kind, "", "", nil)), work,
				reconciler.Options{Name: version, Finalizers: finalizer.Chain{finalizer.New("x.io/f", work)}}))
		}
		return err
	})
	o.settle()
	w := o.widget("w", nil)
	o.expect("w", "spec", "spec")
	o.settle()
	o.Remove(w)
	o.settle()
	o.expect("w", "deletion")
}

func TestARefusedLookIsPassedOnAsItIs(t *testing.T) {
	o := newOperator(t)
	o.intercept(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if req.Method != http.MethodGet || !strings.HasSuffix(req.URL.Path, "/configmaps/c") {
			return next.RoundTrip(req)
		}
		busy := httptest.NewRecorder()
		busy.Header().Set("Retry-After", "0")
		busy.WriteHeader(http.StatusTooManyRequests)
		return busy.Result(), nil
	})
	o.start(func(ctx context.Context, req runner.Request) (runner.Result, error) {
		config, _ := req.Cluster.Config()
		proxied, _ := client.New(config, client.Options{})
		for _, way := range []string{"replace", "apply"} {
			if err := waysToAsk[way](ctx, proxied, o.child("c")); !apierrors.IsTooManyRequests(err) {
				t.Errorf("%s got %v", way, err)
			}
		}
		return runner.Result{}, nil
	}, reconciler.Options{})
	o.ready("w", nil)
}
