package reconciler_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler"
	"github.com/playloop-io/playloop/reconciler/finalizer"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/runner/command"
)

// previewer returns a reconciler whose manager never starts. When the test ends, the audit log must show no write of it.
func (o *operator) previewer(work runner.Runner, opts reconciler.Options) *reconciler.Reconciler {
	mgr, err := ctrl.NewManager(shared.Get(o.t).Audited(o.t, o.Namespace), ctrl.Options{
		Metrics: metricsserver.Options{BindAddress: "0"}, Controller: config.Controller{SkipNameValidation: new(true)},
	})
	tc.Must(o.t, err)
	r, err := reconciler.New(mgr, tc.Widget("", "", nil), work, opts)
	tc.Must(o.t, err)
	o.t.Cleanup(func() {
		if writes, dryRuns := shared.Get(o.t).Writes(o.t, o.Namespace); writes != nil || dryRuns == 0 {
			o.t.Errorf("beside %d dry runs, the preview has sent %q", dryRuns, writes)
		}
	})
	return r
}

func summarize(changes []reconciler.Change) (lines []string) {
	for _, c := range changes {
		obj, action := c.After, "change"
		switch {
		case c.Before == nil:
			action = "create"
		case c.Pruned:
			obj, action = c.Before, "prune"
		case c.After == nil:
			obj, action = c.Before, "delete"
		}
		lines = append(lines, action+" "+obj.GetKind()+" "+obj.GetName())
	}
	return lines
}

func TestAPreviewOfAGoRunnerReadsBackWhatItMade(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	o.Put(o.child("old"))
	r := o.previewer(runner.Func(func(ctx context.Context, req runner.Request) (runner.Result, error) {
		c, _ := req.Cluster.Client()
		own := metav1.ObjectMeta{Namespace: o.Namespace + "-own", Name: "s"}
		secret, web, secrets := &corev1.Secret{ObjectMeta: own}, o.manifest("web"), &corev1.SecretList{}
		review := &authorizationv1.SelfSubjectAccessReview{}
		review.Spec.ResourceAttributes = &authorizationv1.ResourceAttributes{Verb: "get"}
		servers := &appsv1.Deployment{ObjectMeta: o.child("web").ObjectMeta}
		err := errors.Join(
			c.Create(ctx, o.manifest("namespace")),
			c.Create(ctx, &corev1.Secret{ObjectMeta: own, StringData: map[string]string{"k": "v"}}),
			c.Get(ctx, client.ObjectKeyFromObject(secret), secret),
			c.List(ctx, secrets, client.InNamespace(own.Namespace)),
			c.Create(ctx, web),
			c.SubResource("scale").Update(ctx, servers, client.WithSubResourceBody(&autoscalingv1.Scale{
				ObjectMeta: servers.ObjectMeta, Spec: autoscalingv1.ScaleSpec{Replicas: 5},
			})),
			c.Create(ctx, o.child("only-tried"), client.DryRunAll),
			c.DeleteAllOf(ctx, &corev1.ConfigMap{}, client.InNamespace(o.Namespace)),
			c.Status().Patch(ctx, req.Object, client.RawPatch(types.MergePatchType, []byte(`{"status":{"a":1}}`))),
			c.Create(ctx, review),
		)
		gone := c.Get(ctx, client.ObjectKeyFromObject(o.child("old")), o.child(""))
		tc.Equal(t, []any{req.Preview, string(secret.Data["k"]), len(secrets.Items), apierrors.IsNotFound(gone), review.Status.Allowed},
			[]any{true, "v", 1, true, true})
		return runner.Result{Status: fields{"never": "written"}}, err
	}), reconciler.Options{Children: pruning.Children, Finalizers: finalizer.Chain{finalizer.New("x.io/f", runner.Func(succeed))}})

	changes, err := r.Preview(t.Context(), tc.Widget(o.Namespace, "new", nil))
	tc.Must(t, err)
	tc.Equal(t, summarize(changes), []string{
		"create Namespace " + o.Namespace + "-own", "create Secret s", "create Deployment web", "delete ConfigMap old",
	})
	tc.Contains(t, changes[2].After.Object["spec"], "replicas:5", "progressDeadlineSeconds:600") // with the server's defaults
}

func TestAPreviewHoldsForKubectlAndHelm(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	o.Put(o.child("old"))
	o.Put(&corev1.Pod{ObjectMeta: o.child("p").ObjectMeta, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "c", Image: "i"}}}})
	r := o.previewer(&command.Command{Path: "sh", Dir: t.TempDir(), Env: []string{"HOME=" + t.TempDir(), "NS=" + o.Namespace}, Args: []string{"-ec", `
jq -e .preview
manifest() { printf '{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"%s"},"data":{"v":"%s"}}' "$1" "$2"; }
manifest client 1 | kubectl apply -f -
manifest client 2 | kubectl apply -f -
manifest server 1 | kubectl apply --server-side -f -
kubectl label configmap server a=b
[ "$(kubectl get configmaps -l a=b -o name)" = configmap/server ]
manifest old 1 | kubectl replace --force -f -
mkdir -p chart/templates
printf 'apiVersion: v2\nname: chart\nversion: 1.0.0\n' >chart/Chart.yaml
manifest helm 1 >chart/templates/map.yaml
helm install release chart
for refused in "get --raw /api/v1/namespaces/$NS/pods/p/proxy/" "create token default" "delete --raw /logs" "attach p"; do
  if kubectl $refused; then exit 1; fi
done
echo '{"type":"result","notPreviewed":["the mail"]}' >&3
kubectl exec p -- true`}}, reconciler.Options{})

	plan := r.Plan(t.Context(), o.widget("w", nil))
	changes := plan.Changes
	tc.Contains(t, plan.Err, "the preview cannot go on without a real write", "exec")
	tc.Contains(t, plan.NotPreviewed, "the mail", "pods/proxy", "serviceaccounts/token", "pods/exec")
	tc.Equal(t, summarize(changes), []string{
		"create ConfigMap client", "create ConfigMap server", "delete ConfigMap old", "create ConfigMap old",
		"create Secret sh.helm.release.v1.release.v1", "create ConfigMap helm",
	})
	tc.Equal[any](t, changes[0].After.Object["data"], fields{"v": "2"})
}

func TestAPreviewOfEachStateOfAnObject(t *testing.T) {
	t.Parallel()
	o, opts := newOperator(t), pruning
	opts.Finalizers = finalizer.Chain{finalizer.New("x.io/f", ensure(o.child("receipt")))}
	stop := o.start(o.build, opts)
	w := o.ready("w", fields{"want": "main extra global"})
	stop()
	r := o.previewer(runner.Func(o.build), opts)
	preview := func(obj client.Object, wantErr string, want ...string) {
		t.Helper()
		changes, err := r.Preview(t.Context(), obj)
		tc.Contains(t, err, cmp.Or(wantErr, "<nil>"))
		tc.Equal(t, summarize(changes), want)
	}
	preview(w, "")
	preview(tc.Widget(o.Namespace, "w", fields{"want": "main global secret"}), "", "create Secret secret", "prune ConfigMap extra")
	preview(tc.Widget(o.Namespace, "w", fields{"want": "secret", "end": "failed"}), "not now", "create Secret secret")
	preview(tc.Widget(o.Namespace, "w", fields{"end": "pending"}), "the run is pending")
	preview(tc.Widget(o.Namespace, "Bad_Name", nil), "metadata.name: Invalid value")
	misspelt := tc.Widget(o.Namespace, "w", nil)
	misspelt.Object["metadata"].(fields)["name"], misspelt.Object["metadata"].(fields)["lables"] = "new", fields{}
	preview(misspelt, `Widget `+o.Namespace+`/new: unknown field "metadata.lables"`)
	preview(o.child("c"), "this reconciler is for")
	tc.Must(t, o.Delete(t.Context(), w))
	preview(w, "", "create ConfigMap receipt", "prune ClusterRole "+o.Namespace)
}

// steps makes the requests that spec.steps lists, each as "verb name value". A refusal does not end it, and goes into a later value.
func (o *operator) steps(ctx context.Context, req runner.Request) (runner.Result, error) {
	c, _ := req.Cluster.Client()
	var last string
	tc.Must(o.t, c.Get(ctx, client.ObjectKey{Name: o.Namespace}, &corev1.Namespace{})) // a run that touches nothing prunes nothing
	all, _ := spec(req, "steps").([]any)
	for _, step := range all {
		words := strings.Fields(step.(string))
		child, data := o.child(words[1]), map[string]string{"v": words[2]}
		var err error
		if req.Cause.Reason == runner.Confirmation { // the steps cannot be repeated, and a preview is of one run
			words[0] = "get"
		}
		switch child.Data = data; words[0] {
		case "create":
			err = c.Create(ctx, child)
		case "replace":
			err = c.Update(ctx, child)
		case "patch":
			err = c.Patch(ctx, child, client.RawPatch(types.StrategicMergePatchType, fmt.Appendf(nil, `{"data":{"seen":%q}}`, last)))
		case "apply":
			err = c.Apply(ctx, corev1apply.ConfigMap(child.Name, child.Namespace).WithData(data), client.FieldOwner("role"), client.ForceOwnership)
		case "delete":
			err = c.Delete(ctx, child)
		case "get":
			child = o.child(child.Name)
			err = c.Get(ctx, client.ObjectKeyFromObject(child), child)
		}
		last = child.Data["v"] + string(apierrors.ReasonForError(err))
	}
	return runner.Result{}, nil
}

func TestModelOfPreview(t *testing.T) {
	t.Parallel()
	for seed := range *modelSeeds {
		o, choose := newOperator(t), rand.New(rand.NewPCG(seed, 4))
		o.Put(o.child("a")) // one is nobody's child
		o.start(o.steps, pruning)
		r, w := o.previewer(runner.Func(o.steps), pruning), o.ready("w", nil)
		for round := range 30 {
			var steps []any
			for range 1 + choose.IntN(7) {
				verb := []string{"create", "create", "replace", "patch", "apply", "delete", "get"}[choose.IntN(7)]
				steps = append(steps, fmt.Sprintf("%s %c %d", verb, 'a'+choose.IntN(4), choose.IntN(2)))
			}
			spec, before := fields{"steps": steps, "round": int64(round)}, o.configMaps()
			plan := r.Plan(t.Context(), tc.Widget(o.Namespace, "w", spec))
			tc.Must(t, plan.Err)
			for _, omission := range plan.NotPreviewed { // each apply here has the same fields, so the changes are exact all the same
				tc.Contains(t, omission.Why, "without the fields that it may remove")
			}
			var previewed []string
			for _, c := range plan.Changes {
				previewed = append(previewed, describe(c.Before)+" -> "+describe(c.After))
			}
			o.want(w, spec)
			if slices.Sort(previewed); !slices.Equal(previewed, changesBetween(before, o.configMaps())) {
				t.Fatalf("seed %d, %q:\npreviewed %q\nhappened  %q", seed, steps, previewed, changesBetween(before, o.configMaps()))
			}
		}
	}
}

func (o *operator) configMaps() map[types.UID]*unstructured.Unstructured {
	list, all := &unstructured.UnstructuredList{Object: fields{"apiVersion": "v1", "kind": "ConfigMapList"}}, map[types.UID]*unstructured.Unstructured{}
	tc.Must(o.t, o.List(o.t.Context(), list, client.InNamespace(o.Namespace)))
	for _, each := range list.Items {
		all[each.GetUID()] = &each
	}
	return all
}

func describe(obj *unstructured.Unstructured) string {
	if obj == nil {
		return "none"
	}
	return fmt.Sprint(obj.GetName(), " ", obj.Object["data"], " ", obj.GetOwnerReferences())
}

func changesBetween(before, after map[types.UID]*unstructured.Unstructured) (changes []string) {
	for uid, obj := range before {
		if describe(obj) != describe(after[uid]) {
			changes = append(changes, describe(obj)+" -> "+describe(after[uid]))
		}
	}
	for uid, obj := range after {
		if before[uid] == nil {
			changes = append(changes, "none -> "+describe(obj))
		}
	}
	return slices.Sorted(slices.Values(changes))
}
