package ansible_test

import (
	"encoding/json"
	"testing"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/runner/ansible"
)

// edit replaces a text in the source of a Python module.
type edit struct{ Module, Old, New string }

// changedAnsible returns a setting under which each Python imports these modules as edited.
func changedAnsible(t *testing.T, edits ...edit) string {
	listed, err := json.Marshal(edits)
	tc.Must(t, err)
	return "PYTHONPATH=" + tc.Folder(t, map[string]string{"edits.json": string(listed), "sitecustomize.py": `
import json, os
from importlib.machinery import SourceFileLoader
with open(os.path.dirname(__file__) + "/edits.json") as file:
    edits = json.load(file)
stock = SourceFileLoader.get_code

def get_code(loader, name):
    own = [edit for edit in edits if edit["Module"] == name]
    if not own:
        return stock(loader, name)
    source = loader.get_source(name)
    for edit in own:
        assert edit["Old"] in source, edit
        source = source.replace(edit["Old"], edit["New"])
    return compile(source, loader.path, "exec")

SourceFileLoader.get_code = get_code
`})
}

func TestAPatchWhoseHookHasMovedIsLeftOutAlone(t *testing.T) {
	p := newPatient(t, ansible.Warm, changedAnsible(t,
		edit{"ansible.plugins.strategy", "import WorkerProcess", "import WorkerProcess as Worker"},
		edit{"ansible.plugins.strategy", "= WorkerProcess(", "= Worker("},
	))
	tc.Equal(t, p.engine(), ansible.Warm)
	tc.Equal(t, p.logged(`"patch"="tasks"`), 1)
	tc.Contains(t, p.log, "WorkerProcess")
	tc.Equal(t, len(p.log), 1)
}

// This one installs, and passes the quick self-check.
func TestAPatchThatChangesAResultOnAnUntestedReleaseIsLeftOutAlone(t *testing.T) {
	p := newPatient(t, ansible.Warm, changedAnsible(t,
		edit{"ansible.release", "__version__ = ", "__version__ = '2.21.0'; was = "},
		edit{"ansible.playbook.attribute", "  return value\n", "  return False if self.name == 'check_mode' else value\n"},
	))
	tc.Equal(t, p.engine(), ansible.Warm)
	tc.Equal(t, p.logged(`"patch"="keywords"`), 1)
	tc.Contains(t, p.log, "where Ansible alone gives")
	tc.Equal(t, len(p.log), 1)
}

func TestPatchesCanBeSwitchedOff(t *testing.T) {
	t.Parallel()
	dir := tc.Folder(t, map[string]string{"play.yml": `
- hosts: localhost
  tasks:
    - set_fact: {first: "{{ lookup('pipe', 'echo $PPID') }}"}
    - playloop.core.result: {outputs: {noWorker: "{{ first | int == lookup('pipe', 'echo $PPID') | int }}"}}
`})
	without := func(names string) outcome {
		cfg := ansible.Config{Dir: dir, Engine: ansible.Warm, Env: []string{"PLAYLOOP_WARM_WITHOUT=" + names}}
		return run(t, open(t.Context(), t, cfg).Playbook("play.yml"), runner.Request{})
	}
	tc.Equal(t, without("modules, templates").Outputs, fields{"noWorker": true})
	tc.Equal(t, without("tasks").Outputs, fields{"noWorker": false})
	tc.Contains(t, without("taks").err, "names taks, which is no patch", "tasks")
}
