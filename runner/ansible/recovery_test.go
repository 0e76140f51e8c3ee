package ansible_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"testing"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/runner/ansible"
)

// recoveries are plays for the hosts a and b. blames is the task that a failure is put down to, and empty for success.
var recoveries = map[string]struct{ play, blames, shows string }{
	"a missing include is rescued": {
		play:  "tasks: [{block: [{name: First, include_tasks: optional.yml}], rescue: [debug: ]}]",
		shows: "First: rescued",
	},
	"a missing role is rescued": {
		play:  "tasks: [{block: [{name: First, include_role: {name: nope}}], rescue: [debug: ]}]",
		shows: "First: rescued",
	},
	"a missing include in a loop is rescued further out": {
		play: "tasks: [{block: [{block: [{include_tasks: '{{ item }}', loop: [x.yml, y.yml]}]}], rescue: [debug: ]}]",
	},
	"a missing include is rescued under the free strategy": {
		play: "strategy: free, tasks: [{block: [include_tasks: optional.yml], rescue: [debug: ]}]",
	},
	"a missing include is not ignored": {
		play: "tasks: [{name: First, include_tasks: optional.yml, ignore_errors: true}]", blames: "First",
	},
	"a missing include in a rescue": {
		play: "tasks: [{block: [fail: ], rescue: [{name: Second, include_tasks: optional.yml}]}]", blames: "Second",
	},
	"a failure after a rescued include": {
		play:   "tasks: [{block: [include_tasks: optional.yml], rescue: [debug: ]}, {name: Second, fail: }]",
		blames: "Second",
	},
	"a rescued include counts towards max_fail_percentage": {
		play:   "max_fail_percentage: 10, tasks: [{block: [{name: First, include_tasks: x.yml}], rescue: [debug: ]}]",
		blames: "First",
	},
	"a handler is rescued": {
		play:  failingHandler + "tasks: [{block: [" + notify + ", meta: flush_handlers], rescue: [debug: ]}]",
		shows: "Handler: rescued",
	},
	"a handler runs after the block": {
		play: failingHandler + "tasks: [{block: [" + notify + "], rescue: [debug: ]}]", blames: "Handler",
	},
	"a failure after a rescued handler": {
		play: failingHandler + "tasks: [{block: [" + notify + ", meta: flush_handlers], rescue: [debug: ]}, " +
			"{name: Second, fail: }]",
		blames: "Second",
	},
	"forced handlers rescue nothing": {
		play: "force_handlers: true, handlers: [{name: Handler, debug: }], " +
			"tasks: [" + notify + ", {name: First, fail: }]",
		blames: "First",
	},
	"a failed host is cleared":       {play: "tasks: [" + failOnA + ", meta: clear_host_errors]"},
	"an unreachable host is cleared": {play: "tasks: [" + loseA + ", meta: clear_host_errors]"},
	"errors are cleared in always":   {play: "tasks: [{block: [fail: ], always: [meta: clear_host_errors]}]"},
	"a failure after the clearing": {
		play: "tasks: [" + failOnA + ", meta: clear_host_errors, {name: Second, fail: }]", blames: "Second",
	},
	"the clearing is skipped": {
		play:   "tasks: [" + failOnA + ", {meta: clear_host_errors, when: false}, {name: Second, fail: }]",
		blames: "First",
	},
	"one host fails within max_fail_percentage": {
		play: "max_fail_percentage: 60, tasks: [" + failOnA + ", debug: ]", blames: "First",
	},
	"any_errors_fatal is rescued": {
		play: "any_errors_fatal: true, tasks: [{block: [" + failOnA + "], rescue: [debug: ]}]",
	},
	"run_once is rescued": {
		play: "tasks: [{block: [{fail: , run_once: true}], rescue: [debug: ]}]", blames: varies,
	},
	"a rescue ends the play": {
		play: "tasks: [{block: [fail: ], rescue: [meta: end_play]}, fail: ]", blames: varies,
	},
	"a rescue ends the host": {
		play: "tasks: [{block: [fail: ], rescue: [meta: end_host]}, fail: ]", blames: varies,
	},
	"always rescues nothing": {
		play: "tasks: [{block: [{name: First, fail: }], always: [debug: ]}]", blames: "First",
	},
	"an unreachable host is not rescued": {
		play: "tasks: [{block: [" + loseA + "], rescue: [debug: ]}]", blames: "First",
	},
}

const (
	varies         = "(the verdict depends on the release of Ansible)"
	failingHandler = "handlers: [{name: Handler, fail: }], "
	notify         = "{debug: , changed_when: true, notify: Handler}"
	failOnA        = "{name: First, fail: , when: inventory_hostname == 'a'}"
	loseA          = "{name: First, unreachable: , when: inventory_hostname == 'a'}"
	unreachable    = `from ansible.plugins.action import ActionBase
class ActionModule(ActionBase):
    def run(self, tmp=None, task_vars=None):
        return {'unreachable': True, 'msg': 'no route'}
`
)

// On the process engine, where a run costs as much anyway, each verdict is also checked against ansible-playbook's.
func TestVerdictsAfterEachWayToRecover(t *testing.T) {
	files := map[string]string{
		"action_plugins/unreachable.py": unreachable,
		"hosts":                         "a ansible_connection=local\nb ansible_connection=local\n",
	}
	for name, c := range recoveries {
		files[name+".yml"] = fmt.Sprintf("- {hosts: all, gather_facts: false, %s}\n", c.play)
	}
	dir := tc.Folder(t, files)
	inventory := "ANSIBLE_INVENTORY=" + dir + "/hosts"
	project := open(t.Context(), t, ansible.Config{Dir: dir, Env: []string{inventory}})
	for name, c := range recoveries {
		t.Run(name, func(t *testing.T) {
			got := run(t, project.Playbook(name+".yml"), runner.Request{})
			task, isTask := errors.AsType[*ansible.TaskError](got.err)
			switch {
			case c.blames == "", c.blames == varies && !isTask:
				tc.Must(t, got.err)
			case c.blames != varies && (!isTask || task.Task.Name != c.blames):
				t.Errorf("want a failure of %s, got %v", c.blames, got.err)
			}
			// Before 2.17, Ansible tells no callback of a role that is missing.
			if name != "a missing role is rescued" || python(t, "from ansible.release import __version__ as v; print(v >= '2.17')") == "True" {
				tc.Contains(t, got.Tasks(), c.shows)
			}
			if os.Getenv("PLAYLOOP_ENGINE") != string(ansible.Process) && c.blames != varies {
				return
			}
			stock := exec.CommandContext(t.Context(), "ansible-playbook", "--force-handlers", name+".yml")
			stock.Dir, stock.Env = dir, append(os.Environ(), inventory)
			if out, err := stock.CombinedOutput(); (err == nil) != (got.err == nil) {
				t.Errorf("ansible-playbook ended with %v:\n%s", err, out)
			}
		})
	}
}
