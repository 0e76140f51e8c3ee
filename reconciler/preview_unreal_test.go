package reconciler_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler"
	"github.com/playloop-io/playloop/reconciler/internal/kubehttp"
	"github.com/playloop-io/playloop/runner"
)

// parse takes the name of one of the manifests, or an object in YAML.
func (o *operator) parse(text string) *unstructured.Unstructured {
	if !strings.HasPrefix(text, "{") {
		return o.manifest(text)
	}
	obj := &unstructured.Unstructured{}
	tc.Must(o.t, yaml.Unmarshal([]byte(strings.NewReplacer("NS", o.Namespace, "\t", "").Replace(text)), &obj.Object))
	obj.SetNamespace(o.Namespace)
	return obj
}

// script returns a runner for steps such as "create web" and "patch web PATCH". It stops at the first error.
func (o *operator) script(steps ...string) runner.Func {
	return func(ctx context.Context, req runner.Request) (runner.Result, error) {
		c, err := req.Cluster.Client()
		for _, step := range steps {
			verb, rest, _ := strings.Cut(step, " ")
			name, patch, _ := strings.Cut(rest, " ")
			switch verb {
			case "create":
				err = c.Create(ctx, o.parse(rest))
			case "apply":
				err = c.Apply(ctx, client.ApplyConfigurationFromUnstructured(o.parse(rest)), client.FieldOwner("role"))
			case "delete":
				err = c.Delete(ctx, o.parse(rest))
			case "patch":
				err = c.Patch(ctx, o.parse(name), client.RawPatch(types.MergePatchType, []byte(patch)))
			case "status":
				err = c.Status().Patch(ctx, o.parse(name), client.RawPatch(types.MergePatchType, []byte(patch)))
			case "list":
				err = c.List(ctx, &unstructured.UnstructuredList{Object: fields{"apiVersion": "v1", "kind": rest}}, client.InNamespace(o.Namespace))
			}
			if err != nil {
				break
			}
		}
		return runner.Result{}, err
	}
}

func (o *operator) planAs(config *rest.Config, work runner.Runner, opts reconciler.Options, obj client.Object) reconciler.Plan {
	o.t.Helper()
	mgr, err := ctrl.NewManager(config, ctrl.Options{Metrics: metricsserver.Options{BindAddress: "0"}})
	tc.Must(o.t, err)
	r, err := reconciler.New(mgr, tc.Widget("", "", nil), work, opts)
	tc.Must(o.t, err)
	return r.Plan(o.t.Context(), obj)
}

func (o *operator) plan(steps ...string) reconciler.Plan {
	o.t.Helper()
	return o.planAs(shared.Get(o.t).Config, o.script(steps...), reconciler.Options{}, tc.Widget(o.Namespace, "w", nil))
}

func TestAPreviewJudgesAnEditOfWhatItHasCreated(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	for edit, refusal := range map[string]string{
		`web {"spec":{"replicas":-1}}`:    "spec.replicas: Invalid value",
		`map {"data":{"no key":"a"}}`:     "a valid config key",
		`job {"spec":{"parallelism":-1}}`: "spec.parallelism: Invalid value",
		`secret {"type":"a/b"}`:           "field is immutable",
		`web {"spec":{"selector":{"matchLabels":{"app":"b"}},"template":{"metadata":{"labels":{"app":"b"}}}}}`: "field is immutable",
		`ported {"metadata":{"labels":{"a":"b"}}}`:                                                             "<nil>",
		`web {"spec":{"replicas":3}}`:                                                                          "<nil>",
		`job {"spec":{"parallelism":3}}`:                                                                       "<nil>",
	} {
		name, _, _ := strings.Cut(edit, " ")
		tc.Contains(t, o.plan("create "+name, "patch "+edit).Err, refusal)
	}
}

func TestAPreviewNamesWhatItCannotShow(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	o.Put(o.manifest("web"))
	const applied = "apply {apiVersion: v1, kind: ConfigMap, metadata: {name: map}, data: {%s: v}}"
	const removes = "without the fields that it may remove"
	applyA, applyB := fmt.Sprintf(applied, "a"), fmt.Sprintf(applied, "b")
	tc.Contains(t, o.plan(applyA, applyB).NotPreviewed, removes)
	tc.Contains(t, o.plan(applyA, `patch map {"data":{"by":"another manager"}}`, applyB).NotPreviewed, removes)
	tc.Equal(t, o.plan(applyA, "delete map", "create map", applyB).NotPreviewed, nil)
	tc.Contains(t, o.plan(`patch web {"spec":{"replicas":3}}`, "list PodList").NotPreviewed, "no controller acts on what it has done to Deployment")
	tc.Equal(t, o.plan(`patch web {"spec":{"replicas":2}}`, "list PodList").ChangesNothing(), true)
	tc.Equal(t, summarize(o.plan(`status web {"status":{"replicas":7}}`).Changes), []string{"change Deployment web"})

	// A caller who looks only at the changes must not take that for "no change".
	r := o.previewer(runner.Func(func(context.Context, runner.Request) (runner.Result, error) {
		return runner.Result{NotPreviewed: []runner.Omission{{Why: "the mail was not sent"}}}, nil
	}), reconciler.Options{})
	_, err := r.Preview(t.Context(), tc.Widget(o.Namespace, "w", nil))
	tc.Contains(t, err, "is not whole: the mail was not sent")
}

func TestAPreviewGoesOnWhereTheServerLacksItsEarlierWrites(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	const (
		class = "create {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: NS}, value: 1}"
		pod   = "create {apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {priorityClassName: NS, containers: [{name: c, image: i}]}}"
		crd   = `create {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: drafts.NS.example.com},
			spec: {group: NS.example.com, scope: Namespaced, names: {kind: Draft, plural: drafts},
			versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}`
		draft = "create {apiVersion: NS.example.com/v1, kind: Draft, metadata: {name: d}}"
	)
	expect := func(plan reconciler.Plan, changes int, cause string) {
		t.Helper()
		tc.Must(t, plan.Err)
		tc.Equal(t, len(plan.Changes), changes)
		tc.Contains(t, plan.NotPreviewed, "is shown as it was sent", cause)
	}
	expect(o.plan(class, pod), 2, "what the run has done to PriorityClass")
	expect(o.plan(crd, draft), 2, "the server does not have its CRD")
	tc.Contains(t, o.plan(pod).Err, "no PriorityClass")

	// This user may not bind, and may not read APIServices either.
	_, user := shared.Get(t).User(t, o.Namespace, rbacv1.PolicyRule{
		APIGroups: []string{rbacv1.GroupName, tc.Group}, Resources: []string{"roles", "rolebindings", "widgets"},
		Verbs: []string{"get", "list", "watch", "create", "patch", "update"},
	})
	asUser := func(steps ...string) reconciler.Plan {
		return o.planAs(user, o.script(steps...), reconciler.Options{}, tc.Widget(o.Namespace, "w", nil))
	}
	expect(asUser("create role", "create binding"), 2, "what the run has done to Role")
	tc.Contains(t, asUser("create binding").Err, "not found")
	tc.Contains(t, asUser("create role", "create binding", "create map").Err, "forbidden", "perhaps only because the preview has not really written RoleBinding")
	tc.Equal(t, asUser("create {apiVersion: test.playloop.io/v1, kind: Widget, metadata: {name: child}}").NotPreviewed, nil)
}

// aggregating has the API of Widgets look like one that another server provides, and fails the test at any write to it.
type aggregating struct {
	t    *testing.T
	next http.RoundTripper
}

func (a aggregating) RoundTrip(req *http.Request) (*http.Response, error) {
	switch {
	case strings.HasSuffix(req.URL.Path, "/apiservices/v1."+tc.Group):
		const service = `{"apiVersion":"apiregistration.k8s.io/v1","kind":"APIService","spec":{"service":{"name":"other"}}}`
		return kubehttp.Response(req, http.StatusOK, []byte(service)), nil
	case req.Method != http.MethodGet && strings.Contains(req.URL.Path, tc.Group):
		a.t.Errorf("the aggregated API has got %s %s", req.Method, req.URL)
		return nil, errors.Join(io.ErrUnexpectedEOF, req.Body.Close())
	}
	return a.next.RoundTrip(req)
}

func TestAPreviewSendsNoWriteToAnAggregatedAPI(t *testing.T) {
	t.Parallel()
	o, config := newOperator(t), rest.CopyConfig(shared.Get(t).Config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return aggregating{t, next} })
	const widget = "{apiVersion: test.playloop.io/v1, kind: Widget, metadata: {name: %s}, spec: {size: %d}}"
	for _, name := range []string{"w", "same", "edited", "old"} {
		o.Put(o.parse(fmt.Sprintf(widget, name, 1)))
	}
	work := o.script(
		fmt.Sprintf("apply "+widget, "same", 1), fmt.Sprintf("apply "+widget, "edited", 2),
		fmt.Sprintf("create "+widget, "new", 1), fmt.Sprintf("delete "+widget, "old", 1))
	for _, name := range []string{"w", "unstored"} {
		plan := o.planAs(config, work, reconciler.Options{}, tc.Widget(o.Namespace, name, fields{"edited": true}))
		tc.Must(t, plan.Err)
		tc.Equal(t, summarize(plan.Changes), []string{"change Widget edited", "create Widget new", "delete Widget old"})
		tc.Equal(t, len(plan.NotPreviewed), 3)
		tc.Contains(t, plan.NotPreviewed, "might take a dry run for real")
	}
}
