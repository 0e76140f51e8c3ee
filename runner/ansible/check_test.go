package ansible_test

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/runner/ansible"
)

// These are "no" and "- debug:", under the password "pw".
const (
	vaultedWord = `$ANSIBLE_VAULT;1.1;AES256
65343833613335303939633136313163653636633561393462346663643961303136663865383035
3565383466613837336535396162613237313162613764340a356635336530373861633261316633
36363766386364376464323863343232643564386464343862636532366239623838333534386562
6236636665656265350a326464656631346432623337303936633135396139373937333131646331
6234`
	vaultedTasks = `$ANSIBLE_VAULT;1.1;AES256
37336161666565363463623663366539306437656532333035363133333562656461623664623164
3336376165383035623062386434343330303433636164630a626631663934363139376264336334
31326533316261613237643364396431363163353965346562356164613034666565613336643631
6463386636356266300a303663663832663938303234306135643835613436316131306439373932
3366`
)

const ownFilter = "class FilterModule:\n    def filters(self): return {'own': str}"

// unusualRoles has the files of each role. All of them run.
var unusualRoles = map[string]map[string]string{
	"json": {
		"tasks/main.yml":    `[{"debug": {"msg": "{{ a }}"}}, {"include_tasks": "tabs.json"}]`,
		"tasks/tabs.json":   "[\n\t{\"debug\": {\"msg\": \"\\ud83d\\ude00\"}}\n]",
		"defaults/main.yml": `{"a": "b", "raw": {"__ansible_unsafe": "{{ raw"}}`,
	},
	"windows": {"tasks/main.yml": "\uFEFF- debug:\r\n    msg:\thello\t# tabs\r\n"},
	"vault": {
		"tasks/main.yml": "- debug: {msg: &v !vault " + strconv.Quote(vaultedWord) + "}\n" +
			"  environment: {WORD: *v}\n  vars: {ansible_become: *v}\n- include_tasks: locked.yml",
		"tasks/locked.yml": vaultedTasks,
	},
	"unsafe": {
		"tasks/main.yml":    "- debug:\n  vars:\n    a: !unsafe\n      - '{{ raw'\n    b: !unsafe\n      '{{ raw'",
		"defaults/main.yml": "a: &raw !unsafe '{{ raw'\nb: *raw",
	},
	"anchors": {"tasks/main.yml": "- &base {debug: {}, vars: {a: {1: x, true: y, 2020-01-01: z}}}\n- {<<: *base, name: 5}\n- *base"},
	"empty":   {"tasks/main.yml": "-\n- debug:\n-\n- import_tasks: none.yml", "tasks/none.yml": "# none", "handlers/main.yml": "{}", "vars/main.yml": "[]", "meta/main.yml": "---"},
	"actions": {"tasks/main.yml": `
- action: debug msg=a
- local_action: {module: debug, msg: a}
- {action: "{{ 'debug' }}"}
- {include_role: {name: "{{ 'empty' }}"}}
- {k8s_cluster_info: {}, collections: kubernetes.core, when: false}`},
	"data": {"tasks/main.yml": "- include_vars: ../tasks/data.yml", "tasks/data.yml": "a: b", "defaults/list.yml": "[a]", "tasks/folder.yml/x": ""},
	"nested": {
		"tasks/main.yml": "- {block: [import_tasks: a.yml], collections: [kubernetes.core]}",
		"tasks/a.yml":    "- {k8s_cluster_info: {}, when: false}",
	},
	"delimiters": {
		"tasks/main.yml":  `- debug: {msg: "{{ lookup('template', 'go.j2', variable_start_string='[[', variable_end_string=']]') }}"}`,
		"templates/go.j2": "{{ .Values.a }}",
	},
	"early": {"tasks/main.yml": "- debug: {msg: '{{ 1 | own }}'}\n- include_tasks: more.yml", "tasks/more.yml": "- own:"},
	"late":  {"tasks/main": "- debug:", "filter_plugins/own.py": ownFilter, "library/own.py": moduleThatSays("1")},
}

func TestCheckAcceptsWhateverRuns(t *testing.T) {
	t.Parallel()
	files := map[string]string{
		"site.yml":      `[{"import_playbook": "more/flow.yml"}, {"hosts": "all", "tasks": [{"debug": {"msg": "{{ 1 }}"}}]}]`,
		"more/flow.yml": "[{hosts: all, roles: [" + strings.Join(slices.Sorted(maps.Keys(unusualRoles)), ", ") + "]}]",
	}
	for name, role := range unusualRoles {
		for file, content := range role {
			files["roles/"+name+"/"+file] = content
		}
	}
	project := open(t.Context(), t, ansible.Config{Dir: tc.Folder(t, files)})
	play := project.Playbook("site.yml").With(ansible.Options{Inputs: func(context.Context, runner.Request) (ansible.Inputs, error) {
		return ansible.Inputs{VaultPassword: []byte("pw")}, nil
	}})
	tc.Must(t, run(t, play, runner.Request{}).err)
	tc.Must(t, project.Check(t.Context(), play))
}

// checkRole returns the problems and the log of a role that sees only the collections among its files.
func checkRole(t *testing.T, files map[string]string) (problems []string, log string) {
	t.Helper()
	dir := tc.Folder(t, files)
	ctx := logr.NewContext(t.Context(), funcr.New(func(_, line string) { log += line + "\n" }, funcr.Options{}))
	project := open(ctx, t, ansible.Config{
		Dir: dir, Engine: ansible.Process, Env: []string{"ANSIBLE_COLLECTIONS_PATH=" + dir, "ANSIBLE_COLLECTIONS_SCAN_SYS_PATH=false"},
	})
	if err := project.Check(ctx, project.Role("r")); err != nil {
		problems = strings.Split(err.Error(), "\n")
	}
	return problems, log
}

func expectProblems(t *testing.T, got []string, want ...[]string) {
	t.Helper()
	if len(got) != len(want) {
		t.Fatalf("want %d problems:\n%s", len(want), strings.Join(got, "\n"))
	}
	for i := range got {
		tc.Contains(t, got[i], want[i]...)
	}
}

func TestCheckGivesTheLineInAnyFormAndGoesOn(t *testing.T) {
	t.Parallel()
	got, _ := checkRole(t, map[string]string{
		"roles/r/tasks/main.json": "[\n{\"pong\": {}},\n{\"debug\": {\"msg\": \"{{ oops\"}},\n{\"include_tasks\": \"odd.yml\"}\n]",
		"roles/r/tasks/odd.yml":   "- {debug: {}, 80: http}\n- action: {module: 5}\n- pang:",
		"roles/r/tasks/old.yml":   "- name: caf\xe9",
	})
	expectProblems(t, got,
		[]string{"no module pong", "main.json:2"}, []string{"bad Jinja", "main.json:3"},
		[]string{"80 is not a keyword", "odd.yml:1"}, []string{"check cannot read this", "odd.yml:2"}, []string{"pang", "odd.yml:3"},
		[]string{"not UTF-8", "old.yml"})
}

func TestACheckThatDiesDoesNotBlameTheInstall(t *testing.T) {
	t.Parallel()
	got, _ := checkRole(t, map[string]string{
		"roles/r/tasks/main.yml":        "- debug: {msg: '{{ 1 | own }}'}",
		"roles/r/filter_plugins/own.py": "import os\nos.write(2, b'last words')\nos._exit(3)",
	})
	expectProblems(t, got, []string{"the check ended early", "last words"})
}

func TestCheckNamesTheCollectionOfAShortName(t *testing.T) {
	t.Parallel()
	got, _ := checkRole(t, map[string]string{
		"ansible_collections/acme/tools/plugins/modules/hammer.py": "",
		"roles/r/lookup_plugins/own.py":                            "import no_such_package",
		"roles/r/tasks/main.yml": `- k8s:
- k8s_exec:
- helm:
- openssl_privatekey:
- debug: {msg: "{{ a | json_query('b') }}"}
- debug: {msg: "{{ lookup('k8s') }}"}
- hammer:
- {wrench: {}, collections: [acme.absent]}
- pong:
- debug: {msg: "{{ lookup('own') }}"}`,
	})
	core := []string{"collection install kubernetes.core`"}
	expectProblems(t, got, core, core, core, []string{"install community.crypto`"}, []string{"install community.general`"}, core,
		[]string{"write acme.tools.hammer"}, []string{"install acme.absent`"}, []string{"no module pong: correct the name"},
		[]string{"lookup own cannot be loaded", "no_such_package"})
}

// Before 2.19, Ansible's parser refuses the words after any module that it does not know to take them.
func TestCheckBlamesAnUnknownModuleAndNotItsArguments(t *testing.T) {
	t.Parallel()
	got, _ := checkRole(t, map[string]string{"roles/r/tasks/main.yml": `- shel: echo hello
- {name: Greet, acme.tools.say: hello, with_items: [1]}
- action: shel echo hello
- local_action: {module: shel echo hello}
- shel: [echo, hello]
- ping: [echo, hello]
- {ping: {}, debug: {}}`})
	unknown := []string{"no module shel: correct the name"}
	expectProblems(t, got, unknown, []string{"install acme.tools`"}, unknown, unknown, unknown,
		[]string{"unexpected parameter type"}, []string{"conflicting action statements"})
}

func TestCheckRecognisesWhatDatesFromAnsible29(t *testing.T) {
	t.Parallel()
	const core, util = "ansible_collections/kubernetes/core/", "ansible_collections/operator_sdk/util/plugins/modules/"
	got, log := checkRole(t, map[string]string{
		core + "meta/runtime.yml":           "plugin_routing: {modules: {k8s_facts: {tombstone: {removal_version: 2.0.0, warning_text: Use k8s_info.}}}}",
		core + "plugins/modules/k8s_log.py": "",
		util + "k8s_status.py":              "try:\n    import openshift\nexcept ImportError:\n    pass",
		util + "requeue_after.py":           "",
		"roles/r/tasks/main.yml": `- include: other.yml
- k8s_facts:
- community.kubernetes.k8s:
- {k8s_log: {}, collections: [community.kubernetes]}
- k8s_status:
- operator_sdk.util.k8s_status:
- requeue_after:
- {shell: "true", args: {warn: false}}`,
	})
	const manual = "'Older projects' in Playloop's docs/migrating.md"
	openshift := []string{"package openshift", "operator_sdk.util 0.5.0", manual}
	want := [][]string{
		{"include_tasks", manual}, {"k8s_info", manual}, {"write kubernetes.core.k8s;", manual},
		{"write kubernetes.core.k8s_log", manual}, openshift, openshift,
	}
	if strings.HasPrefix(python(t, "from ansible.release import __version__ as v; print(v)"), "2.15.") { // it still has include
		want = want[1:]
	}
	expectProblems(t, got, want...)
	tc.Contains(t, log, "main.yml:8: shell no longer has the option warn", manual)
}
