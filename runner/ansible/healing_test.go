package ansible_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/fstest"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/runner/ansible"
)

// patient is a project with a temporary folder and a log of its own.
type patient struct {
	*ansible.Project
	t    *testing.T
	temp string

	mu  sync.Mutex
	log []string
}

func newPatient(t *testing.T, engine ansible.Engine, env ...string) *patient {
	p := &patient{t: t, temp: t.TempDir()}
	t.Setenv("TMPDIR", p.temp)
	ctx := logr.NewContext(t.Context(), funcr.New(func(_, line string) {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.log = append(p.log, line)
	}, funcr.Options{}))
	p.Project = open(ctx, t, ansible.Config{Engine: engine, Env: env, FS: fstest.MapFS{
		"roles/hang/tasks/main.yml":   {Data: []byte(hangs)},
		"roles/packed/tasks/main.yml": {Data: []byte("- {requeue_after: {time: 1s}, timeout: 600}")}, // no fast path
		// A fork of the warm parent has that one's command line.
		"roles/which/tasks/main.yml": {Data: []byte(`
- requeue_after: {time: 1s}
- set_stats: {data: {warm: "{{ 'serve' in lookup('pipe', 'grep -ao serve /proc/$PPID/cmdline; true') }}"}}`)},
	}})
	return p
}

// engine plays a role, and returns the engine that did.
func (p *patient) engine() ansible.Engine {
	p.t.Helper()
	got := run(p.t, p.Role("which"), runner.Request{})
	if tc.Must(p.t, got.err); got.Outputs["warm"] == true {
		return ansible.Warm
	}
	return ansible.Process
}

func (p *patient) logged(text string) (lines int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return strings.Count(strings.Join(p.log, "\n"), text)
}

func (p *patient) awaitLog(text string, lines int) {
	p.t.Helper()
	tc.Eventually(p.t, func() error {
		if got := p.logged(text); got < lines {
			return fmt.Errorf("the log has %q %d times", text, got)
		}
		return nil
	})
}

// helpers waits for a keeper of this project's whose command line has text, and returns it and its child.
func (p *patient) helpers(text string) (keeper, child int) {
	p.t.Helper()
	tc.Eventually(p.t, func() error {
		for _, process := range tc.Tree(os.Getpid()) {
			if strings.HasPrefix(process.Command, "playloop-keeper") && process.Parent == os.Getpid() &&
				strings.Contains(process.Command, p.temp) && strings.Contains(process.Command, text) {
				// The child is a copy of the keeper until it has called exec.
				if tree := tc.Tree(process.PID); len(tree) > 1 && strings.HasPrefix(tree[1].Command, "/") {
					keeper, child = process.PID, tree[1].PID
					return nil
				}
			}
		}
		return errors.New("there is no such keeper")
	})
	return keeper, child
}

// hang starts a run that never ends, and returns once it has started all its processes.
func (p *patient) hang(ctx context.Context) (sleeps []tc.Process, ended <-chan error) {
	result := make(chan error, 1)
	go func() { _, err := p.Role("hang").Run(ctx, withSpec(nil)); result <- err }()
	return awaitHang(p.t), result
}

// assertDead takes a zombie for dead: one whose keeper was killed is for the machine's init to reap.
func assertDead(t *testing.T, processes []tc.Process) {
	t.Helper()
	tc.Equal(t, len(processes) > 0, true) // an empty list would pass
	for _, p := range processes {
		if now, exists := tc.Inspect(p.PID); exists && !now.Zombie {
			t.Errorf("%+v is still there", now)
			_ = syscall.Kill(p.PID, syscall.SIGKILL)
		}
	}
}

func projectsOn(t *testing.T, engine ansible.Engine) (projects float64) {
	families, err := metrics.Registry.Gather()
	tc.Must(t, err)
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			if family.GetName() == "playloop_ansible_engine" && metric.GetLabel()[0].GetValue() == string(engine) {
				projects += metric.GetGauge().GetValue()
			}
		}
	}
	return projects
}

// beforeWarmUp returns a setting that runs a line of Python as each parent begins to warm up, while the file exists.
func beforeWarmUp(t *testing.T, line string) (env, file string) {
	dir := tc.Folder(t, map[string]string{"on": "", "sitecustomize.py": `import os, resource, signal, sys
def strike():
    ` + line + `
def hear(event, args):
    if event == 'import' and args[0] == 'playloop.warm.patches' and os.path.exists(os.path.dirname(__file__) + '/on'):
        strike()
sys.addaudithook(hear)`})
	return "PYTHONPATH=" + dir, filepath.Join(dir, "on")
}

func TestRunsGoOnAfterATemporaryFolderIsCleaned(t *testing.T) {
	p := newPatient(t, "")
	before := p.engine()
	for name, clean := range map[string]func() error{
		"the folder itself": func() error { return os.RemoveAll(p.temp) },
		"files, and no folders": func() error {
			return filepath.WalkDir(p.temp, func(path string, entry fs.DirEntry, err error) error {
				if err != nil || entry.IsDir() {
					return err
				}
				return os.Remove(path)
			})
		},
		"one file": func() error {
			found, _ := filepath.Glob(p.temp + "/*/python/callbacks/playloop_events.py")
			return os.Remove(found[0])
		},
	} {
		t.Log("removing", name)
		tc.Must(t, clean())
		tc.Equal(t, p.engine(), before)
	}
	tc.Equal(t, p.logged("Restored files"), 3)
	tc.Must(t, run(t, p.Role("packed"), runner.Request{}).err)
	tc.Must(t, os.RemoveAll(p.temp))
	tc.Must(t, p.Check(t.Context(), p.Role("which")))
}

func TestTheWarmEngineComesBackAfterAFailedStart(t *testing.T) {
	// The first parent is killed, the second has no descriptors, and later ones can write no file.
	env, fault := beforeWarmUp(t, `count = open(os.path.dirname(__file__) + '/starts', 'ab', 0); count.write(b'x')
    if count.tell() == 1: os.kill(os.getpid(), signal.SIGKILL)
    if count.tell() == 2: resource.setrlimit(resource.RLIMIT_NOFILE, (7, 7))
    if count.tell() >= 3: resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))`)
	warm, process := projectsOn(t, ansible.Warm), projectsOn(t, ansible.Process)
	p := newPatient(t, ansible.Auto, env)
	tc.Equal(t, p.engine(), ansible.Process)
	tc.Equal(t, p.logged("signal 9"), 1)
	tc.Equal(t, projectsOn(t, ansible.Process)-process, 1)
	tc.Equal(t, projectsOn(t, ansible.Warm)-warm, 0)

	tc.Eventually(t, func() error {
		if starts, _ := os.ReadFile(filepath.Join(filepath.Dir(fault), "starts")); len(starts) < 3 {
			return fmt.Errorf("%d parents have started", len(starts))
		}
		return nil
	})
	tc.Must(t, os.Remove(fault))
	p.awaitLog("The warm engine serves again", 1)
	tc.Equal(t, p.engine(), ansible.Warm)
	tc.Equal(t, p.logged("Using the process engine"), 1)
	tc.Equal(t, projectsOn(t, ansible.Process)-process, 0)
	tc.Equal(t, projectsOn(t, ansible.Warm)-warm, 1)
	p.Close()
	tc.Equal(t, projectsOn(t, ansible.Warm)-warm, 0)
}

// Such a parent would pass its self-check, and lack a fast path for as long as it lives.
func TestAParentThatMayHaveLoadedOnlyAPartIsNotUsed(t *testing.T) {
	env, fault := beforeWarmUp(t, `def refuse(event, args):
        if event == 'open' and '/lookup/' in str(args[0]) and '/password.' in str(args[0]): raise OSError(24, 'Too many open files')
    if open(os.path.dirname(__file__) + '/on').read():
        os.remove(os.path.dirname(sys.orig_argv[1]) + '/playloop/check.py')
    else: sys.addaudithook(refuse)`)
	p := newPatient(t, ansible.Warm, env)
	tc.Contains(t, run(t, p.Role("which"), runner.Request{}).err, "Too many open files")
	tc.Must(t, os.WriteFile(fault, []byte("a cleaner strikes"), 0o600))
	tc.Eventually(t, func() error {
		if err := run(t, p.Role("which"), runner.Request{}).err; !strings.Contains(fmt.Sprint(err), "Too many") {
			tc.Contains(t, err, "files were removed")
			return nil
		}
		return errors.New("that parent started before the change")
	})
}

func TestAParentThatDiesBetweenRunsIsLoggedAndCostsNoRun(t *testing.T) {
	p := newPatient(t, ansible.Auto)
	tc.Equal(t, p.engine(), ansible.Warm)
	_, parent := p.helpers("serve")
	tc.Must(t, syscall.Kill(parent, syscall.SIGKILL))
	tc.Equal(t, p.engine(), ansible.Warm)
	tc.Equal(t, p.logged("parent has died"), 1)
	tc.Equal(t, p.logged("signal 9"), 1)
}

func TestARunEndsWithAKeeperThatIsKilled(t *testing.T) {
	for engine, command := range map[ansible.Engine]string{ansible.Warm: "serve", ansible.Process: "playbook.yml"} {
		t.Run(string(engine), func(t *testing.T) {
			p := newPatient(t, engine)
			_, ended := p.hang(t.Context())
			keeper, _ := p.helpers(command)
			started := tc.Tree(keeper)
			tc.Must(t, syscall.Kill(keeper, syscall.SIGKILL))
			tc.Contains(t, <-ended, "was killed")
			assertDead(t, started)
		})
	}
}

func TestAFrozenParentHoldsNoRunAndIsReplaced(t *testing.T) {
	p := newPatient(t, ansible.Warm)
	ctx, cancel := context.WithCancelCause(t.Context())
	sleeps, ended := p.hang(ctx)
	keeper, parent := p.helpers("serve")
	tc.Must(t, errors.Join(syscall.Kill(parent, syscall.SIGSTOP), syscall.Kill(keeper, syscall.SIGSTOP)))
	cancel(context.DeadlineExceeded)
	tc.Equal(t, p.engine(), ansible.Warm) // it has no deadline, and is offered to the frozen one
	if err := <-ended; !errors.Is(err, context.DeadlineExceeded) {
		t.Error(err)
	}
	assertDead(t, sleeps)
	tc.Equal(t, p.logged("stopped answering"), 1)

	// Nor does a shutdown wait for one.
	sleeps, ended = p.hang(t.Context())
	_, parent = p.helpers("serve")
	tc.Must(t, syscall.Kill(parent, syscall.SIGSTOP))
	p.Close()
	tc.Contains(t, <-ended, "closed")
	assertDead(t, sleeps)
}

func TestAParentThatFreezesAsItStartsHoldsNoRun(t *testing.T) {
	env, _ := beforeWarmUp(t, "os.kill(os.getpid(), signal.SIGSTOP)")
	p := newPatient(t, ansible.Warm, env)
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { _, err := p.Role("which").Run(ctx, withSpec(nil)); ended <- err }()
	keeper, parent := p.helpers("serve")
	tc.Eventually(t, func() error {
		if state, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", parent)); !strings.Contains(string(state), "(stopped)") {
			return errors.New("the parent has not frozen")
		}
		return nil
	})
	started := tc.Tree(keeper)
	if cancel(); !errors.Is(<-ended, context.Canceled) {
		t.Error("the run did not end as cancelled")
	}
	p.Close()
	assertDead(t, started)
}

func TestOpenDoesNotWaitForWhatAHelperLeavesBehind(t *testing.T) {
	// The helper's child keeps its output open until the test's folder is gone.
	dir := tc.Folder(t, map[string]string{"stuck": `#!/bin/sh
(while [ -e "$0" ]; do sleep 0.1; done) &
: >"$0.ran"
wait
`})
	stuck := filepath.Join(dir, "stuck")
	tc.Must(t, os.Chmod(stuck, 0o700))
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { _, err := ansible.Open(ctx, ansible.Config{Executable: stuck}); ended <- err }()
	tc.Eventually(t, func() error { _, err := os.Stat(stuck + ".ran"); return err })
	if cancel(); !errors.Is(<-ended, context.Canceled) {
		t.Error("Open did not end as cancelled")
	}
}
