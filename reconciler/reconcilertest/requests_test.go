package reconcilertest_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kuberuntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler"
	"github.com/playloop-io/playloop/reconciler/reconcilertest"
	"github.com/playloop-io/playloop/runner"
)

func note() *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "web.example.com/v1", "kind": "Website",
		"metadata": map[string]any{"namespace": "default", "name": "w"}, "spec": map[string]any{"content": "a b"},
	}}
}

func onBoth(t *testing.T, test func(*testing.T, *reconcilertest.Cluster)) {
	t.Run("Fake", func(t *testing.T) {
		scheme := kuberuntime.NewScheme()
		scheme.AddKnownTypeWithName(note().GroupVersionKind(), &unstructured.Unstructured{})
		test(t, reconcilertest.Fake(t, scheme))
	})
	t.Run("Envtest", func(t *testing.T) {
		tc.NeedsTools(t)
		test(t, reconcilertest.Envtest(t, nil, "../../examples/website/config/crd.yaml"))
	})
}

func TestFakeAndEnvtestAgree(t *testing.T) {
	onBoth(t, func(t *testing.T, c *reconcilertest.Cluster) {
		t.Run("requests", func(t *testing.T) { testRequests(t, c) })
		t.Run("an unstructured kind", func(t *testing.T) { testAnUnstructuredKind(t, c) })
		t.Run("answers", func(t *testing.T) { testAnswers(t, c) })
	})
}

func configMap(name, value string) *corev1.ConfigMap {
	return &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, Labels: map[string]string{"is": name}},
		Data:       map[string]string{"v": value},
	}
}

func describe(t *testing.T, c client.Client, opts ...client.ListOption) (all string) {
	var list corev1.ConfigMapList
	tc.Must(t, c.List(t.Context(), &list, append(opts, client.InNamespace("default"))...))
	for _, each := range list.Items {
		all += " " + each.Name + "=" + each.Data["v"]
	}
	return strings.TrimSpace(all)
}

func testRequests(t *testing.T, c *reconcilertest.Cluster) {
	ctx, dry, here := t.Context(), client.DryRunAll, client.InNamespace("default")
	answer := func(obj *corev1.ConfigMap, err error) string {
		if err != nil {
			return string(apierrors.ReasonForError(err))
		}
		return obj.Data["v"]
	}
	write := func(name string, send func(*corev1.ConfigMap) error) func() string {
		return func() string { obj := configMap(name, "new"); return answer(obj, send(obj)) }
	}
	deleteAll := func(opts ...client.DeleteAllOfOption) func() string {
		return write("", func(obj *corev1.ConfigMap) error { return c.DeleteAllOf(ctx, obj, append(opts, here)...) })
	}
	const unchanged = "a=old b=old"
	for name, request := range map[string]struct {
		send         func() string
		answer, left string
	}{
		"a dry create":        {write("c", func(o *corev1.ConfigMap) error { return c.Create(ctx, o, dry) }), "new", unchanged},
		"a dry create, taken": {write("a", func(o *corev1.ConfigMap) error { return c.Create(ctx, o, dry) }), "AlreadyExists", unchanged},
		"a dry update":        {write("a", func(o *corev1.ConfigMap) error { return c.Update(ctx, o, dry) }), "new", unchanged},
		"a dry patch":         {write("a", func(o *corev1.ConfigMap) error { return c.Patch(ctx, o, client.Merge, dry) }), "new", unchanged},
		"a dry patch of none": {write("c", func(o *corev1.ConfigMap) error { return c.Patch(ctx, o, client.Merge, dry) }), "NotFound", unchanged},
		"a dry delete":        {write("a", func(o *corev1.ConfigMap) error { return c.Delete(ctx, o, dry) }), "new", unchanged},
		"a dry apply": {write("c", func(o *corev1.ConfigMap) error {
			return c.Apply(ctx, corev1apply.ConfigMap(o.Name, o.Namespace).WithData(o.Data), client.FieldOwner("test"), dry)
		}), "new", unchanged},
		"an apply over another's field": {write("a", func(o *corev1.ConfigMap) error {
			return c.Apply(ctx, corev1apply.ConfigMap(o.Name, o.Namespace).WithData(o.Data), client.FieldOwner("test"))
		}), "Conflict", unchanged},
		"a forced apply": {write("a", func(o *corev1.ConfigMap) error {
			return c.Apply(ctx, corev1apply.ConfigMap(o.Name, o.Namespace).WithData(o.Data), client.FieldOwner("test"), client.ForceOwnership)
		}), "new", "a=new b=old"},
		"an apply over one's own field": {write("c", func(o *corev1.ConfigMap) error {
			apply := func(data map[string]string, opts ...client.ApplyOption) error {
				return c.Apply(ctx, corev1apply.ConfigMap(o.Name, o.Namespace).WithData(data), append(opts, client.FieldOwner("test"))...)
			}
			return errors.Join(apply(map[string]string{"v": "first"}), apply(o.Data, dry), apply(o.Data))
		}), "new", unchanged + " c=new"},
		"a delete of a namesake": {write("a", func(o *corev1.ConfigMap) error {
			return c.Delete(ctx, o, client.Preconditions{UID: new(types.UID("other"))})
		}), "Conflict", unchanged},
		"delete all":          {deleteAll(), "new", ""},
		"delete all, dry":     {deleteAll(dry), "new", unchanged},
		"delete all by label": {deleteAll(client.MatchingLabels{"is": "a"}), "new", "b=old"},
		"delete all by field": {deleteAll(client.MatchingFields{"metadata.name": "b"}), "new", "a=old"},
		"a list by field":     {func() string { return describe(t, c, client.MatchingFields{"metadata.name": "b"}) }, "b=old", unchanged},
	} {
		tc.Must(t, c.DeleteAllOf(ctx, &corev1.ConfigMap{}, here))
		c.Put(configMap("a", "old"))
		c.Put(configMap("b", "old"))
		if answer, left := request.send(), describe(t, c); answer != request.answer || left != request.left {
			t.Errorf("%s: got %q and left %q, want %q and %q", name, answer, left, request.answer, request.left)
		}
	}
	tc.Must(t, c.DeleteAllOf(ctx, &corev1.ConfigMap{}, here))
}

func testAnUnstructuredKind(t *testing.T, c *reconcilertest.Cluster) {
	runs := 0
	stop := c.Start(func(mgr ctrl.Manager) error {
		return reconciler.Register(mgr, note(), runner.Func(func(ctx context.Context, req runner.Request) (runner.Result, error) {
			runs++
			through, _ := req.Cluster.Client()
			names, _, _ := unstructured.NestedString(req.Object.(*unstructured.Unstructured).Object, "spec", "content")
			for name := range strings.FieldsSeq(names) {
				if err := through.Create(ctx, configMap(name, "made")); client.IgnoreAlreadyExists(err) != nil {
					return runner.Result{}, err
				}
			}
			return runner.Result{Message: fmt.Sprint("run ", runs)}, nil
		}), reconciler.Options{Children: reconciler.Children{Prune: true, Wait: true}})
	})
	defer stop()
	obj := note()
	c.Put(obj)
	c.Await(obj, "Ready", metav1.ConditionTrue)
	tc.Equal(t, c.Rerun(obj), "Succeeded")
	tc.Contains(t, obj.Object["status"], "run 3") // the second has confirmed the children
	c.Edit(obj, func() { obj.Object["spec"] = map[string]any{"content": "b"} })
	c.AwaitGone(configMap("a", ""))
	tc.Equal(t, describe(t, c), "b=made")
}

// failures stands in for a test, and keeps what would have failed it.
type failures struct {
	testing.TB
	mu   sync.Mutex
	seen []any
}

func (f *failures) Error(args ...any) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.seen = append(f.seen, args...)
}

func (f *failures) Fatalf(format string, args ...any) {
	f.Error(fmt.Sprintf(format, args...))
	runtime.Goexit()
}

func TestWhatFakeCannotDoFailsTheTestByName(t *testing.T) {
	test := &failures{TB: t}
	c, pod := reconcilertest.Fake(test, nil), &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "p"}}
	tc.Contains(t, c.List(t.Context(), &corev1.PodList{}, client.MatchingFields{"spec.nodeName": "n"}), "Envtest")
	tc.Contains(t, c.SubResource("log").Get(t.Context(), pod, pod), "Envtest")
	scaler := &autoscalingv1.HorizontalPodAutoscaler{ObjectMeta: named("s")}
	c.Put(scaler)
	tc.Contains(t, c.Get(t.Context(), client.ObjectKeyFromObject(scaler), &autoscalingv2.HorizontalPodAutoscaler{}), "cannot convert")
	var apart sync.WaitGroup
	apart.Go(func() { c.Put(note()) })
	apart.Wait()
	tc.Contains(t, test.seen, "the field spec.nodeName", "the subresource log", "AddKnownTypeWithName")
}

func TestFakeDoesNotGuessHowACustomListMerges(t *testing.T) {
	test, scheme := &failures{TB: t}, kuberuntime.NewScheme()
	scheme.AddKnownTypeWithName(note().GroupVersionKind(), &unstructured.Unstructured{})
	c := reconcilertest.Fake(test, scheme)
	apply := func(manager, item string) error {
		obj := note()
		obj.Object["spec"] = map[string]any{"ports": []any{map[string]any{"name": item}}}
		return c.Apply(t.Context(), client.ApplyConfigurationFromUnstructured(obj), client.FieldOwner(manager), client.ForceOwnership)
	}
	tc.Must(t, errors.Join(apply("one", "a"), apply("one", "b")))
	tc.Contains(t, apply("two", "c"), "Envtest")
	tc.Contains(t, test.seen, "a list that two managers write")
}

// repairing makes an object again before its deletion has been answered.
type repairing struct{ client.Client }

func (c repairing) Delete(ctx context.Context, obj client.Object, opts ...client.DeleteOption) error {
	return errors.Join(c.Client.Delete(ctx, obj, opts...), c.Create(ctx, configMap(obj.GetName(), "repaired")))
}

func TestRemoveDoesNotWaitForTheRepair(t *testing.T) {
	c := reconcilertest.Fake(t, nil)
	c.Client = repairing{c.Client}
	c.Put(configMap("a", "old"))
	c.Remove(configMap("a", ""))
	tc.Equal(t, describe(t, c), "a=repaired")
}
