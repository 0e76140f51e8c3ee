package ansible_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/runner/ansible"
)

func awaitExit(t *testing.T, pid int) {
	t.Helper()
	tc.Eventually(t, func() error {
		if _, exists := tc.Inspect(pid); exists {
			return fmt.Errorf("the process %d is still there", pid)
		}
		return nil
	})
}

func TestThePythonOfOpenBecomesTheParentAndHoldsNoImportOfTheProjects(t *testing.T) {
	t.Parallel()
	dir := tc.Folder(t, map[string]string{
		"sitecustomize.py": "import os\nwith open(os.path.dirname(__file__) + '/starts', 'a') as file: file.write('x')\n",
		"needed.py":        "import os\nos.environ['LEFT'] = 'by the import'\nprint('noise')\n",
		"play.yml": `
- hosts: localhost
  tasks:
    - requeue_after: {time: 1s}
    - playloop.core.result: {outputs: {left: "{{ lookup('env', 'LEFT') }}"}}`,
	})
	cfg := ansible.Config{Dir: dir, Engine: ansible.Warm, Imports: []string{"needed"}, Env: []string{"PYTHONPATH=" + dir}}
	got := run(t, open(t.Context(), t, cfg).Playbook("play.yml"), runner.Request{})
	tc.Must(t, got.err)
	tc.Equal(t, got.Outputs, fields{"left": ""})
	starts, err := os.ReadFile(filepath.Join(dir, "starts"))
	tc.Must(t, err)
	tc.Equal(t, string(starts), "x")
}

func TestWhatHappensToThatPythonBeforeTheFirstRunCostsNoStart(t *testing.T) {
	for name, harm := range map[string]func(*patient){
		"it is killed": func(p *patient) {
			keeper, python := p.helpers("serve")
			tc.Must(p.t, syscall.Kill(python, syscall.SIGKILL))
			awaitExit(p.t, keeper)
		},
		"its files are removed": func(p *patient) { tc.Must(p.t, os.RemoveAll(p.temp)) },
	} {
		t.Run(name, func(t *testing.T) {
			p := newPatient(t, ansible.Auto)
			harm(p)
			tc.Equal(t, p.engine(), ansible.Warm)
			tc.Equal(t, p.logged("engine"), 0)
		})
	}
}

func TestThatPythonEndsIfNoRunComes(t *testing.T) {
	p := newPatient(t, ansible.Warm)
	keeper, _ := p.helpers("serve")
	ansible.ExpireHeadStart(p.Project)
	awaitExit(t, keeper)
	tc.Equal(t, p.engine(), ansible.Warm)

	unused := newPatient(t, ansible.Warm)
	keeper, _ = unused.helpers("serve")
	started := tc.Tree(keeper)
	unused.Close()
	assertDead(t, started)
}

func TestOpenCanBeCancelledWhileAnImportHangs(t *testing.T) {
	t.Parallel()
	tc.NeedsTools(t)
	dir := tc.Folder(t, map[string]string{"stuck.py": "import signal\nopen(__file__ + '.ran', 'w')\nsignal.pause()\n"})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	ended := make(chan error)
	go func() {
		_, err := ansible.Open(ctx, ansible.Config{Engine: ansible.Warm, Imports: []string{"stuck"}, Env: []string{"PYTHONPATH=" + dir}})
		ended <- err
	}()
	tc.Eventually(t, func() error { _, err := os.Stat(filepath.Join(dir, "stuck.py.ran")); return err })
	cancel()
	if err := <-ended; !errors.Is(err, context.Canceled) {
		t.Errorf("Open has ended with %v", err)
	}
}
