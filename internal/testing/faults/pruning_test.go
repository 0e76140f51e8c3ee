package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler"
	"github.com/playloop-io/playloop/runner"
)

// With this variable set to a namespace, the test binary is the operator that prunes.
const pruningRole = "PRUNING_NAMESPACE"

// The labels say what the test expects of a child.
const (
	sceneLabel = "scene"
	fateLabel  = "fate"
	staying    = "stays" // for as long as its owners
	optional   = "optional"
)

// pruningOperator makes, for each object, a child in every run, one behind a flag in the status, a password
// that all share, and the optional children that the spec names. Of those, "far" and "common" are in another
// namespace, and all objects share "common".
func pruningOperator() {
	ctrl.SetLogger(zap.New())
	ns := os.Getenv(pruningRole)
	mgr, err := ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{
		Metrics: server.Options{BindAddress: "0"}, Cache: cache.Options{DefaultNamespaces: map[string]cache.Config{ns: {}}},
	})
	if err != nil {
		panic(err)
	}
	work := runner.Typed(func(ctx context.Context, obj *unstructured.Unstructured, req runner.Request) (runner.Result, error) {
		c, _ := req.Cluster.Client()
		var failed error
		ensure := func(child client.Object, namespace, name, fate string) {
			child.SetNamespace(namespace)
			child.SetName(name)
			child.SetLabels(map[string]string{sceneLabel: ns, fateLabel: fate})
			failed = errors.Join(failed, client.IgnoreAlreadyExists(c.Create(ctx, child)))
		}
		ensure(&corev1.ConfigMap{}, ns, obj.GetName()+"-main", staying)
		ensure(&corev1.Secret{}, ns, "password", staying)
		if done, _, _ := unstructured.NestedBool(obj.Object, "status", "done"); !done {
			ensure(&corev1.ConfigMap{}, ns, obj.GetName()+"-once", staying)
		}
		wanted, _, _ := unstructured.NestedString(obj.Object, "spec", "want")
		for name := range strings.FieldsSeq(wanted) {
			switch name {
			case "far":
				ensure(&corev1.ConfigMap{}, "default", ns+obj.GetName(), optional)
			case "common":
				ensure(&corev1.ConfigMap{}, "default", ns, optional)
			default:
				ensure(&corev1.ConfigMap{}, ns, obj.GetName()+"-"+name, optional)
			}
		}
		if failed != nil {
			return runner.Result{}, failed
		}
		return runner.Result{Status: map[string]any{"done": true}}, nil
	})
	opts := reconciler.Options{Workers: 4, Children: reconciler.Children{Prune: true}}
	if err := reconciler.Register(mgr, tc.Widget("", "", nil), work, opts); err != nil {
		panic(err)
	}
	panic(mgr.Start(context.Background()))
}

func TestSoakOfPruning(t *testing.T) {
	s, choices := newScene(t), rand.New(rand.NewPCG(3, 4))
	self, err := os.Executable()
	tc.Must(t, err)
	start := func() *tc.Program { return shared.Get(t).Run(t, t.TempDir(), []string{pruningRole + "=" + s.ns}, self) }
	var deletions []<-chan map[string]int
	var watches []watch.Interface
	for _, list := range []client.ObjectList{&corev1.ConfigMapList{}, &corev1.SecretList{}} {
		fromCache := &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: "0"}}
		changes, err := shared.Get(t).Client(t).Watch(t.Context(), list, fromCache, client.MatchingLabels{sceneLabel: s.ns})
		tc.Must(t, err)
		watches, deletions = append(watches, changes), append(deletions, countDeletions(changes))
	}

	all := []string{"a", "b", "far", "common"}
	var objects []*unstructured.Unstructured
	want := func(obj *unstructured.Unstructured, names []string) {
		tc.Must(t, s.Patch(t.Context(), obj, mergePatch(`{"spec":{"want":%q,"edit":%d}}`, strings.Join(names, " "), choices.Int32())))
	}
	for kill := range *kills {
		operator := start()
		if kill%(*kills/6+1) == 0 { // so that first runs are killed too
			objects = append(objects, tc.Widget(s.ns, fmt.Sprint("w", kill), nil))
			s.Put(objects[len(objects)-1])
		}
		steps := func() int { return strings.Count(operator.Log(), `"msg":"Run `) }
		for until := 1 + choices.IntN(40); steps() < until; {
			seen := steps()
			want(objects[choices.IntN(len(objects))], slices.DeleteFunc(slices.Clone(all), func(string) bool { return choices.IntN(2) == 0 }))
			next := seen + 1 + choices.IntN(2) // the start of a run, or its end too
			s.Eventually(func() error {
				if steps() < next {
					return errors.New("no run has followed an edit")
				}
				return nil
			})
		}
		operator.Stop(syscall.SIGKILL)
	}

	// Whatever the kills have left unconfirmed, runs can ask for again, and then drop.
	operator := start()
	for _, names := range [][]string{all, nil, all} {
		for _, obj := range objects {
			want(obj, names)
			s.Await(obj, "Ready", metav1.ConditionTrue)
		}
		s.awaitChildren(optional, min(len(names), 1)*(3*len(objects)+1))
	}
	s.awaitChildren(staying, 2*len(objects))
	var pruned int
	for i, changes := range watches {
		changes.Stop()
		counts := <-deletions[i]
		pruned += counts[optional]
		tc.Equal(t, counts[staying], 0)
	}
	if pruned < 3*len(objects) {
		t.Error("the watch has missed deletions")
	}
	t.Logf("%d kills, %d objects, %d children pruned", *kills, len(objects), pruned)
	tc.Equal(t, strings.Count(operator.Log(), "PruneFailed"), 0)

	for _, obj := range objects {
		s.Remove(obj)
	}
	s.awaitChildren(optional, 0)
	s.awaitChildren(staying, 0)
	s.AwaitGone(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: s.ns, Name: "password"}})
}

// countDeletions counts by fate, until the watch ends.
func countDeletions(changes watch.Interface) <-chan map[string]int {
	counted := make(chan map[string]int, 1)
	go func() {
		counts := map[string]int{}
		for change := range changes.ResultChan() {
			if change.Type == watch.Deleted {
				counts[change.Object.(client.Object).GetLabels()[fateLabel]]++
			}
		}
		counted <- counts
	}()
	return counted
}

func (s *scene) awaitChildren(fate string, count int) {
	s.t.Helper()
	s.Eventually(func() error {
		var found corev1.ConfigMapList
		tc.Must(s.t, s.List(s.t.Context(), &found, client.MatchingLabels{sceneLabel: s.ns, fateLabel: fate}))
		if len(found.Items) != count {
			return fmt.Errorf("want %d children whose fate is %q: %v", count, fate, found.Items)
		}
		return nil
	})
}
