package reconciler_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler"
	"github.com/playloop-io/playloop/reconciler/finalizer"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/status"
)

// fleet is an operator of which one revision follows another.
type fleet struct {
	*operator
	opts reconciler.Options
	stop func()
}

func newFleet(t *testing.T, maxUnready int) *fleet {
	o := newOperator(t)
	return &fleet{o, reconciler.Options{
		Name: o.Namespace, Workers: 4, Backoff: every(time.Hour), Rollout: reconciler.Rollout{MaxUnready: maxUnready},
	}, func() {}}
}

func (f *fleet) ship(revision string, work runner.Func) {
	f.stop()
	f.mu.Lock()
	clear(f.runs)
	f.mu.Unlock()
	f.opts.Rollout.Revision = revision
	f.stop = f.start(work, f.opts)
}

func (f *fleet) create(names string) {
	for _, name := range strings.Fields(names) {
		f.widget(name, fields{"version": "1"})
	}
}

func (f *fleet) get(name string) *unstructured.Unstructured {
	obj := tc.Object(f.kind, f.Namespace, name, nil)
	f.Read(obj)
	return obj
}

func (f *fleet) reached() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Sorted(maps.Keys(f.runs))
}

// awaitGauge waits for the states that are not zero, as in "held=2 ready=1".
func (f *fleet) awaitGauge(want string) {
	f.t.Helper()
	f.Eventually(func() error {
		families, err := metrics.Registry.Gather()
		var states []string
		for _, family := range families {
			for _, m := range family.GetMetric() {
				if family.GetName() == "playloop_objects" && m.GetLabel()[0].GetValue() == f.opts.Name && m.GetGauge().GetValue() > 0 {
					states = append(states, fmt.Sprint(m.GetLabel()[1].GetValue(), "=", m.GetGauge().GetValue()))
				}
			}
		}
		if got := strings.Join(states, " "); err != nil || got != want {
			return fmt.Errorf("the gauge has %q, want %q (%w)", got, want, err)
		}
		return nil
	})
}

// awaitReached waits until so many objects have run, and the others are as the gauge should have them.
func (f *fleet) awaitReached(count int, gauge string) []string {
	f.t.Helper()
	f.Eventually(func() error {
		if got := f.reached(); len(got) < count {
			return fmt.Errorf("it has reached %q, want %d", got, count)
		}
		return nil
	})
	f.awaitGauge(gauge)
	tc.Equal(f.t, len(f.reached()), count)
	return f.reached()
}

func (f *fleet) awaitCondition(name, conditionType, suffix string) {
	f.t.Helper()
	f.Eventually(func() error {
		if got := f.Await(f.get(name), conditionType, metav1.ConditionTrue).Message; !strings.HasSuffix(got, suffix) {
			return fmt.Errorf("%s of %s is %q, want %q at its end", conditionType, name, got, suffix)
		}
		return nil
	})
}

func without(all string, some []string) []string {
	return slices.DeleteFunc(strings.Fields(all), func(name string) bool { return slices.Contains(some, name) })
}

func failAlways(context.Context, runner.Request) (runner.Result, error) {
	return runner.Result{}, errors.New("the role is bad")
}

func TestEachObjectShowsItsRevisionAndARestartWritesNothing(t *testing.T) {
	t.Parallel()
	for _, maxUnready := range []int{0, 1} {
		f := newFleet(t, maxUnready)
		f.create("a b c")
		f.ship("", stampless)
		f.awaitReached(3, "ready=3")
		derived := f.Await(f.get("a"), "Revision", metav1.ConditionTrue).Message
		tc.Equal(t, len(derived), 12)

		f.ship("v1.2", stampless)
		f.awaitReached(3, "ready=3")
		f.Eventually(func() error {
			shown := shared.Get(t).Kubectl(t, "get", "widgets", "-n", f.Namespace, "--no-headers",
				`-o=custom-columns=REVISION:.status.conditions[?(@.type=="Revision")].message`)
			records := fmt.Sprint(f.get("a").GetAnnotations(), f.get("b").GetAnnotations(), f.get("c").GetAnnotations())
			if shown != "v1.2\nv1.2\nv1.2\n" || strings.Count(records, `"v1.2","state":"ready"`) != 3*maxUnready {
				return errors.New(shown + records)
			}
			return nil
		})

		user := "restarted-" + f.Namespace
		f.Config = shared.Get(t).Audited(t, user)
		f.ship("v1.2", stampless)
		f.awaitReached(3, "ready=3")
		f.stop()
		writes, _ := shared.Get(t).Writes(t, user)
		tc.Equal(t, writes, nil)
	}
}

// stampless makes a child that a second run leaves as it is.
func stampless(ctx context.Context, req runner.Request) (runner.Result, error) {
	c, _ := req.Cluster.Client()
	child := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: req.Object.GetNamespace(), Name: req.Object.GetName()}}
	_, err := controllerutil.CreateOrUpdate(ctx, c, child, func() error { return nil })
	return runner.Result{}, err
}

func TestABadRevisionStopsAfterAFewObjects(t *testing.T) {
	t.Parallel()
	const all = "a b c d e f g"
	f := newFleet(t, 0) // the gate comes with the bad revision
	f.opts.Finalizers = finalizer.Chain{finalizer.New("x.io/f", runner.Sequence())}
	f.create(all)
	f.ship("v1", succeed)
	f.awaitReached(7, "ready=7")

	f.opts.Rollout.MaxUnready = 2
	f.ship("v2", failAlways)
	harmed := f.awaitReached(2, "held=5 not_ready=2")
	held := without(all, harmed)
	f.awaitCondition(held[0], "Held", fmt.Sprintf(": %s/%s, %[1]s/%[3]s", f.Namespace, harmed[0], harmed[1]))
	f.awaitCondition(held[0], "Revision", "v1")
	f.Await(f.get(held[0]), "Ready", metav1.ConditionTrue)
	f.ship("v2", failAlways)
	tc.Equal(t, f.awaitReached(2, "held=5 not_ready=2"), harmed)

	f.setSpec(f.get(held[0]), fields{"version": "2"})
	f.annotate(f.get(held[1]), reconciler.RunAnnotation, "now")
	f.Remove(f.get(held[2]))
	harmed = f.awaitReached(4, "held=2 not_ready=4")

	var order []string
	f.opts.Rollout.MaxUnready = 1
	f.ship("v3", func(_ context.Context, req runner.Request) (runner.Result, error) {
		f.mu.Lock()
		defer f.mu.Unlock()
		order = append(order, req.Object.GetName())
		return runner.Result{}, nil
	})
	f.awaitReached(6, "ready=6")
	tc.Equal(t, slices.Sorted(slices.Values(order[:4])), harmed)
	f.awaitCondition(held[4], "Revision", "v3")
	if shown := fmt.Sprint(f.get(held[4]).Object["status"]); strings.Contains(shown, "Held") {
		t.Error(shown)
	}
}

func TestTheGaugeAndAnObjectThatWasBrokenBefore(t *testing.T) {
	t.Parallel()
	work := func(_ context.Context, req runner.Request) (runner.Result, error) {
		return runner.Result{}, map[string]error{
			"failing": errors.New("no"), "stalled": reconcile.TerminalError(errors.New("never")),
		}[req.Object.GetName()]
	}
	f := newFleet(t, 1)
	f.create("a b failing stalled paused")
	f.ship("v1", work)
	f.awaitReached(5, "not_ready=1 ready=3 stalled=1")
	f.annotate(f.get("paused"), reconciler.PausedAnnotation, "true")
	f.awaitGauge("not_ready=1 paused=1 ready=2 stalled=1")
	f.ship("v2", work)
	f.awaitReached(4, "not_ready=1 paused=1 ready=2 stalled=1")
	f.awaitCondition("paused", "Revision", "v1")
}

// rollOutSet reports the StatefulSet of an object as its controller would, once it has the given image.
func (f *fleet) rollOutSet(name, image string, ready int) {
	f.t.Helper()
	set := &appsv1.StatefulSet{ObjectMeta: f.child(name).ObjectMeta}
	f.Eventually(func() error {
		if f.Read(set); set.Spec.Template.Spec.Containers[0].Image != image {
			return fmt.Errorf("%s has not got %s", name, image)
		}
		return nil
	})
	f.report(set, `{observedGeneration: %d, replicas: 1, currentReplicas: 1, updatedReplicas: 1, readyReplicas: %d,
		availableReplicas: %[2]d}`, set.Generation, ready)
}

func databaseOf(version string) runner.Func {
	return func(ctx context.Context, req runner.Request) (runner.Result, error) {
		req.Object.(*unstructured.Unstructured).Object["spec"] = fields{"version": version}
		return database(ctx, req)
	}
}

func TestUnhealthyChildrenStopARevisionWithOrWithoutWaiting(t *testing.T) {
	t.Parallel()
	for _, wait := range []bool{false, true} {
		f := newFleet(t, 1)
		f.opts.Children.Wait = wait
		f.create("a b c")
		f.ship("v1", databaseOf("1"))
		for _, name := range []string{"a", "b", "c"} {
			f.rollOutSet(name, "db:1", 1)
			f.awaitRecord(name, `"state":"ready"`)
		}
		f.ship("v2", databaseOf("2"))
		first := f.awaitReached(1, "held=2 not_ready=1")
		f.Eventually(func() error { return f.hasEvent(first[0], "with the new revision v2: changed StatefulSet") })
		f.rollOutSet(first[0], "db:2", 1)
		two := f.awaitReached(2, "held=1 not_ready=1 ready=1")
		second, last := without(strings.Join(two, " "), first)[0], without("a b c", two)[0]
		f.awaitCondition(last, "Held", ": "+f.Namespace+"/"+second)

		f.ship("v1", databaseOf("1")) // the way back
		f.rollOutSet(second, "db:1", 1)
		f.rollOutSet(first[0], "db:1", 1)
		f.awaitReached(3, "ready=3")
	}
}

func (f *fleet) awaitRecord(name, part string) {
	f.t.Helper()
	f.Eventually(func() error {
		if annotations := fmt.Sprint(f.get(name).GetAnnotations()); !strings.Contains(annotations, part) {
			return fmt.Errorf("%s has %s, want %s", name, annotations, part)
		}
		return nil
	})
}

func (o *operator) hasEvent(name, part string) error {
	var list corev1.EventList
	tc.Must(o.t, o.List(o.t.Context(), &list, client.InNamespace(o.Namespace), client.MatchingFields{"involvedObject.name": name}))
	if !slices.ContainsFunc(list.Items, func(e corev1.Event) bool { return strings.Contains(e.Message, part) }) {
		return fmt.Errorf("%s has no Event with %q", name, part)
	}
	return nil
}

// strictKind installs a kind whose conditions have only the fields that some real CRDs give them.
func strictKind(t *testing.T, kind string, types ...string) string {
	type props = map[string]apiextensionsv1.JSONSchemaProps
	text := apiextensionsv1.JSONSchemaProps{Type: "string"}
	typeName := text
	for _, name := range types {
		typeName.Enum = append(typeName.Enum, apiextensionsv1.JSON{Raw: fmt.Appendf(nil, "%q", name)})
	}
	condition := &apiextensionsv1.JSONSchemaProps{Type: "object", Properties: props{"type": typeName, "status": text, "reason": text}}
	crd := tc.Definition(kind)
	crd.Spec.Versions[0].Schema.OpenAPIV3Schema = &apiextensionsv1.JSONSchemaProps{Type: "object", Properties: props{
		"spec":   {Type: "object", XPreserveUnknownFields: new(true)},
		"status": {Type: "object", Properties: props{"conditions": {Type: "array", Items: &apiextensionsv1.JSONSchemaPropsOrArray{Schema: condition}}}},
	}}
	shared.Get(t).Install(t, crd)
	return kind
}

func TestTheGateNeedsNothingOfTheStatus(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		kind   string
		policy status.Policy
		shows  string
	}{
		{strictKind(t, "Sparse"), status.Legacy(), "Ran:v1"},
		{strictKind(t, "Closed", "Running", "Successful", "Failure"), status.Legacy(), "Successful"},
		{"Widget", status.None(), "<nil>"},
	} {
		f := newFleet(t, 1)
		f.kind, f.opts.Status = c.kind, c.policy
		f.create("a b c")
		f.ship("v1", succeed)
		f.awaitReached(3, "ready=3")
		f.ship("v2", failAlways)
		harmed := f.awaitReached(1, "held=2 not_ready=1")
		held := without("a b c", harmed)
		tc.Contains(t, f.get(held[0]).Object["status"], c.shows)
		if c.kind != "Sparse" {
			f.Eventually(func() error { return f.hasEvent(held[0], "Revision v2 waits") })
		}
		f.stop()
		f.setSpec(f.get(held[0]), fields{"version": "2"})
		f.ship("v2", failAlways)
		tc.Equal(t, without("a b c", f.awaitReached(2, "held=1 not_ready=2")), held[1:])
	}
}

func TestChildrenAreJudgedWhileAnObjectIsHeldAndBeforeItIsReached(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 1)
	f.opts.Children.Wait = true
	f.create("a b")
	f.ship("v1", databaseOf("1"))
	for _, name := range []string{"a", "b"} {
		f.rollOutSet(name, "db:1", 1)
		f.awaitRecord(name, `"state":"ready"`)
	}
	f.ship("v2", databaseOf("2"))
	first := f.awaitReached(1, "held=1 not_ready=1")[0]
	held := without("a b", []string{first})[0]
	f.Await(f.get(held), "Held", metav1.ConditionTrue)
	f.rollOutSet(held, "db:1", 0)
	f.awaitUnhealthy(f.get(held), "0 of 1 ready")
	f.rollOutSet(held, "db:1", 1)
	f.Await(f.get(held), "Ready", metav1.ConditionTrue)
	f.Await(f.get(held), "Held", metav1.ConditionTrue)
	f.awaitCondition(held, "Revision", "v1")

	f.stop()
	f.rollOutSet(held, "db:1", 0) // and without waiting, no status will say so
	f.opts.Children.Wait = false
	f.ship("v3", databaseOf("3"))
	f.rollOutSet(first, "db:3", 1)
	f.awaitReached(2, "not_ready=1 ready=1")
	f.awaitRecord(held, `"v3","state":"broken"`)
}

func TestARunThatEndsWhileTheOperatorStopsIsRecorded(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 1)
	f.create("a failing")
	f.ship("v1", func(ctx context.Context, req runner.Request) (runner.Result, error) {
		<-req.Stopping
		return backUp(ctx, req)
	})
	f.Await(f.get("a"), "Ready", metav1.ConditionUnknown)
	f.Await(f.get("failing"), "Ready", metav1.ConditionUnknown)
	f.stop()
	tc.Contains(t, f.get("a").GetAnnotations(), `"state":"ready","generation":1`)
	tc.Contains(t, f.get("failing").GetAnnotations(), `"state":"broken","generation":1`)
}
