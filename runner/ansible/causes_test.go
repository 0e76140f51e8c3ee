package ansible_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/playloop-io/playloop/events"
	"github.com/playloop-io/playloop/internal/failure"
	"github.com/playloop-io/playloop/internal/redact"
	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/runner/ansible"
)

type cause struct {
	task       string // one line of YAML, without its name
	has, lacks []string
}

// checkCauses plays all tasks in one run, each in a block with a rescue, and checks what each would put on an object.
func checkCauses(t *testing.T, cases map[string]cause, files ...string) {
	t.Helper()
	var tasks strings.Builder
	for name, c := range cases {
		fmt.Fprintf(&tasks, "- {block: [{name: %q, %s}], rescue: [meta: noop]}\n", name, c.task)
	}
	got := run(t, role(t, tasks.String(), files...), runner.Request{})
	tc.Must(t, got.err)
	shown := map[string]string{}
	for _, event := range got.Events() {
		if task, ok := event.(events.TaskFinished); ok && task.Outcome == events.Rescued {
			shown[task.Task.Name] = failure.Message(&ansible.TaskError{Task: task.Task, Err: errors.New(task.Message)})
		}
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			tc.Contains(t, shown[name], append(c.has, "tasks/main.yml:")...)
			for _, noise := range append(c.lacks, "Unknown error") {
				if strings.Contains(shown[name], noise) {
					t.Errorf("%q is in: %s", noise, shown[name])
				}
			}
		})
	}
}

// returns is an action whose result is its arguments.
const returns = `
from ansible.plugins.action import ActionBase
class ActionModule(ActionBase):
    def run(self, tmp=None, task_vars=None):
        return dict(self._task.args, failed=True)
`

func TestFailureHasItsCauseWhereverItIs(t *testing.T) {
	checkCauses(t, map[string]cause{
		"missing vars":    {task: "include_vars: nowhere.yml", has: []string{"Could not find", "nowhere.yml"}},
		"missing folder":  {task: "include_vars: {dir: nowhere}", has: []string{"nowhere directory does not exist"}},
		"vars are a list": {task: "include_vars: list.yml", has: []string{"must be stored as a dictionary"}},
		"vars are broken": {task: "include_vars: broken.yml", has: []string{"YAML"}},
		"vars in a loop":  {task: "include_vars: '{{ item }}', loop: [nowhere.yml]", has: []string{"nowhere.yml"}},
		"stderr alone":    {task: "returns: {stderr: no quota}", has: []string{"no quota"}},
		"error alone": {
			task: "returns: {error: no quota}", has: []string{"no quota"}, lacks: []string{": no quota"},
		},
		"a list of errors": {
			task: "returns: {msg: Refused, errors: [no quota, no key]}", has: []string{"Refused", "no key"},
		},
		"failures":       {task: "returns: {msg: Failed, failures: [No package x]}", has: []string{"No package x"}},
		"a reason":       {task: "returns: {reason: no quota}", has: []string{"no quota"}},
		"a status alone": {task: "returns: {rc: 7}", has: []string{"7"}},
		"an exception": {
			task: "caught: {}", has: []string{"Cannot connect: no route"}, lacks: []string{"Traceback"},
		},
		"gathering facts": {
			task: "gather_facts: {}, vars: {ansible_facts_modules: [caught]}", has: []string{"Cannot connect"},
		},
		"no known key": {
			task: "returns: {verdict: {why: [no quota]}}", has: []string{"why: [no quota]"}, lacks: []string{"changed"},
		},
		"a large result": {task: `returns: {blob: "{{ 'x' * 99999 }}"}`, has: []string{"blob: xx", "[cut]"}},
		"no_log": {
			task: "returns: {verdict: hunter2}, no_log: true", has: []string{"no_log hides"}, lacks: []string{"hunter2"},
		},
		"a good result": {
			task: "ping: {data: hunter2}, failed_when: true", has: []string{"failed_when"}, lacks: []string{"hunter2"},
		},
	},
		"vars/list.yml", "[a]", "vars/broken.yml", "a: b: c", "action_plugins/returns.py", returns,
		"library/caught.py", ownModule+`import traceback
try:
    raise OSError('no route')
except OSError as error:
    since_219 = int(module.ansible_version.split('.')[1]) >= 19
    module.fail_json(msg='Cannot connect', exception=error if since_219 else traceback.format_exc())
`)
}

func TestFailureAtTheEndOfALongTemplate(t *testing.T) {
	filler := strings.Repeat("a_setting_of_some_length: (value {{ 1 }}): yes\n", 90)
	cases, files := map[string]cause{}, []string{"vars/main.yml", fmt.Sprintf(
		"mistyped: %q\nunset: %q\n", filler+"{{ 1 + 'a' }}"+filler, filler+"{{ nope }}"+strings.Repeat("plain\n", 200))}
	for name, c := range map[string]struct{ template, want string }{
		"types":     {filler + "{{ 1 + 'a' }}", "unsupported operand type"},
		"huge":      {strings.Repeat(filler, 20) + "{{ 1 + 'a' }}", "unsupported operand type"},
		"syntax":    {filler + "{{ 1 + }}", "unexpected 'end of print statement'"},
		"filter":    {filler + "{{ 1 | no_such_filter }}", "no_such_filter'"},
		"undefined": {filler + "{{ nope }}", "'nope' is undefined"},
		"nested":    {filler + "{{ mistyped }}", "unsupported operand type"},
		"unset":     {filler + "{{ unset }}", "'nope' is undefined"},
	} {
		files = append(files, "templates/"+name, c.template)
		want := []string{c.want}
		cases["lookup "+name] = cause{task: `debug: {msg: "{{ lookup('template', '` + name + `') }}"}`, has: want}
		cases["action "+name] = cause{task: `template: {src: ` + name + `, dest: "{{ playbook_dir }}/out"}`, has: want}
	}
	cases["a condition"] = cause{
		task: `debug: {}, when: "` + strings.Repeat("1 == 1 and ", 80) + `nope"`, has: []string{"'nope' is undefined"},
	}
	checkCauses(t, cases, files...)

	// Outside any task, the cause comes from what Ansible printed.
	outside := fmt.Sprintf("- hosts: %q\n", filler+"{{ 1 + 'a' }}")
	tc.Contains(t, failure.Message(run(t, playbook(t, outside), runner.Request{}).err), "unsupported operand type")
}

// maskingCluster stands for a gateway session that has seen some Secrets.
type maskingCluster struct {
	runner.Cluster
	*redact.Secrets
}

func TestFailureKeepsItsFramingWhateverTheSecretsAre(t *testing.T) {
	var secrets redact.Secrets
	for _, word := range strings.Fields("playbook task host localhost main roles hunter2 ERROR match") {
		secrets.Add([]byte(word))
	}
	req, _ := inCluster(t, nil)
	req.Cluster = maskingCluster{req.Cluster, &secrets}
	shown := func(play *ansible.Play) string { // as a cleanup's failure reaches the object
		err := run(t, runner.Sequence(play), req).err
		return redact.Error(&secrets, fmt.Errorf("with hunter2: %w", err)).Error()
	}
	importing := func(tasks string) *ansible.Play {
		return role(t, "- import_tasks: playbook.yml", "tasks/playbook.yml", tasks)
	}
	for want, play := range map[string]*ansible.Play{
		`: bad ******** (task "Use ********", item ********, host localhost, roles/`: role(t,
			"- {name: Use hunter2, fail: {msg: bad playbook}, loop: [hunter2]}"),
		"/tasks/playbook.yml:1)":      importing("- fail:"),
		"/tasks/playbook.yml:2)":      importing("- ping:\n- hunter2:"),
		"its result: {why: ********}": role(t, "- returns: {why: hunter2}", "action_plugins/returns.py", returns),
		ansible.ErrNoHosts.Error():    playbook(t, "- {hosts: nobody, tasks: [ping: ]}"),
	} {
		message := shown(play)
		if tc.Contains(t, message, want); strings.Contains(message, "hunter2") {
			t.Errorf("the secret is in: %s", message)
		}
	}
}

func TestFailureOfAnExceptionThatQuotesATraceback(t *testing.T) {
	const head = "from ansible.module_utils.basic import AnsibleModule\nimport traceback\nAnsibleModule({})\n"
	checkCauses(t, map[string]cause{
		"the Kubernetes client's": {task: "refused: {}", has: []string{"etcd is down"}, lacks: []string{"File ", "HTTP response"}},
		"any other":               {task: "quoting: {}", has: []string{"no quota"}},
	}, "library/refused.py", head+`
from kubernetes.client.rest import ApiException
from kubernetes.dynamic.exceptions import api_exception
try:
    raise ApiException(500, "Internal Server Error")
except ApiException as error:
    error.body = b'{"kind":"Status","message":"etcd is down"}'
    raise api_exception(error)
`, "library/quoting.py", head+`raise RuntimeError("no quota, at\n" + "".join(traceback.format_stack(limit=1)))`)
}

// Since ansible-core 2.22 a module leaves such values in its result, and only some of what a callback gets is masked.
func TestFailureOfAModuleHidesItsNoLogArguments(t *testing.T) {
	got := run(t, role(t, `
- {login: {password: "{{ 'hunter' ~ 2000 }}"}, ignore_errors: true}
- {login: {password: "{{ 'hunter' ~ 3000 }}"}, loop: [1]}
`, "library/login.py", `
from ansible.module_utils.basic import AnsibleModule
module = AnsibleModule({"password": {"no_log": True}})
module.fail_json(msg=f"{module.params['password']} was refused")
`), runner.Request{})
	tc.Contains(t, got.err, "was refused")
	if shown := fmt.Sprint(got.err, got.Events()); strings.Contains(shown, "hunter") {
		t.Error(shown)
	}
}
