package ansible_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/yaml"

	"github.com/playloop-io/playloop/events"
	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/runner"
)

func TestVerdictAndResultThatARoleGives(t *testing.T) {
	req := withSpec(fields{"playloopRun": "forged", "playloop_run": "forged", "text": "{{ 7 * 7 }}"})
	req.ID, req.Attempt, req.Cause, req.Finalizer = "id", 3, runner.Cause{Reason: runner.Drift, Object: "Pod p"}, "x.io/f"
	play := role(t, `
- set_stats: {data: {old: 1}}
- playloop.core.result:
    status: {url: "{{ text }}", gone: null, big: 9007199254740993}
    conditions: [{type: A, status: true, reason: R}, {type: B, status: Unknown}]
    outputs: {run: "{{ playloop_run }}"}
    requeue_after: 1h
  no_log: true
- playloop.core.result: {pending: "{{ 1 == 1 }}", message: soon, reason: Waiting, remove_conditions: [B], requeue_after: 90s}
- command: ansible-doc playloop.core.result
  register: manual
  failed_when: "'requeue_after' not in manual.stdout"`)
	out := run(t, play, req)
	tc.Must(t, out.err)
	out.Summary = events.Summary{}
	tc.Equal(t, out.Result, runner.Result{
		Status:     fields{"url": "{{ 7 * 7 }}", "gone": nil, "big": int64(9007199254740993)},
		Conditions: []metav1.Condition{{Type: "A", Status: "True", Reason: "R"}}, RemoveConditions: []string{"B"},
		Outputs: fields{"old": int64(1), "run": fields{
			"id": "id", "attempt": int64(3), "finalizer": "x.io/f", "preview": false, "cause": fields{"reason": "drift", "object": "Pod p"},
		}},
		Pending: true, Message: "soon", Reason: "Waiting", RequeueAfter: 90 * time.Second, ReachedEnd: true,
	})
	tc.Must(t, commonProject(t).Check(t.Context(), play))

	for arguments, terminal := range map[string]bool{"{error: no luck}": false, "{error: no luck, terminal: yes}": true} {
		out := run(t, role(t, "- playloop.core.result: {reason: Deployed}\n- block: [{fail: {msg: first}}]\n  rescue: [{playloop.core.result: "+arguments+"}]\n- debug: {msg: after}"), runner.Request{})
		tc.Equal(t, []any{strings.TrimPrefix(fmt.Sprint(out.err), "terminal error: "), errors.Is(out.err, reconcile.TerminalError(nil)), len(out.Tasks()), out.Reason},
			[]any{"no luck", terminal, 3, ""})
	}
}

func TestFailureForEachWrongArgumentOfTheResult(t *testing.T) {
	wrong := [][2]string{
		{"pendng: true", "has no argument pendng"}, {"pending: maybe", "pending of playloop.core.result must be true or false"},
		{"status: [a]", "status of"}, {"message: {a: b}", "message of"}, {"reason: two words", "reason of"},
		{"requeue_after: 30", "requeue_after of"}, {"conditions: [{type: A}]", "conditions of"},
		{"conditions: [{type: A, status: true, resaon: R}]", "no resaon"}, {"terminal: true", "needs an error"},
	}
	var tasks string
	for _, c := range wrong {
		tasks += "- {playloop.core.result: {" + c[0] + "}, ignore_errors: true}\n"
	}
	out := run(t, role(t, tasks), runner.Request{})
	tc.Must(t, out.err)
	var messages []string
	for _, event := range out.Events() {
		if task, ok := event.(events.TaskFinished); ok {
			messages = append(messages, task.Message)
		}
	}
	for i, c := range wrong {
		tc.Contains(t, messages[i], c[1])
	}
	tc.Contains(t, commonProject(t).Check(t.Context(), role(t, "- playloop.core.reslut: {}")), "reslut")
}

func TestAPreviewIsInCheckMode(t *testing.T) {
	out := run(t, role(t, `- set_stats: {data: {seen: "{{ ansible_check_mode }} {{ playloop_run.preview }}"}}`), runner.Request{Preview: true})
	tc.Equal(t, out.Outputs["seen"], "True True")
}

func TestTheBundledStatusPassesTheSchemaOfACondition(t *testing.T) {
	crd := tc.Definition("Strict")
	crd.Spec.Versions[0].Schema.OpenAPIV3Schema = &apiextensionsv1.JSONSchemaProps{}
	tc.Must(t, yaml.Unmarshal([]byte(`{type: object, properties: {status: {type: object, properties: {conditions: {type: array, items: {
  type: object, required: [type, status, reason, message, lastTransitionTime], properties: {
    type: {type: string}, status: {type: string}, reason: {type: string, minLength: 1}, message: {type: string},
    observedGeneration: {type: integer}, lastTransitionTime: {type: string, format: date-time}}}}}}}}`), crd.Spec.Versions[0].Schema.OpenAPIV3Schema))
	shared.Get(t).Install(t, crd)
	req, admin := inCluster(t, nil)
	obj := tc.Object("Strict", req.Object.GetNamespace(), "s", nil)
	tc.Must(t, admin.Create(t.Context(), obj))
	out := run(t, role(t, `
- operator_sdk.util.k8s_status:
    api_version: test.playloop.io/v1
    kind: Strict
    name: s
    namespace: "{{ meta.namespace }}"
    conditions: "{{ item }}"
  loop:
    - [{type: A, status: "True", reason: First, message: m, lastTransitionTime: "2020-01-01T00:00:00Z"}]
    - [{type: A, status: "True", reason: Second, observedGeneration: 1}, {type: B, status: "False", reason: R}]
    - [{type: A, status: "True", reason: Second, observedGeneration: 1}, {type: B, status: "False", reason: R}]
  register: written
- set_stats: {data: {changed: "{{ written.results | map(attribute='changed') | join(' ') }}"}}`), req)
	tc.Must(t, out.err)
	tc.Equal(t, out.Outputs["changed"], "True True False")
	tc.Must(t, admin.Get(t.Context(), client.ObjectKeyFromObject(obj), obj))
	tc.Contains(t, obj.Object["status"], "lastTransitionTime:2020-01-01T00:00:00Z message: observedGeneration:1 reason:Second")
}
