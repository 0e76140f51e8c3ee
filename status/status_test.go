package status_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	kstatus "sigs.k8s.io/cli-utils/pkg/kstatus/status"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/playloop-io/playloop/events"
	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/status"
)

type fields = map[string]any

var shared tc.Shared

func TestMain(m *testing.M) { shared.Main(m) }

func create(t *testing.T, kind string) (client.Client, *unstructured.Unstructured) {
	t.Helper()
	c, obj := shared.Get(t).Client(t), tc.Object(kind, shared.Get(t).Namespace(t), "w", fields{"n": "0"})
	tc.Must(t, c.Create(t.Context(), obj))
	return c, obj
}

func edit(t *testing.T, c client.Client, obj client.Object) {
	t.Helper()
	tc.Must(t, c.Patch(t.Context(), obj, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"spec":{"n":"%d"}}`, obj.GetGeneration()))))
}

func condition(obj *unstructured.Unstructured, name string) fields {
	list, _, _ := unstructured.NestedSlice(obj.Object, "status", "conditions")
	for _, c := range list {
		if c := c.(fields); c["type"] == name {
			return c
		}
	}
	return nil
}

func states(obj *unstructured.Unstructured, names ...string) string {
	var shown []string
	for _, name := range names {
		if c := condition(obj, name); c != nil {
			shown = append(shown, fmt.Sprintf("%s=%s/%s", name, c["status"], c["reason"]))
		}
	}
	observed, _, _ := unstructured.NestedInt64(obj.Object, "status", "observedGeneration")
	return fmt.Sprint(strings.Join(shown, " "), " observed=", observed)
}

func TestStandardAsKstatusAndKubectlReadIt(t *testing.T) {
	c, obj := create(t, "Widget")
	w, ctx := status.NewWriter(c, nil), t.Context()
	expect := func(err error, want string, verdict kstatus.Status) {
		t.Helper()
		tc.Must(t, errors.Join(err, c.Get(ctx, client.ObjectKeyFromObject(obj), obj)))
		tc.Equal(t, states(obj, "Ready", "Reconciling", "Stalled", "Paused"), want)
		computed, err := kstatus.Compute(obj)
		tc.Must(t, err)
		tc.Equal(t, computed.Status, verdict)
	}
	expect(w.Begin(ctx, obj), "Ready=Unknown/Running Reconciling=True/Running observed=0", kstatus.InProgressStatus)
	expect(w.End(ctx, obj, runner.Result{Pending: true}, nil), "Ready=False/Pending Reconciling=True/Pending observed=0", kstatus.InProgressStatus)
	expect(w.End(ctx, obj, runner.Result{}, context.DeadlineExceeded), "Ready=False/TimedOut Reconciling=True/TimedOut observed=0", kstatus.InProgressStatus)
	expect(w.Begin(ctx, obj), "Ready=False/TimedOut Reconciling=True/TimedOut observed=0", kstatus.InProgressStatus)
	expect(w.End(ctx, obj, runner.Result{}, nil), "Ready=True/Succeeded observed=1", kstatus.CurrentStatus)
	shared.Get(t).Kubectl(t, "wait", "--for=condition=Ready", "--timeout=1m", "-n", obj.GetNamespace(), "widget/w")
	expect(w.Pause(ctx, obj), "Ready=True/Succeeded Paused=True/Paused observed=1", kstatus.CurrentStatus)

	edit(t, c, obj)
	expect(w.Begin(ctx, obj), "Ready=Unknown/Running Reconciling=True/Running observed=1", kstatus.InProgressStatus)
	long := reconcile.TerminalError(errors.New("bad: " + strings.Repeat("é", 2000)))
	expect(w.End(ctx, obj, runner.Result{}, long), "Ready=False/Failed Stalled=True/Failed observed=2", kstatus.FailedStatus)
	if message := condition(obj, "Stalled")["message"].(string); !strings.HasPrefix(message, "bad: é") || len(message) > 1024 || !utf8.ValidString(message) {
		t.Errorf("the message is %q", message)
	}

	ran := obj.DeepCopy()
	edit(t, c, obj) // during the run
	ended, cancel := context.WithCancel(ctx)
	cancel()
	expect(w.End(ended, ran, runner.Result{}, nil), "Ready=True/Succeeded observed=2", kstatus.InProgressStatus)
	tc.Equal[any](t, condition(obj, "Ready")["observedGeneration"], int64(2))
}

func TestOnlyDifferencesAreWrittenAndOthersAreKept(t *testing.T) {
	c, obj := create(t, "Widget")
	w, ctx := status.NewWriter(c, status.Join(status.Standard(), status.Legacy())), t.Context()
	tc.Must(t, w.Begin(ctx, obj))
	theirs := fields{"type": "Theirs", "status": "True", "odd": fields{"n": int64(1<<53 + 1)}}
	during := obj.DeepCopy()
	during.Object["status"] = fields{"conditions": []any{theirs}, "kept": "x", "dropped": "x"}
	tc.Must(t, c.Status().Update(ctx, during))

	res := runner.Result{
		Status:     fields{"dropped": nil, "typed": struct{ N int }{1}},
		Conditions: []metav1.Condition{{Type: "Own", Status: "True", Reason: "R"}, {Type: "Ready", Status: "False", Reason: "Usurped"}},
	}
	tc.Must(t, w.End(ctx, obj, res, nil))
	tc.Equal(t, states(obj, "Ready", "Own", "Successful"), "Ready=True/Succeeded Own=True/R Successful=True/Successful observed=1")
	tc.Equal(t, condition(obj, "Theirs"), theirs)
	if got := obj.Object["status"].(fields); got["kept"] != "x" || got["dropped"] != nil || got["typed"].(fields)["N"] != int64(1) {
		t.Error(got)
	}

	settled := obj.GetResourceVersion()
	res.Summary.Hosts = map[string]events.Counts{"localhost": {OK: 9}}
	tc.Must(t, errors.Join(w.Begin(ctx, obj), w.End(ctx, obj, res, nil)))
	tc.Equal(t, obj.GetResourceVersion(), settled)
}

func TestTheTransitionTimeMovesOnlyWithTheStatus(t *testing.T) {
	obj := tc.Widget("", "w", nil)
	obj.Object["status"] = fields{}
	for year, step := range []struct {
		phase status.Phase
		want  string
	}{{status.Failed, "2000"}, {status.Pending, "2000"}, {status.Succeeded, "2002"}, {status.Succeeded, "2002"}} {
		status.Standard().Apply(obj.Object["status"].(fields), status.Report{Phase: step.phase, Time: time.Date(2000+year, 1, 1, 0, 0, 0, 0, time.UTC)})
		tc.Equal[any](t, condition(obj, "Ready")["lastTransitionTime"], step.want+"-01-01T00:00:00Z")
	}
}

func TestLegacyHasThePeersShape(t *testing.T) {
	const now = "2026-01-02T03:04:05Z"
	obj, got := tc.Widget("", "w", nil), fields{}
	obj.Object["status"] = got
	report := status.Report{Generation: 1, Time: time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)}
	report.Result.Summary.Hosts = map[string]events.Counts{"localhost": {OK: 1, Changed: 1, Skipped: 1}, "other": {OK: 3, Changed: 2, Skipped: 1, Failed: 1}, "off": {Unreachable: 1}}
	apply := func(phase status.Phase) string {
		report.Phase = phase
		status.Legacy().Apply(got, report)
		return states(obj, "Running", "Successful", "Failure")
	}
	tc.Equal(t, apply(status.Running), "Running=True/Running observed=0")
	tc.Equal(t, apply(status.Succeeded), "Running=True/Successful Successful=True/Successful Failure=False/ observed=0")
	tc.Equal(t, condition(obj, "Running"), fields{
		"type": "Running", "status": "True", "reason": "Successful", "message": "Awaiting next reconciliation", "lastTransitionTime": now, "observedGeneration": int64(1),
		"ansibleResult": fields{"ok": int64(4), "changed": int64(3), "skipped": int64(2), "failures": int64(2), "completion": "2026-01-02T03:04:05.000000+00:00"},
	})
	report.Generation++
	tc.Equal(t, apply(status.Running), "Running=True/Running Successful=False/Successful Failure=False/ observed=0")
	report.Err = errors.New("why")
	tc.Equal(t, apply(status.Failed), "Running=False/Running Successful=False/ Failure=True/Failed observed=0")
	if failure := condition(obj, "Failure"); failure["message"] != "why" || failure["ansibleResult"] == nil {
		t.Error(failure)
	}
}

func withConditionSchema(kind string, reason apiextensionsv1.JSONSchemaProps) *apiextensionsv1.CustomResourceDefinition {
	type props = apiextensionsv1.JSONSchemaProps
	crd, text := tc.Definition(kind), props{Type: "string"}
	item := props{Type: "object", Properties: map[string]props{"type": text, "status": text, "lastTransitionTime": text, "reason": reason}}
	crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties = map[string]props{"status": {
		Type: "object", Properties: map[string]props{"conditions": {Type: "array", Items: &apiextensionsv1.JSONSchemaPropsOrArray{Schema: &item}}},
	}}
	return crd
}

type countingClient struct {
	client.Client
	writes *int
}

func (c countingClient) Status() client.SubResourceWriter {
	*c.writes++
	return c.Client.Status()
}

func TestASchemaThatPrunesWarnsOnceAndDoesNotLoop(t *testing.T) {
	shared.Get(t).Install(t, withConditionSchema("Pruner", apiextensionsv1.JSONSchemaProps{Type: "string"}))
	c, obj := create(t, "Pruner")
	var lines []string
	var writes int
	ctx := logr.NewContext(t.Context(), funcr.New(func(_, line string) { lines = append(lines, line) }, funcr.Options{}))
	w := status.NewWriter(countingClient{c, &writes}, nil)
	for range 3 {
		tc.Must(t, w.End(ctx, obj, runner.Result{}, nil))
	}
	if tc.Contains(t, lines, "conditions.message", "observedGeneration"); len(lines) != 1 || writes != 1 {
		t.Errorf("%d writes, and the log has %q", writes, lines)
	}
}

func TestRefusalsAreExplained(t *testing.T) {
	shared.Get(t).Install(t, withConditionSchema("Strict", apiextensionsv1.JSONSchemaProps{Type: "string", MinLength: new(int64(1))}))
	c, obj := create(t, "Strict")
	tc.Contains(t, status.NewWriter(c, status.Legacy()).End(t.Context(), obj, runner.Result{}, nil), "empty reason", "use the standard policy")

	bare := tc.Definition("Bare")
	bare.Spec.Versions[0].Subresources = nil
	shared.Get(t).Install(t, bare)
	c, obj = create(t, "Bare")
	w := status.NewWriter(c, nil)
	err := w.End(t.Context(), obj, runner.Result{}, nil)
	if missing, ok := errors.AsType[*status.SubresourceError](err); !ok || missing.CRD != "bares."+tc.Group || apierrors.IsNotFound(err) {
		t.Error(err)
	}
	tc.Must(t, c.Delete(t.Context(), obj))
	if begin, end := w.Begin(t.Context(), obj), w.End(t.Context(), obj, runner.Result{}, nil); !apierrors.IsNotFound(begin) || end != nil {
		t.Error(begin, end)
	}
}
