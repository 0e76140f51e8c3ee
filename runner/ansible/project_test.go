package ansible_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/playloop-io/playloop/events"
	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/runner/ansible"
)

func TestWrongSetUpNamesTheFix(t *testing.T) {
	tc.NeedsTools(t)
	for want, cfg := range map[string]ansible.Config{
		"pip install ansible-core":  {Executable: "no-such-playbook"},
		"install ansible-core 2.15": {Executable: "true"},
		"the folder that holds":     {Dir: "no/such/folder"},
		"set one":                   {Dir: ".", FS: fstest.MapFS{}},
		"choose auto, warm or":      {Engine: "steam"},
	} {
		_, err := ansible.Open(t.Context(), cfg)
		tc.Contains(t, err, want)
	}
	_, err := ansible.Open(t.Context(), ansible.Config{Imports: []string{"kubernetes", "no_such_package"}, Collections: []string{"kubernetes.core", "no.such"}})
	tc.Contains(t, err, "ansible-galaxy collection install no.such")
	if missing, ok := errors.AsType[*ansible.ImportError](err); !ok || missing.Package != "no_such_package" || strings.Contains(err.Error(), "kubernetes") {
		t.Error(err)
	}
	tc.Contains(t, commonProject(t).Role("sight").Validate(), "roles/sight/tasks/main.yml")
	tc.Contains(t, commonProject(t).Playbook("none.yml").Validate(), "the playbook none.yml is not in")
}

func TestVariables(t *testing.T) {
	got := run(t, role(t, `
- set_stats:
    data:
      all:
        spec: "{{ [from_spec, from_author, from_request, nested] }}"
        raw: "{{ _test_playloop_io_widget_spec.nested }}"
        names: "{{ [ansible_operator_meta.name, meta.namespace, _test_playloop_io_widget.kind] }}"
`).With(ansible.Options{Vars: fields{"from_author": "{{ from_spec }}!", "from_request": "author"}}), runner.Request{
		Object: tc.Widget("shop", "w", fields{"fromSpec": "spec", "fromAuthor": "spec", "nested": []any{fields{"innerKey": true}}}),
		Vars:   fields{"from_request": "request"},
	})
	tc.Must(t, got.err)
	tc.Equal[any](t, got.Outputs["all"], fields{
		"spec": []any{"spec", "spec!", "request", []any{fields{"inner_key": true}}}, "raw": []any{fields{"innerKey": true}}, "names": []any{"w", "shop", "Widget"},
	})
}

func TestTagsVaultAndInventory(t *testing.T) {
	tc.NeedsTools(t)
	dir := tc.Folder(t, map[string]string{"password": "open sesame", "main.yml": "locked: treasure\n"})
	encrypt := exec.CommandContext(t.Context(), "ansible-vault", "encrypt", "--vault-password-file=password", "main.yml")
	encrypt.Dir = dir
	tc.Must(t, encrypt.Run())
	vault, _ := os.ReadFile(filepath.Join(dir, "main.yml"))
	play := role(t, `
- set_stats: {data: {found: "{{ locked }} on {{ inventory_hostname }}", files: "{{ lookup('pipe', 'stat -c %a ' ~ playbook_dir ~ ' ' ~ playbook_dir ~ '/vault-password') }}", dir: "{{ playbook_dir }}"}}
  tags: wanted
- ping:
  tags: wanted
- fail:
  tags: [wanted, slow]
- fail:
`, "vars/main.yml", string(vault))
	with := func(password string) outcome {
		return run(t, play.With(ansible.Options{Tags: []string{"wanted"}, SkipTags: []string{"slow"}, Inputs: func(context.Context, runner.Request) (ansible.Inputs, error) {
			return ansible.Inputs{VaultPassword: []byte(password), Inventory: []byte("\uFEFF[db]\r\none ansible_connection=local\r\n[web]\r\ntwo\r\n"), Pattern: "db"}, nil
		}}), runner.Request{})
	}
	got := with("open sesame\n")
	tc.Must(t, got.err)
	if _, err := os.Stat(got.Outputs["dir"].(string)); err == nil || got.Outputs["found"] != "treasure on one" || got.Outputs["files"] != "700\n600" {
		t.Errorf("the outputs are %v, and looking for the folder gives %v", got.Outputs, err)
	}
	tc.Contains(t, with("wrong").err, "Decryption failed")
}

func TestEventsArriveWhileThePlayRuns(t *testing.T) {
	gate := filepath.Join(t.TempDir(), "gate")
	got := run(t, role(t, `
- name: First
  debug: {msg: hello}
- name: Second
  wait_for: {path: "{{ gate }}", timeout: 120}
`), runner.Request{ID: "r1", Vars: fields{"gate": gate}, Observer: events.HandlerFunc(func(_ context.Context, event events.Event) {
		if task, ok := event.(events.TaskFinished); ok && task.Message == "hello" && task.Task.Line == 1 && task.Run == "r1" && task.Duration > 0 {
			_ = os.WriteFile(gate, nil, 0o600)
		}
	})})
	tc.Must(t, got.err)
	tc.Equal(t, got.Tasks(), []string{"First: ok", "Second: ok"})
	tc.Equal(t, got.Summary.Hosts, map[string]events.Counts{"localhost": {OK: 2}})
}

const hangs = `
- command: sleep 8001
  async: 9000
  poll: 0
- name: Hang
  shell: (setsid sleep 8002 &); sleep 8003
`

// awaitHang returns the three sleeps of the role above.
func awaitHang(t *testing.T) (sleeps []tc.Process) {
	t.Helper()
	tc.Eventually(t, func() error {
		sleeps = nil
		for _, p := range tc.Tree(os.Getpid()) {
			if strings.Contains(p.Command, "sleep 800") && len(strings.Fields(p.Command)) == 2 {
				sleeps = append(sleeps, p)
			}
		}
		if len(sleeps) < 3 {
			return fmt.Errorf("only %v", sleeps)
		}
		return nil
	})
	return sleeps
}

func assertGone(t *testing.T, processes []tc.Process) {
	t.Helper()
	for _, p := range processes {
		if _, alive := tc.Inspect(p.PID); alive {
			t.Errorf("%+v is still there", p)
		}
	}
}

func TestCancellingEndsTheWholeTreeAndNamesTheTask(t *testing.T) {
	ctx, cancel := context.WithCancelCause(t.Context())
	play, ended := role(t, hangs), make(chan error)
	go func() { _, err := play.Run(ctx, withSpec(nil)); ended <- err }()
	sleeps := awaitHang(t)
	tc.Must(t, run(t, role(t, "- ping:"), runner.Request{}).err) // the end of another run spares them
	awaitHang(t)
	cancel(context.DeadlineExceeded)
	err := <-ended
	if task, ok := errors.AsType[*ansible.TaskError](err); !ok || task.Task.Name != "Hang" || !errors.Is(err, context.DeadlineExceeded) {
		t.Error(err)
	}
	assertGone(t, sleeps)
}

func TestCloseKillsRunsAndLeavesNothing(t *testing.T) {
	temp := t.TempDir()
	t.Setenv("TMPDIR", temp)
	before := len(tc.Tree(os.Getpid()))
	project, ended := open(t.Context(), t, ansible.Config{FS: fstest.MapFS{"roles/r/tasks/main.yml": {Data: []byte(hangs)}}}), make(chan error, 1)
	go func() { _, err := project.Role("r").Run(t.Context(), withSpec(nil)); ended <- err }()
	sleeps := awaitHang(t)
	if files, _ := os.ReadDir(temp); len(files) == 0 {
		t.Fatal("the project keeps its files elsewhere")
	}
	project.Close()
	assertGone(t, sleeps)
	tc.Contains(t, <-ended, "closed")
	if files, _ := os.ReadDir(temp); len(files) > 0 || len(tc.Tree(os.Getpid())) != before {
		t.Errorf("left: %v, %v", files, tc.Tree(os.Getpid()))
	}
}

func TestTheUsersOwnPathsAndModulesWin(t *testing.T) {
	const module = "#!/usr/bin/python\nfrom ansible.module_utils.basic import AnsibleModule\nAnsibleModule({'time': {}}).exit_json(period='7s')\n"
	project := open(t.Context(), t, ansible.Config{Dir: tc.Folder(t, map[string]string{
		"ansible.cfg": "[defaults]\ncollections_path = mine\nlibrary = modules\nroles_path = elsewhere\n",
		"mine/ansible_collections/operator_sdk/util/plugins/modules/requeue_after.py": module,
		"mine/ansible_collections/acme/tools/roles/packed/tasks/main.yml":             "- operator_sdk.util.requeue_after: {time: 1s}",
		"modules/own.py":               module,
		"elsewhere/far/tasks/main.yml": "- own:\n- requeue_after: {time: 1s}",
	})})
	for _, name := range []string{"far", "acme.tools.packed"} {
		if got := run(t, project.Role(name), runner.Request{}); got.err != nil || got.RequeueAfter.String() != "7s" {
			t.Errorf("%s: %v, %v", name, got.RequeueAfter, got.err)
		}
	}
}

func TestCheckReportsEveryProblem(t *testing.T) {
	project := open(t.Context(), t, ansible.Config{Dir: tc.Folder(t, map[string]string{
		"site.yml":                  "- hosts: all\n  roles: [bad, absent]\n  taks: []\n",
		"roles/bad/tasks/later.yml": "- debug:\n    msg: [unclosed\n",
		"roles/bad/library/own.py":  "import no_such_package\n",
		"roles/bad/templates/t.j2":  "fine\n{% if x %}\n{{ y | no_such_filter }}\n{% endif %}",
		"roles/bad/tasks/main.yml": `- no_such_module:
- acme.tools.hammer:
- include_tasks: absent.yml
- debug: {msg: "{{ oops"}
- own:
- ping:
  whenn: true
- block:
    - debug:
      when: a ===
`,
		"roles/good/tasks/main.yml": `- k8s_status: {name: "{{ a | default('b') | to_json }}"}
- include_tasks: "{{ kind }}.yml"
- debug:
    msg: !unsafe "{{ raw"
- meta: flush_handlers
- shell: echo {{ lookup('env', 'HOME') | regex_replace('\d+', '') }}
  args: {chdir: /}
  with_items: [1]
  notify: H
`,
		"roles/good/handlers/main.yml": "- {name: H, listen: x, debug: {}}",
	})})
	tc.Must(t, project.Check(t.Context(), project.Role("good")))
	err := project.Check(t.Context(), project.Playbook("site.yml"), project.Role("good"))
	t.Log(err)
	tc.Contains(t, err, "no module no_such_module", "main.yml:1)", "collection install acme.tools", "main.yml:2)", "absent.yml is missing", "main.yml:3)",
		"bad Jinja", "main.yml:4)", "package no_such_package", "main.yml:5)", "whenn", "main.yml:6)", "when: bad Jinja", "main.yml:9)",
		"bad YAML", "later.yml:3)", "no filter no_such_filter", "t.j2:3)", "role absent is missing", "site.yml:2)", "'taks'")
}
