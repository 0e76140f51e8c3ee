package ansible_test

import (
	"os"
	"regexp"
	"slices"
	"testing"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/runner/ansible"
)

const (
	restart       = "- {name: Restart, debug: }"
	notifyRestart = "{name: Change, debug: , changed_when: true, notify: Restart}"
)

func TestAFailureLosesNoHandler(t *testing.T) {
	for name, failing := range map[string]string{
		"a task":            "{name: Break, fail: {msg: broken}}",
		"a rescue":          "{block: [fail: ], rescue: [{name: Break, fail: {msg: broken}}]}",
		"a template":        "{name: Break, debug: {msg: '{{ broken }}'}}",
		"an included task":  "include_tasks: more.yml",
		"a missing include": "include_tasks: broken.yml",
		"the role's error":  "playloop.core.result: {error: broken}",
	} {
		t.Run(name, func(t *testing.T) {
			got := run(t, role(t, "- "+notifyRestart+"\n- "+failing+"\n- {name: Later, debug: }",
				"handlers/main.yml", restart+"\n- {name: Unasked, debug: }",
				"tasks/more.yml", "- fail: {msg: broken}"), runner.Request{})
			tc.Contains(t, got.err, "broken")
			tasks := got.Tasks()
			tc.Equal(t, tasks[len(tasks)-1], "Restart: ok")
			tc.Equal(t, slices.Contains(tasks, "Later: ok"), false)
		})
	}
}

func TestAHandlerThatFailsAfterAFailureDoesNotHideTheCause(t *testing.T) {
	got := run(t, role(t, "- "+notifyRestart+"\n- fail: {msg: the cause}",
		"handlers/main.yml", "- {name: Restart, fail: {msg: a consequence}}"), runner.Request{})
	tc.Contains(t, got.err, "the cause")
	tc.Equal(t, got.Tasks(), []string{"Change: changed", "fail: failed", "Restart: failed"})
}

func TestARoleThatWaitsAsTheManualShowsLosesNoHandler(t *testing.T) {
	manual, err := os.ReadFile("../../docs/roles.md")
	tc.Must(t, err)
	waiting := regexp.MustCompile("(?s)```yaml\n(- name: Wait for the database.*?)```").FindSubmatch(manual)[1]
	play := role(t, "- "+notifyRestart+"\n"+string(waiting)+"- fail:", "handlers/main.yml", restart)
	got := run(t, play, runner.Request{Vars: fields{"database_is_ready": false}})
	tc.Must(t, got.err)
	tc.Equal(t, got.Pending, true)
	tc.Contains(t, got.Tasks(), "Restart: ok")
}

func TestAProjectMayKeepItsHandlersFromRunningAfterAFailure(t *testing.T) {
	const rest = "tasks: [" + notifyRestart + ", fail: ], handlers: [{name: Restart, debug: }]}"
	const plain = "- {hosts: localhost, " + rest
	for name, c := range map[string]struct {
		files map[string]string
		env   []string
	}{
		"in the play":        {files: map[string]string{"p.yml": "- {hosts: localhost, force_handlers: false, " + rest}},
		"in ansible.cfg":     {files: map[string]string{"p.yml": plain, "ansible.cfg": "[defaults]\nforce_handlers = no"}},
		"in the environment": {files: map[string]string{"p.yml": plain}, env: []string{"ANSIBLE_FORCE_HANDLERS=0"}},
	} {
		t.Run(name, func(t *testing.T) {
			project := open(t.Context(), t, ansible.Config{Dir: tc.Folder(t, c.files), Env: c.env})
			got := run(t, project.Playbook("p.yml"), runner.Request{})
			tc.Equal(t, got.Tasks(), []string{"Change: changed", "fail: failed"})
		})
	}
}
