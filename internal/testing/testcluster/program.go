package testcluster

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
)

// DropIn is the package of the ansible-operator binary.
const DropIn = "github.com/playloop-io/playloop/examples/ansible-operator"

// Build compiles a command into dir, as a user would.
func Build(pkg, dir string) (string, error) {
	binary := filepath.Join(dir, filepath.Base(pkg))
	if out, err := exec.Command("go", "build", "-o", binary, pkg).CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w\n%s", err, out)
	}
	return binary, nil
}

// Program is a process whose output goes to a file.
type Program struct {
	*exec.Cmd
	// Exited is closed once it has been waited for.
	Exited chan struct{}
	log    string
}

// Launch starts args in dir, with more environment. Its log is a new file in logDir.
func Launch(logDir, dir string, env []string, args ...string) (*Program, error) {
	log, err := os.CreateTemp(logDir, "log")
	if err != nil {
		return nil, err
	}
	defer log.Close()
	p := &Program{Cmd: exec.Command(args[0], args[1:]...), Exited: make(chan struct{}), log: log.Name()}
	p.Dir, p.Env, p.Stdout, p.Stderr = dir, append(os.Environ(), env...), log, log
	if err := p.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = p.Wait() // ProcessState has the outcome
		close(p.Exited)
	}()
	return p, nil
}

// Log returns the output so far.
func (p *Program) Log() string {
	content, _ := os.ReadFile(p.log)
	return string(content)
}

// Stop sends a signal and waits for the exit.
func (p *Program) Stop(signal syscall.Signal) {
	_ = p.Process.Signal(signal) // it may have exited
	<-p.Exited
}

// Run launches a program against the cluster until the test ends, and shows its log if the test fails.
func (c *Cluster) Run(t testing.TB, dir string, env []string, args ...string) *Program {
	t.Helper()
	// The Makefile's GOGC is for the tools. An operator runs without one, as it does for users.
	usual := []string{"KUBECONFIG=" + c.Kubeconfig, "ANSIBLE_GATHERING=explicit", "GOGC="}
	p, err := Launch(t.TempDir(), dir, append(usual, env...), args...)
	Must(t, err)
	t.Cleanup(func() {
		p.Stop(syscall.SIGKILL)
		if t.Failed() {
			log := p.Log()
			t.Logf("the log of %v ends:\n%s", args, log[max(0, len(log)-6000):])
		}
	})
	return p
}

// Binary builds the ansible-operator binary, once for the package's tests.
func (s *Shared) Binary(t testing.TB) string {
	t.Helper()
	dir := filepath.Dir(s.Get(t).Kubeconfig) // it goes with the cluster
	s.buildOnce.Do(func() { s.binary, s.buildErr = Build(DropIn, dir) })
	Must(t, s.buildErr)
	return s.binary
}

// Operator runs that binary on a project, for one namespace and with no ports unless flags name some.
func (s *Shared) Operator(t testing.TB, project, namespace string, env []string, flags ...string) *Program {
	t.Helper()
	args := append([]string{s.Binary(t), "run", "--metrics-bind-address=0", "--health-probe-bind-address=0"}, flags...)
	return s.Get(t).Run(t, project, append([]string{"WATCH_NAMESPACE=" + namespace}, env...), args...)
}
