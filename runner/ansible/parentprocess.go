package ansible

import (
	"cmp"
	"context"
	"encoding/json"
	"net"
	"os"
	"path/filepath"
	"sync"

	"github.com/playloop-io/playloop/runner/internal/subprocess"
	"github.com/playloop-io/playloop/runner/internal/supervise"
)

// parentProcess is the Python that a parent lives in.
// Until [parentProcess.warmUp], it loads no more than Ansible's settings.
type parentProcess struct {
	control *net.UnixConn
	dir     string
	env     subprocess.Env // the project's, when it was started
	repairs int            // of the project's temporary folder, at that time

	kill   context.CancelFunc
	ended  chan struct{}
	ending string // how it has ended, to be read only then
	// stop kills it, waits for its end, and removes its files.
	stop func()
}

// startParentProcess gives it a question for probe.py to answer first, unless that is nil.
func (p *Project) startParentProcess(question *probeQuestion) (*parentProcess, error) {
	repairs, err := p.scratch.restore()
	if err != nil {
		return nil, err
	}
	folder, err := subprocess.NewFolder(p.scratch.path)
	if err != nil {
		return nil, err
	}
	pp := &parentProcess{dir: folder.Path, env: p.env, repairs: repairs, ended: make(chan struct{})}
	stdin, stdinErr := os.Open(os.DevNull)
	output, outputErr := os.Create(pp.logFile())
	control, far, socketErr := supervise.Socket()
	process := supervise.Process{
		Args: p.helperArgs("serve", question),
		Env:  p.env.With("TMPDIR", pp.dir).With("ANSIBLE_LOCAL_TEMP", pp.dir), Dir: p.dir,
		Files: []*os.File{stdin, output, output, far}, Scratch: p.scratch.path,
	}
	if err := cmp.Or(stdinErr, outputErr, socketErr); err != nil {
		process.CloseFiles()
		if control != nil {
			_ = control.Close()
		}
		folder.Remove()
		return nil, err
	}

	ctx, kill := context.WithCancel(p.ctx)
	pp.control, pp.kill = control, kill
	pp.stop = sync.OnceFunc(func() {
		kill()
		<-pp.ended
		folder.Remove()
	})
	go pp.supervise(ctx, process)
	return pp, nil
}

func (pp *parentProcess) supervise(ctx context.Context, process supervise.Process) {
	defer close(pp.ended)
	exit, err := supervise.Run(ctx, process)
	_ = pp.control.Close() // whoever else may hold the other end
	if err != nil {
		pp.ending = err.Error()
	} else {
		pp.ending = "the parent " + exit.String()
	}
}

func (pp *parentProcess) logFile() string { return filepath.Join(pp.dir, "warm.log") }

// warmUp has it load the rest, and begin its self-check.
func (pp *parentProcess) warmUp(project *Project, thorough bool) error {
	hosts := filepath.Join(pp.dir, "hosts.json")
	inventory, _ := json.Marshal(map[string]any{
		"all": map[string]any{"hosts": map[string]any{"localhost": project.localhost(pp.dir)}},
	})
	if err := os.WriteFile(hosts, inventory, 0o600); err != nil {
		return err
	}
	// If it has ended, the wait for its answer finds that out, and says how.
	_ = json.NewEncoder(pp.control).Encode(map[string]any{
		"thorough": thorough,
		"args":     []string{project.ansible.executable, "--inventory=" + hosts},
		"newEnv":   project.env[len(pp.env):], // it only ever grows
	})
	return nil
}
