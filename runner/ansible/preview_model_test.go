package ansible_test

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler"
	"github.com/playloop-io/playloop/reconciler/children"
	"github.com/playloop-io/playloop/reconciler/gateway"
	"github.com/playloop-io/playloop/runner"
)

var previewSeeds = flag.Uint64("preview-seeds", 1, "how many series of roles to preview and then run")

// exactTasks can be previewed, and the others cannot. X and Y stand for names, and N for a number.
var (
	exactTasks = []string{
		`k8s: {kind: ConfigMap, name: X, definition: {data: {v: "N"}}}`,
		`k8s: {kind: ConfigMap, name: X, apply: true, definition: {data: {kN: v}}}`,
		`k8s: {kind: ConfigMap, name: X, force: true, definition: {data: {f: "N"}}}`,
		`k8s: {kind: ConfigMap, name: X, state: patched, definition: {metadata: {labels: {p: "N"}}}}`,
		`k8s: {kind: ConfigMap, name: X, state: absent}`,
		`k8s: {kind: Secret, name: X, definition: {stringData: {password: secret-N}}}`,
		`{k8s: {kind: ConfigMap, name: X, definition: {data: {tried: "N"}}}, check_mode: true}`,
		`{k8s: {kind: ConfigMap, name: X, definition: {data: {"no key": "N"}}}, ignore_errors: true}`,
		`{k8s: {kind: ConfigMap, name: X}, ignore_errors: "{{ ansible_check_mode }}"}`,
		`block: [{k8s_info: {kind: ConfigMap, name: Y}, register: seen}, {k8s: {kind: ConfigMap, name: X}, when: not seen.resources}]`,
		`block: [k8s: {definition: ` + strings.ReplaceAll(strings.Replace(webServers, "replicas: 2,", "", 1), "\n", "") + `}, ` +
			`kubernetes.core.k8s_scale: {api_version: apps/v1, kind: Deployment, name: web, replicas: N, wait: false}]`,
		`{command: kubectl delete configmap X --ignore-not-found, check_mode: false}`,
	}
	otherTasks = []string{
		`command: kubectl delete configmap X --ignore-not-found`,
		`{k8s: {kind: ConfigMap, name: X, definition: {data: {real: "N"}}}, when: not ansible_check_mode}`,
	}
)

// generateRole returns tasks, and whether they can all be previewed.
func generateRole(choose *rand.Rand, namespace string) (tasks string, isExact bool) {
	tasks = "- module_defaults:\n"
	for _, module := range []string{"k8s", "k8s_info", "k8s_scale"} {
		tasks += fmt.Sprintf("    kubernetes.core.%s: {namespace: %s}\n", module, namespace)
	}
	tasks, isExact = tasks+"  block:\n", true
	for range 2 + choose.IntN(4) {
		from := exactTasks
		if choose.IntN(12) == 0 {
			from, isExact = otherTasks, false
		}
		filled := strings.NewReplacer("X", string('a'+choose.Int32N(3)), "Y", string('a'+choose.Int32N(3)), "N", fmt.Sprint(choose.IntN(2)))
		tasks += "  - " + filled.Replace(from[choose.IntN(len(from))]) + "\n"
	}
	return tasks, isExact
}

func contentOf(obj *unstructured.Unstructured) string {
	return fmt.Sprint(obj.Object["data"], obj.Object["spec"], obj.GetLabels()["p"])
}

func TestModelOfPreviewedRoles(t *testing.T) {
	t.Parallel()
	server, ctx := shared.Get(t), t.Context()
	admin := server.Client(t)
	mgr, err := ctrl.NewManager(server.Config, ctrl.Options{Metrics: metricsserver.Options{BindAddress: "0"}})
	tc.Must(t, err)
	gate, err := gateway.New(mgr, gateway.Options{})
	tc.Must(t, err)
	defer gate.Close()
	state := func(namespace string) map[string]string {
		all := map[string]string{}
		for _, obj := range objectsIn(ctx, t, admin, namespace) {
			all[obj.GetKind()+" "+obj.GetName()] = contentOf(&obj)
		}
		return all
	}

	for seed := range *previewSeeds {
		choose, obj := rand.New(rand.NewPCG(seed, 25)), tc.Widget(server.Namespace(t), "w", nil)
		tc.Must(t, admin.Create(ctx, obj))
		pruner, err := children.NewPruner(mgr, "widget")
		tc.Must(t, err)
		for range 8 {
			tasks, isExact := generateRole(choose, obj.GetNamespace())
			play, foretold := role(t, tasks), state(obj.GetNamespace())
			r, err := reconciler.New(mgr, obj, play, reconciler.Options{Gateway: gate, Children: reconciler.Children{Prune: true}})
			tc.Must(t, err)
			tc.Must(t, admin.Get(ctx, client.ObjectKeyFromObject(obj), obj))
			plan := r.Plan(ctx, obj)
			tc.Equal(t, state(obj.GetNamespace()), foretold)
			if plan.Err != nil || isExact != (len(plan.NotPreviewed) == 0) {
				t.Fatalf("seed %d: the error is %v, and not previewed is %v, for\n%s", seed, plan.Err, plan.NotPreviewed, tasks)
			}
			for _, change := range plan.Changes {
				name := cmp.Or(change.After, change.Before).GetKind() + " " + cmp.Or(change.After, change.Before).GetName()
				delete(foretold, name)
				if change.After != nil {
					foretold[name] = contentOf(change.Unmasked().After)
				}
			}

			var happened map[string]string
			outcome := runForReal(ctx, t, gate, pruner, play, obj, runner.Spec, func() { happened = state(obj.GetNamespace()) })
			if outcome.RunNow { // a preview is of one run, with what is pruned after the next
				tc.Must(t, admin.Get(ctx, client.ObjectKeyFromObject(obj), obj))
				outcome.Pruned = append(outcome.Pruned, runForReal(ctx, t, gate, pruner, play, obj, runner.Confirmation, func() {}).Pruned...)
			}
			for _, child := range outcome.Pruned {
				delete(happened, strings.Replace(child, obj.GetNamespace()+"/", "", 1))
			}
			t.Logf("seed %d: %d changes, and %q pruned", seed, len(plan.Changes), outcome.Pruned)
			if isExact && !maps.Equal(foretold, happened) {
				t.Fatalf("seed %d:\n%s\nforetold %v\nhappened %v", seed, tasks, foretold, happened)
			}
		}
	}
}

func runForReal(
	ctx context.Context, t *testing.T, gate *gateway.Gateway, pruner *children.Pruner,
	play runner.Runner, obj client.Object, cause runner.Reason, beforePruning func(),
) children.Outcome {
	req := runner.Request{Object: obj, Cause: runner.Cause{Reason: cause}}
	session, err := gate.OpenWith(ctx, obj, gateway.SessionOptions{Marker: pruner.For(req)})
	tc.Must(t, err)
	defer session.Close()
	req.Cluster = session
	res, err := play.Run(ctx, req)
	tc.Must(t, err)
	beforePruning()
	return pruner.Prune(ctx, session, res, nil)
}
