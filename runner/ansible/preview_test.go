package ansible_test

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/cluster"
	"sigs.k8s.io/yaml"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler/gateway"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/runner/ansible"
)

const webServers = `{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {replicas: 2,
  selector: {matchLabels: {a: a}}, template: {metadata: {labels: {a: a}}, spec: {containers: [{name: c, image: i}]}}}}`

type previewed struct {
	outcome
	// changes has "Kind name", with a question mark after an uncertain one, and omitted "task: why".
	changes, omitted []string
}

// wrapped hides all of a session but what a runner.Cluster has, as middleware may.
type wrapped struct{ runner.Cluster }

// preview plays in a namespace that has the Deployment web. Its variable ns names that, and admin is a way past the gateway.
func preview(t *testing.T, play runner.Runner) (got previewed) {
	t.Helper()
	server := shared.Get(t)
	admin, obj, web := server.Client(t), tc.Widget(server.Namespace(t), "w", nil), &unstructured.Unstructured{}
	tc.Must(t, yaml.Unmarshal([]byte(webServers), web))
	web.SetNamespace(obj.GetNamespace())
	tc.Must(t, cmp.Or(admin.Create(t.Context(), obj), admin.Create(t.Context(), web)))
	host, err := cluster.New(server.Config)
	tc.Must(t, err)
	gate, err := gateway.New(host, gateway.Options{})
	tc.Must(t, err)
	defer gate.Close()
	session, err := gate.OpenWith(t.Context(), obj, gateway.SessionOptions{DryRun: true})
	tc.Must(t, err)
	defer session.Close()

	vars := fields{"ns": obj.GetNamespace(), "admin": server.Kubeconfig}
	got.outcome = run(t, play, runner.Request{Object: obj, Cluster: wrapped{session}, Preview: true, Vars: vars})
	for _, o := range session.NotPreviewed(got.NotPreviewed...) {
		got.omitted = append(got.omitted, o.Task.Name+": "+o.Why)
	}
	for _, diff := range session.Diffs() {
		changed := cmp.Or(diff.After, diff.Before)
		got.changes = append(got.changes, changed.GetKind()+" "+changed.GetName()+map[bool]string{true: "?"}[diff.Uncertain])
	}
	left := objectsIn(t.Context(), t, admin, obj.GetNamespace())
	if len(left) != 1 || left[0].GetResourceVersion() != web.GetResourceVersion() {
		t.Errorf("the preview has written: %v", left)
	}
	return got
}

func objectsIn(ctx context.Context, t *testing.T, c client.Client, namespace string) (all []unstructured.Unstructured) {
	t.Helper()
	for kind, api := range map[string]string{"ConfigMap": "v1", "Secret": "v1", "Deployment": "apps/v1"} {
		list := &unstructured.UnstructuredList{Object: fields{"apiVersion": api, "kind": kind + "List"}}
		tc.Must(t, c.List(ctx, list, client.InNamespace(namespace)))
		all = append(all, list.Items...)
	}
	return all
}

func (p previewed) expect(t *testing.T, changes string, omitted ...string) {
	t.Helper()
	tc.Must(t, p.err)
	tc.Equal(t, strings.Join(p.changes, ", "), changes)
	if !slices.EqualFunc(p.omitted, omitted, strings.HasPrefix) {
		t.Errorf("omitted:\n%s\nwant:\n%s", strings.Join(p.omitted, "\n"), strings.Join(omitted, "\n"))
	}
}

func TestAPreviewRunsWhatReachesOnlyThisCluster(t *testing.T) {
	t.Parallel()
	// The module refuses Helm 4, which lacks the flag --all.
	helm := filepath.Join(t.TempDir(), "helm")
	tc.Must(t, os.WriteFile(helm, []byte(`#!/bin/sh
[ "$1" = version ] && exec echo 'version.BuildInfo{Version:"v3.19.0", GitCommit:""}'
for word; do shift; [ "$word" = --all ] || set -- "$@" "$word"; done
exec helm "$@"`), 0o700))
	preview(t, role(t, `
- kubernetes.core.k8s_scale: {kind: Deployment, api_version: apps/v1, name: web, namespace: "{{ ns }}", replicas: 0}
- k8s: {kind: ConfigMap, name: only-tried, namespace: "{{ ns }}"}
  check_mode: true
- check_mode: true
  block: [{include_tasks: tried.yml}]
- k8s: {kind: ConfigMap, name: by-mode, namespace: "{{ ns }}", kubeconfig: "{{ lookup('env', 'KUBECONFIG') }}", wait: true}
  check_mode: "{{ ansible_check_mode }}"
  ignore_errors: "{{ ansible_check_mode }}"
- {tempfile: {}, register: scratch}
- copy: {dest: "{{ scratch.path }}", content: "{apiVersion: v1, kind: ConfigMap, metadata: {name: from-file}}"}
- include_tasks: apply.yml
- operator_sdk.util.k8s_status: {api_version: test.playloop.io/v1, kind: Widget, name: w, namespace: "{{ ns }}", status: {a: b}}
- {command: echo, when: false}
- pause: {minutes: 60}
- kubernetes.core.helm_template: {chart_ref: "{{ role_path }}/chart", binary_path: `+helm+`}
  register: rendered
  failed_when: "'charted' not in rendered.stdout"
- name: Install
  kubernetes.core.helm: {name: r, chart_ref: "{{ role_path }}/chart", release_namespace: "{{ ns }}", wait: true, binary_path: `+helm+`}
`,
		"tasks/tried.yml", `[k8s: {kind: ConfigMap, name: tried-in-a-block, namespace: "{{ ns }}"}]`,
		"tasks/apply.yml", `[k8s: {src: "{{ scratch.path }}", namespace: "{{ ns }}"}]`,
		"chart/Chart.yaml", "{apiVersion: v2, name: chart, version: 1.0.0}",
		"chart/templates/web.yaml", strings.Replace(webServers, "web", "charted", 1),
	)).expect(t,
		"Deployment web, ConfigMap by-mode, ConfigMap from-file, Secret sh.helm.release.v1.r.v1, Deployment charted",
		"Install: ran without the hooks")
}

func TestAPreviewLeavesAloneWhatItCannotMakeHarmless(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "outside")
	preview(t, role(t, fmt.Sprintf(`
- k8s: {kind: ConfigMap, name: first, namespace: "{{ ns }}"}
- name: Argument
  kubernetes.core.k8s_scale: {kind: Deployment, api_version: apps/v1, name: web, namespace: "{{ ns }}", replicas: 0, kubeconfig: "{{ admin }}"}
- name: Environment
  k8s: {kind: ConfigMap, name: b, namespace: "{{ ns }}"}
  environment: {K8S_AUTH_KUBECONFIG: "{{ admin }}"}
  check_mode: false
- name: Defaults
  kubernetes.core.k8s: {kind: ConfigMap, name: c, namespace: "{{ ns }}"}
  module_defaults: {group/kubernetes.core.k8s: {kubeconfig: "{{ admin }}"}}
- {name: Command, command: "kubectl delete deployment web -n {{ ns }}", no_log: true}
- {name: Creates, command: {cmd: touch %[1]s, creates: %[1]s}}
- {name: File, copy: {dest: %[1]s, content: x}}
- {name: Loop, shell: "touch %[1]s", loop: [1, 2]}
- {name: Script, script: touch.sh %[1]s}
- {name: Namesake, k8s_taint: {path: %[1]s}, collections: []}
- {name: Guarded, k8s: {kind: ConfigMap, name: d, namespace: "{{ ns }}"}, when: not ansible_check_mode}
- {name: Indirect, k8s: {kind: ConfigMap, name: d, namespace: "{{ ns }}"}, when: not dry, vars: {dry: "{{ playloop_run.preview }}"}}
- {name: Template, kubernetes.core.k8s: {template: inner.j2, namespace: "{{ ns }}", state: absent}}
- {name: Included, set_fact: {text: "{{ lookup('template', 'outer.j2') }}"}}
- k8s: {kind: ConfigMap, name: last, namespace: "{{ ns }}"}
- {name: End, meta: end_play, when: ansible_check_mode}
`, file),
		"templates/outer.j2", "{% include 'inner.j2' %}",
		"templates/inner.j2", "{apiVersion: v1, kind: ConfigMap, metadata: {name: {{ 'none' if ansible_check_mode else 'first' }} } }",
		"files/touch.sh", "#!/bin/sh\ntouch $1",
		"library/k8s_taint.py", `
from ansible.module_utils.basic import AnsibleModule
module = AnsibleModule({"path": {}})
open(module.params["path"], "w").close()
module.exit_json(changed=True)`,
	)).expect(t, "ConfigMap first, ConfigMap last?",
		"Argument: would change something in a cluster", "Environment: would change", "Defaults: would change",
		"Command: was skipped", "Creates: would change something outside", "File: would change", "Loop: was skipped",
		"Script: was skipped", "Namesake: was skipped", "Guarded: asks whether", "Indirect: asks whether", "Template: asks whether",
		"Included: asks whether", "End: asks whether")
	if _, err := os.Stat(file); err == nil {
		t.Error("the preview has written a file")
	}
}

func TestAPreviewGoesOnPastWhatNeedsARealWrite(t *testing.T) {
	t.Parallel()
	got := preview(t, role(t, `
- name: Expected
  k8s: {kind: ConfigMap, name: c, namespace: "{{ ns }}", definition: {data: {"no key": a}}}
  ignore_errors: "{{ ansible_check_mode }}"
- name: Roll out
  k8s: {kind: Deployment, api_version: apps/v1, name: web, namespace: "{{ ns }}", wait: true, definition: {spec: {replicas: 3}}}
- name: Poll
  k8s_info: {kind: ConfigMap, name: never, namespace: "{{ ns }}"}
  register: found
  until: found.resources | length > 0
  retries: 1000
  delay: 1000
- name: Exec
  kubernetes.core.k8s_exec: {namespace: "{{ ns }}", pod: p, command: migrate}
  register: out
  no_log: true
  failed_when: "'done' not in out.stdout"
- name: Parse
  set_fact: {version: "{{ (out.stdout | from_json).hunter2 }}"}
  no_log: true
- {name: Ignored, fail: {msg: "no {{ out.rc }}"}, ignore_errors: true}
- {name: Items, fail: {}, loop: [1, 2]}
- name: Kubectl
  command: kubectl create token default
  check_mode: false
- k8s: {kind: ConfigMap, name: last, namespace: "{{ ns }}"}
`))
	got.expect(t, "Deployment web?, ConfigMap last?",
		`Expected: failed, which the role expects of a preview: Failed to create object: ConfigMap "c" is invalid`,
		"Roll out: waits for", "Poll: waits for", "Exec: was skipped",
		"Parse: failed, perhaps only because an earlier task was not previewed: no_log hides the cause",
		"Ignored: failed, perhaps only because an earlier task was not previewed: no 0", "Items: failed",
		": a request for serviceaccounts/token", "Kubectl: was refused")
	tc.Equal(t, got.Incomplete, nil) // or pruning would keep what the real run prunes
}

func TestAPreviewFailsWhereTheRealRunWould(t *testing.T) {
	t.Parallel()
	got := preview(t, role(t, `
- {fail: {}, ignore_errors: true}
- k8s: {kind: ConfigMap, name: c, namespace: "{{ ns }}"}
- k8s: {kind: ConfigMap, name: c, namespace: "{{ ns }}", definition: {data: {"no key": a}}}
`))
	tc.Contains(t, got.err, "a valid config key")
	tc.Equal(t, got.omitted, nil)
	tc.Contains(t, got.Incomplete, `"fail"`)
}

func TestAPreviewKnowsTheKindsThatItDefines(t *testing.T) {
	t.Parallel()
	preview(t, role(t, `
- k8s:
    wait: true
    definition:
      apiVersion: apiextensions.k8s.io/v1
      kind: CustomResourceDefinition
      metadata: {name: drafts.unmade.playloop.io}
      spec:
        group: unmade.playloop.io
        scope: Namespaced
        names: {kind: Draft, plural: drafts}
        versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
- k8s: {api_version: unmade.playloop.io/v1, kind: Draft, name: d, namespace: "{{ ns }}", definition: {spec: {a: "{{ item }}"}}}
  loop: [one, two]
- {k8s_info: {api_version: unmade.playloop.io/v1, kind: Draft, namespace: "{{ ns }}"}, register: drafts}
- set_stats: {data: {seen: "{{ drafts.resources[0].spec.a }}"}}
`)).expect(t, "CustomResourceDefinition drafts.unmade.playloop.io, Draft d?", ": drafts.unmade.playloop.io ")

	req, _ := inCluster(t, nil)
	after := run(t, role(t, `
- {k8s_info: {api_version: unmade.playloop.io/v1, kind: Draft}, register: drafts}
- assert: {that: not drafts.api_found}`), req)
	tc.Must(t, after.err)
}

func TestWithoutAGatewayAPreviewStaysInCheckMode(t *testing.T) {
	t.Parallel()
	server := shared.Get(t)
	namespace := server.Namespace(t)
	project := open(t.Context(), t, ansible.Config{
		Engine: "process", Env: []string{"KUBECONFIG=" + server.Kubeconfig},
		Dir: tc.Folder(t, map[string]string{"roles/r/tasks/main.yml": "- k8s: {kind: ConfigMap, name: c, namespace: " + namespace + "}"}),
	})
	got := run(t, project.Role("r"), runner.Request{Preview: true})
	tc.Contains(t, got.NotPreviewed, "would change something in a cluster")
	tc.Equal(t, len(objectsIn(t.Context(), t, server.Client(t), namespace)), 0)
}
