package reconciler_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler"
	"github.com/playloop-io/playloop/reconciler/finalizer"
	"github.com/playloop-io/playloop/reconciler/gateway"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/status"
)

const placesAnnotation, ownFinalizer = "playloop.io/children", "playloop.io/children"

var pruning = reconciler.Options{Children: reconciler.Children{Prune: true}, Backoff: every(time.Hour), Drain: -1}

const podTemplate = `{metadata: {labels: {app: a}}, spec: {containers: [{name: c, image: i}]}}`

// manifests are the children that a spec can name. Any other name is a ConfigMap. NS stands for the test's namespace.
var manifests = map[string]string{
	"secret":   `{apiVersion: v1, kind: Secret}`,
	"database": `{apiVersion: test.playloop.io/v1, kind: Database}`,
	"set": `{apiVersion: apps/v1, kind: StatefulSet, spec: {persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete},
	  volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1}}}}],
	  selector: {matchLabels: {app: a}}, template: ` + podTemplate + `}}`,
	"token":     `{apiVersion: v1, kind: Secret, metadata: {annotations: {playloop.io/prune: "true"}}}`,
	"farsecret": `{apiVersion: v1, kind: Secret, metadata: {namespace: default, name: NS}}`,
	"account":   `{apiVersion: v1, kind: ServiceAccount}`,
	"service":   `{apiVersion: v1, kind: Service, spec: {clusterIP: None}}`,
	"ported":    `{apiVersion: v1, kind: Service, spec: {type: NodePort, ports: [{port: 80}]}}`,
	"role":      `{apiVersion: rbac.authorization.k8s.io/v1, kind: Role}`,
	"binding": `{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding,
	  roleRef: {kind: Role, name: role}, subjects: [{kind: ServiceAccount, name: account}]}`,
	"far":       `{apiVersion: v1, kind: ConfigMap, metadata: {namespace: default, name: NS}}`,
	"global":    `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {namespace: "", name: NS}}`,
	"namespace": `{apiVersion: v1, kind: Namespace, metadata: {namespace: "", name: NS-own, annotations: {playloop.io/prune: "true"}}}`,
	"inside":    `{apiVersion: v1, kind: ConfigMap, metadata: {namespace: NS-own}}`,
	"claim": `{apiVersion: v1, kind: PersistentVolumeClaim,
	  spec: {storageClassName: NS, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1}}}}`,
	"web":  `{apiVersion: apps/v1, kind: Deployment, spec: {replicas: 2, selector: {matchLabels: {app: a}}, template: ` + podTemplate + `}}`,
	"job":  `{apiVersion: batch/v1, kind: Job, spec: {template: ` + strings.Replace(podTemplate, "spec: {", "spec: {restartPolicy: Never, serviceAccountName: account, ", 1) + `}}`,
	"part": `{apiVersion: test.playloop.io/v1, kind: Part}`,
}

func (o *operator) manifest(name string) *unstructured.Unstructured {
	obj := &unstructured.Unstructured{}
	text := strings.NewReplacer("NS", o.Namespace, "\t", "").Replace(cmp.Or(manifests[name], `{apiVersion: v1, kind: ConfigMap}`))
	tc.Must(o.t, yaml.Unmarshal([]byte(text), &obj.Object))
	if _, given, _ := unstructured.NestedString(obj.Object, "metadata", "namespace"); !given {
		obj.SetNamespace(o.Namespace)
	}
	obj.SetName(cmp.Or(obj.GetName(), name))
	return obj
}

// build makes the children that spec.want names, and only reads those that are there. Then it ends as spec.end says.
func (o *operator) build(ctx context.Context, req runner.Request) (res runner.Result, err error) {
	c, _ := req.Cluster.Client()
	wanted, _ := spec(req, "want").(string)
	for name := range strings.FieldsSeq(wanted) {
		child := o.manifest(name)
		if spec(req, "apply") == true {
			err = c.Apply(ctx, client.ApplyConfigurationFromUnstructured(child), client.FieldOwner("role"))
		} else if err = c.Get(ctx, client.ObjectKeyFromObject(child), child); apierrors.IsNotFound(err) {
			err = c.Create(ctx, child)
		}
		if err != nil {
			return res, err
		}
	}
	switch spec(req, "end") {
	case "failed":
		err = errors.New("not now")
	case "pending":
		res.Pending = true
	case "rescued":
		res.Incomplete = []string{"a failure was rescued"}
	case "early":
		res.RequeueAfter = time.Hour
	case "hangs":
		<-ctx.Done()
		err = ctx.Err()
	}
	return res, err
}

// want changes the spec, and waits for the outcome of its run.
func (o *operator) want(w *unstructured.Unstructured, spec fields) {
	o.t.Helper()
	o.setSpec(w, spec)
	if spec["end"] == "failed" || spec["end"] == "pending" {
		o.Await(w, "Ready", metav1.ConditionFalse)
	} else {
		o.awaitReady(w)
	}
}

// annotateAlso leaves the other annotations.
func (o *operator) annotateAlso(obj *unstructured.Unstructured, key, value string) {
	o.Edit(obj, func() { tc.Must(o.t, unstructured.SetNestedField(obj.Object, value, "metadata", "annotations", key)) })
}

// existing returns those of the named children that are there and not terminating.
func (o *operator) existing(names string) string {
	return strings.Join(slices.DeleteFunc(strings.Fields(names), func(name string) bool {
		child := o.manifest(name)
		err := o.Get(o.t.Context(), client.ObjectKeyFromObject(child), child)
		tc.Must(o.t, client.IgnoreNotFound(err))
		return err != nil || child.GetDeletionTimestamp() != nil
	}), " ")
}

// awaitNotice waits for an Event with these words, and returns how often it has come.
func (o *operator) awaitNotice(reason string, words ...string) (count int32) {
	o.t.Helper()
	o.Eventually(func() error {
		var all corev1.EventList
		tc.Must(o.t, o.List(o.t.Context(), &all, client.InNamespace(o.Namespace)))
		var seen []string
		for _, e := range all.Items {
			lacks := func(word string) bool { return !strings.Contains(e.Message, word) }
			if seen = append(seen, e.Reason+": "+e.Message); e.Reason == reason && !slices.ContainsFunc(words, lacks) {
				count = e.Count
				return nil
			}
		}
		return fmt.Errorf("no Event %s with %q among %q", reason, words, seen)
	})
	return count
}

// complete ends a Job as its controller would.
func (o *operator) complete(job client.Object) {
	const now = "2026-01-01T00:00:00Z"
	o.report(job, `{startTime: %[1]q, completionTime: %[1]q, succeeded: 1,
	  conditions: [{type: SuccessCriteriaMet, status: "True"}, {type: Complete, status: "True"}]}`, now)
}

func counter(t *testing.T, name, controller string) (value float64) {
	families, err := metrics.Registry.Gather()
	tc.Must(t, err)
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			if family.GetName() == name && metric.GetLabel()[0].GetValue() == controller {
				value += metric.GetCounter().GetValue()
			}
		}
	}
	return value
}

func TestADroppedChildIsPrunedAndBringsNoRun(t *testing.T) {
	for _, apply := range []bool{false, true} {
		o, opts := newOperator(t), pruning
		opts.Name, opts.Triggers = o.Namespace, reconciler.Triggers{Annotations: true, Tracking: gateway.Tracking{References: true}}
		o.start(o.build, opts)
		w := o.ready("w", fields{"want": "main a b extra token job", "apply": apply})
		o.want(w, fields{"want": "main a b extra token job", "apply": apply, "again": true})
		tc.Equal(t, w.GetAnnotations()[placesAnnotation], "ConfigMap,Job.batch,Secret")
		job := o.manifest("job")
		o.Read(job)
		tc.Equal(t, job.GetLabels()["app"], "a") // it still has those of its Pods
		o.expect("w", "spec", "confirmation", "spec")
		if o.complete(job); !apply { // it was only read
			o.expect("w", "reference of Job job")
		}

		o.want(w, fields{"want": "main a b", "apply": apply})
		tc.Equal(t, o.existing("main extra token job"), "main")
		tc.Equal(t, w.GetAnnotations()[placesAnnotation], "ConfigMap")
		o.awaitNotice("Pruned", "Deleted ConfigMap "+o.Namespace+"/extra")
		tc.Equal(t, counter(t, "playloop_pruned_children_total", opts.Name), 3)
		o.spoil(o.manifest("main")) // the watch shows this after the deletion, so that has had its turn
		o.expect("w", "spec", "confirmation", "drift of ConfigMap main")
	}
}

func TestWhatAKilledRunMadeIsPrunedAfterARestart(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	stop := o.start(o.build, pruning)
	w := o.widget("w", fields{"want": "account", "end": "hangs"})
	o.Read(o.manifest("account"))
	stop()
	o.setSpec(w, fields{"want": "main"})
	o.start(o.build, pruning)
	o.awaitReady(w)
	tc.Equal(t, o.existing("main account"), "main")
}

func TestAChildWithAGeneratedNameGoesIfRunsHaveAskedForItByThatName(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	o.start(func(ctx context.Context, req runner.Request) (runner.Result, error) {
		c, _ := req.Cluster.Client()
		var found corev1.ConfigMapList
		child := o.child("")
		child.GenerateName, child.Labels = "made-", map[string]string{"n": spec(req, "n").(string)}
		err := c.List(ctx, &found, client.InNamespace(o.Namespace), client.MatchingLabels(child.Labels))
		switch {
		case err != nil:
		case len(found.Items) == 0:
			err = errors.Join(c.Create(ctx, child), c.Update(ctx, child))
		case child.Labels["n"] != "1": // the first is only ever found in the list
			err = c.Update(ctx, &found.Items[0])
		}
		return runner.Result{}, err
	}, pruning)
	w := o.ready("w", fields{"n": "1"})
	o.want(w, fields{"n": "2"})
	o.want(w, fields{"n": "3"})
	var left corev1.ConfigMapList
	tc.Must(t, o.List(t.Context(), &left, client.InNamespace(o.Namespace)))
	var numbers []string
	for _, child := range left.Items {
		numbers = append(numbers, child.Labels["n"])
	}
	tc.Equal(t, slices.Sorted(slices.Values(numbers)), []string{"1", "3"})
}

// endOrphaning takes the garbage collector's finalizer off, under a lock, since the operator takes its own off meanwhile.
func (o *operator) endOrphaning(w *unstructured.Unstructured) {
	o.Eventually(func() error {
		o.Read(w)
		controllerutil.RemoveFinalizer(w, metav1.FinalizerOrphanDependents)
		return o.Update(o.t.Context(), w)
	})
}

func TestFarChildrenGoWithTheirOwner(t *testing.T) {
	orphan := client.PropagationPolicy(metav1.DeletePropagationOrphan)
	// collect does for an orphaning deletion what the garbage collector would.
	collect := func(o *operator, w *unstructured.Unstructured) {
		main := o.manifest("main")
		o.Edit(main, func() { main.SetOwnerReferences(nil) })
		o.endOrphaning(w)
	}
	for name, c := range map[string]struct {
		down, prunesAfter bool
		remove            func(*operator, *unstructured.Unstructured)
		left              string
	}{
		"while it runs":    {},
		"while it is down": {down: true, prunesAfter: true},
		"switched off":     {down: true, left: "far global farsecret"},
		"orphaned while it is down": {down: true, prunesAfter: true, left: "far global farsecret", remove: func(o *operator, w *unstructured.Unstructured) {
			tc.Must(o.t, o.Delete(o.t.Context(), w, orphan))
			collect(o, w)
		}},
		"orphaned while paused": {left: "far global farsecret", remove: func(o *operator, w *unstructured.Unstructured) {
			o.Remove(o.manifest("main")) // no child is left to show it
			o.annotateAlso(w, reconciler.PausedAnnotation, "true")
			o.Await(w, "Paused", metav1.ConditionTrue)
			tc.Must(o.t, o.Delete(o.t.Context(), w, orphan))
			o.endOrphaning(w)
			o.annotateAlso(w, reconciler.PausedAnnotation, "false")
		}},
		"deleted while down, with nothing to tell of an orphaning": {
			down: true, prunesAfter: true, left: "farsecret", remove: func(o *operator, w *unstructured.Unstructured) {
				o.Remove(o.manifest("main"))
				tc.Must(o.t, o.Delete(o.t.Context(), w))
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			o, opts := newOperator(t), pruning
			opts.Triggers.Tracking.IgnoreChildren = true
			opts.Finalizers = finalizer.Chain{finalizer.New("x.io/f", runner.Func(func(ctx context.Context, req runner.Request) (runner.Result, error) {
				if got := o.existing("far global"); got != "far global" {
					t.Errorf("the author's cleanup found only %q", got)
				}
				c, _ := req.Cluster.Client()
				far := o.manifest("far")
				return runner.Result{}, c.Get(ctx, client.ObjectKeyFromObject(far), far) // that does not keep it
			}))}
			stop := o.start(o.build, opts)
			w := o.ready("w", fields{"want": "main"})
			tc.Equal(t, w.GetFinalizers(), []string{"x.io/f"})
			o.want(w, fields{"want": "main far global farsecret"})
			tc.Equal(t, w.GetFinalizers(), []string{"x.io/f", ownFinalizer})
			if c.down {
				stop()
			}
			if c.remove != nil {
				c.remove(o, w)
			} else {
				tc.Must(t, o.Delete(t.Context(), w))
			}
			if opts.Children.Prune = c.prunesAfter; c.down {
				o.start(o.build, opts)
			}
			o.AwaitGone(w)
			tc.Equal(t, o.existing("far global farsecret"), c.left)
		})
	}
}

func TestOurFinalizerIsThereOnlyWhileItIsNeeded(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	stop := o.start(o.build, pruning)
	w := o.ready("w", fields{"want": "main global"})
	o.want(w, fields{"want": "main"})
	tc.Equal(t, []any{o.existing("global"), w.GetFinalizers()}, []any{"", []string(nil)})
	o.want(w, fields{"want": "main global"})
	stop()
	o.start(o.build, reconciler.Options{})
	o.expect("w", "spec", "confirmation", "spec", "confirmation", "spec", "confirmation", "startup")
	o.Read(w)
	tc.Equal(t, []any{o.existing("global"), w.GetFinalizers()}, []any{"global", []string(nil)})
}

func TestOnlyAWholeRunPrunes(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	o.intercept(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if strings.HasSuffix(req.URL.Path, "/unreachable") {
			return nil, errors.New("no route")
		}
		return next.RoundTrip(req)
	})
	o.start(func(ctx context.Context, req runner.Request) (runner.Result, error) {
		if c, _ := req.Cluster.Client(); spec(req, "end") == "careless" {
			_ = c.Get(ctx, client.ObjectKeyFromObject(o.child("unreachable")), o.child(""))
		}
		return o.build(ctx, req)
	}, pruning)
	w := o.ready("w", fields{"want": "main extra"})
	for _, spec := range []fields{
		{"want": "main", "end": "failed"}, {"want": "main", "end": "pending"}, {"want": "main", "end": "careless"}, {"want": ""},
		{"want": "main", "end": "early"}, {"want": "main", "end": "rescued"}, {"want": "main", "end": "rescued", "again": true},
	} {
		o.want(w, spec)
		tc.Equal(t, o.existing("main extra"), "main extra")
	}
	o.want(w, fields{"want": "main"})
	o.awaitNotice("Pruned")
	for _, why := range []string{"did not answer for reading configmaps unreachable", "touched no object", "returned early", "was rescued"} {
		tc.Equal(t, o.awaitNotice("NotPruned", "ConfigMap "+o.Namespace+"/extra", why), 1)
	}
}

// copyOf is what kubectl get, an edit and kubectl create make of an object.
func copyOf(obj *unstructured.Unstructured, name string) *unstructured.Unstructured {
	obj = obj.DeepCopy()
	obj.SetName(name)
	obj.SetUID("")
	obj.SetResourceVersion("")
	return obj
}

func TestWhatIsNeverPruned(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	o.Put(o.manifest("before"))
	stop := o.start(o.build, pruning)
	const all = "before kept shared helm restored used claim namespace inside"
	w := o.ready("w", fields{"want": "main a b c dropped " + all})
	other := o.ready("other", fields{"want": "used"})
	stop()
	o.setSpec(w, fields{"want": "main a b c inside", "at": "first"}) // or its run at the start would take the restored one back

	o.annotateAlso(o.manifest("kept"), gateway.KeepAnnotation, "true")
	o.annotateAlso(o.manifest("helm"), "meta.helm.sh/release-name", "r")
	coOwned := o.manifest("shared")
	o.Edit(coOwned, func() { tc.Must(t, controllerutil.SetOwnerReference(other, coOwned, o.Scheme())) })
	dropped, restored := o.manifest("dropped"), o.manifest("restored")
	o.Read(dropped)
	o.Put(copyOf(dropped, "copied"))
	o.Read(restored)
	o.Remove(restored)
	o.Put(copyOf(restored, "restored"))

	o.start(o.build, pruning)
	o.expect("other", "spec", "confirmation", "startup")
	o.want(w, fields{"want": "main a b c inside"})
	tc.Equal(t, o.existing("dropped copied "+all), "copied "+all)
	o.want(w, fields{"want": "main a b c inside", "again": true})
	for child, why := range map[string]string{
		"/kept": "playloop.io/keep", "/shared": "Widget other owns it too", "/helm": "Helm", "/used": "Widget " + o.Namespace + "/other uses it",
		"/copied": "its mark does not show", "/restored": "its mark does not show", "/claim": "playloop.io/prune", "-own": "it holds something",
	} {
		tc.Equal(t, strings.Count(o.Log(), child+" is no longer used"), 1)
		tc.Contains(t, o.Log(), why)
	}

	o.annotateAlso(o.manifest("claim"), "playloop.io/prune", "true")
	o.want(w, fields{"want": "main a b c"})
	tc.Equal(t, o.existing("claim namespace inside"), "")
}

func TestACRDGoesOnlyOnceItIsEmpty(t *testing.T) {
	t.Parallel()
	o, crd := newOperator(t), tc.Definition("Passing")
	crd.Annotations = map[string]string{"playloop.io/prune": "true"}
	tc.Must(t, apiextensionsv1.AddToScheme(o.Scheme()))
	o.start(func(ctx context.Context, req runner.Request) (runner.Result, error) {
		if spec(req, "crd") == true {
			return ensure(crd)(ctx, req)
		}
		return o.build(ctx, req)
	}, pruning)
	w, instance := o.ready("w", fields{"crd": true}), tc.Object("Passing", o.Namespace, "theirs", nil)
	o.Eventually(func() error { return o.Create(t.Context(), instance) })
	o.want(w, fields{"want": "main"})
	o.awaitNotice("NotPruned", "it holds Passing "+o.Namespace+"/theirs")
	o.Remove(instance)
	o.want(w, fields{"want": "main", "again": true})
	o.AwaitGone(crd.DeepCopy())
}

func TestACopyOfTheOwnerPrunesNothingOfTheOriginals(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	stop := o.start(o.build, pruning)
	w := o.ready("w", fields{"want": "main extra far"})
	twin := copyOf(w, "twin")
	twin.Object["spec"] = fields{"want": "own"}
	twin.SetAnnotations(map[string]string{placesAnnotation: w.GetAnnotations()[placesAnnotation] + ",Absent.x.io,../../x,Secret/a b"})
	o.Put(twin)
	o.awaitReady(twin)
	tc.Equal(t, twin.GetAnnotations()[placesAnnotation], "ConfigMap")
	o.Remove(twin)
	tc.Equal(t, o.existing("main extra far"), "main extra far")

	// A restore from a backup has new UIDs, and may point the children at the new one.
	stop()
	restored := copyOf(w, "w")
	restored.Object["spec"] = fields{"want": "main"}
	o.Edit(w, func() { w.SetFinalizers(nil) })
	o.Remove(w)
	o.Put(restored)
	for _, name := range []string{"main", "extra"} {
		child := o.manifest(name)
		o.Edit(child, func() { tc.Must(t, controllerutil.SetOwnerReference(restored, child, o.Scheme())) })
	}
	o.start(o.build, pruning)
	o.awaitReady(restored)
	tc.Equal(t, o.existing("main extra far"), "main extra far")
	o.want(restored, fields{"want": "next"}) // main has been touched since, and is the new object's
	tc.Equal(t, o.existing("main extra far"), "extra far")
}

func TestChildrenFromBeforePruningAreMarkedWhenTouched(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	stop := o.start(o.build, reconciler.Options{})
	w := o.ready("w", fields{"want": "main touched global untouched"})
	tc.Equal(t, w.GetAnnotations(), nil)
	stop()
	o.setSpec(w, fields{"want": "main touched global"})
	o.start(o.build, pruning)
	o.awaitReady(w)
	o.want(w, fields{"want": "main"})
	tc.Equal(t, o.existing("main touched global untouched"), "main untouched")
	o.settle()
	o.expect("w", "spec", "spec", "confirmation", "spec", "confirmation")
}

func TestTwoControllersOfOneObjectPruneOnlyTheirOwn(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	o.Start(func(mgr ctrl.Manager) (err error) {
		for _, name := range []string{"one", "two"} {
			opts := pruning
			opts.Name = name
			work := func(ctx context.Context, req runner.Request) (runner.Result, error) {
				if spec(req, "drop") == name {
					return ensure(o.child(name+"-next"))(ctx, req)
				}
				return ensure(o.child(name))(ctx, req)
			}
			err = errors.Join(err, reconciler.Register(mgr, tc.Widget("", "", nil), o.recorded(work), opts))
		}
		return err
	})
	w := o.widget("w", nil)
	o.expect("w", "spec", "confirmation", "spec", "confirmation")
	o.setSpec(w, fields{"again": true})
	o.expect("w", "spec", "spec")
	o.setSpec(w, fields{"drop": "one"})
	o.awaitNotice("Pruned", "/one")
	o.settle()
	tc.Equal(t, strings.Count(o.Log(), `"msg"="Pruned"`), 1)
}

func TestWhatMayNotBePrunedNamesTheRule(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	user := o.restrict(rule("", "configmaps", "get", "list", "watch", "create", "patch"), rule("", "secrets", "get", "create", "patch"))
	var busy atomic.Int32
	o.intercept(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if req.Method == http.MethodDelete && busy.Add(-1) >= 0 {
			return refusal(http.StatusInternalServerError), nil
		}
		return next.RoundTrip(req)
	})
	o.start(o.build, pruning)
	w := o.ready("w", fields{"want": "main extra token"})
	o.want(w, fields{"want": "main"})
	o.want(w, fields{"want": "main", "again": true})
	shared.Get(t).Grant(t, user, o.Namespace, rule("", "configmaps", "delete"), rule("", "secrets", "list", "delete"))
	busy.Store(4) // this passes by itself, and so is tried again
	o.want(w, fields{"want": "main"})
	o.AwaitGone(o.manifest("extra"))
	o.awaitNotice("Pruned", "/extra")
	o.AwaitGone(o.manifest("token"))
	tc.Equal(t, o.existing("main extra token"), "main")
	tc.Equal(t, o.awaitNotice("PruneFailed", "/extra", `resources: ["configmaps"], verbs: ["delete"]`), 1)
	tc.Equal(t, o.awaitNotice("PruneFailed", "Secret", `resources: ["secrets"], verbs: ["list"]`), 1)
}

func TestPruningCostsNothingWhileNothingIsDropped(t *testing.T) {
	t.Parallel()
	o, opts := newOperator(t), pruning
	opts.Children.Wait, opts.Finalizers = true, finalizer.Chain{finalizer.New("x.io/f", runner.Func(succeed))}
	var (
		mu       sync.Mutex
		requests []string
		isNew    atomic.Bool // the owner is not even read
	)
	isNew.Store(true)
	taken := func() (got []string) {
		mu.Lock()
		defer mu.Unlock()
		got, requests = requests, nil
		return got
	}
	o.intercept(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		mu.Lock()
		if _, path, ours := strings.Cut(req.URL.Path, o.Namespace+"/"); ours && path != "events" && (req.Method != http.MethodGet || req.URL.Query().Has("labelSelector") || isNew.Load() && path == "widgets/w") {
			requests = append(requests, req.Method+" "+path)
		}
		mu.Unlock()
		return next.RoundTrip(req)
	})
	stop := o.start(o.build, opts)
	o.ready("first", fields{"want": "a"})
	taken()
	w := o.ready("w", fields{"want": "main"})
	tc.Equal(t, taken(), []string{"PATCH widgets/w", "PATCH widgets/w/status", "POST configmaps", "PATCH widgets/w/status", "PATCH configmaps/main"})
	isNew.Store(false)

	again := func(runs int) {
		o.annotateAlso(w, reconciler.RunAnnotation, time.Now().String())
		o.Eventually(func() error {
			if ended := strings.Count(o.Log(), "Run ended"); ended < runs {
				return fmt.Errorf("only %d runs have ended", ended)
			}
			return nil
		})
	}
	again(5)
	tc.Equal(t, taken(), nil)
	stop()
	o.start(o.build, opts)
	o.expect("first", "spec", "confirmation", "startup")
	o.expect("w", "spec", "confirmation", "requested", "startup")
	again(8)
	tc.Equal(t, taken(), []string{"GET configmaps", "GET configmaps"}) // one for each object after a start, by its label
}

func TestNamingAPlaceCostsTheRunNoConflict(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	o.start(func(ctx context.Context, req runner.Request) (runner.Result, error) {
		c, _ := req.Cluster.Client()
		_, err := o.build(ctx, req)
		return runner.Result{}, errors.Join(err, c.Status().Update(ctx, req.Object))
	}, pruning)
	o.ready("w", fields{"want": "main secret"})
}

func TestWrongOptionsForChildren(t *testing.T) {
	o := newOperator(t)
	o.Start(func(mgr ctrl.Manager) error {
		register := func(opts reconciler.Options) error {
			return reconciler.Register(mgr, tc.Widget("", "", nil), runner.Func(succeed), opts)
		}
		ownerless, err := gateway.New(mgr, gateway.Options{NoOwners: true})
		tc.Must(t, err)
		defer ownerless.Close()
		judge := func(*unstructured.Unstructured) (string, bool) { return "", false }
		tc.Contains(t, register(reconciler.Options{Children: pruning.Children, Gateway: ownerless}), "NoOwners")
		tc.Contains(t, register(reconciler.Options{Children: reconciler.Children{Health: judge}}), "set Children.Wait")
		tc.Contains(t, register(reconciler.Options{Children: waiting.Children, Status: status.Legacy()}), "status.Standard")
		tc.Contains(t, register(reconciler.Options{Finalizers: finalizer.Chain{finalizer.New(ownFinalizer, runner.Func(succeed))}}), "Playloop's own")
		return nil
	})
}
