package ansible

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"time"

	"github.com/playloop-io/playloop/runner/internal/subprocess"
)

const (
	oldestMinor = 15
	// helperLimit ends a helper that hangs. They take seconds.
	helperLimit = 5 * time.Minute
)

// installation is the Ansible that was found, and its configuration as probe.py reports it.
type installation struct {
	executable, python string
	minor              int

	Version, InterpreterPath                             string
	RolesPath, CollectionsPath, ModulePath, CallbackPath []string
	VarsPath, SysPath, Inventory                         []string
	StdoutCallback, Interpreter                          string
	// Util is the folder of the user's own operator_sdk.util.
	Util string
	// SetsForceHandlers is true if ansible.cfg or the environment has force_handlers, with either value.
	SetsForceHandlers bool

	MissingImports     map[string]string
	MissingCollections []string
}

// probeQuestion has what the roles need.
type probeQuestion struct {
	Imports     []string `json:"imports"`
	Collections []string `json:"collections"`
}

var (
	// pipsScript is ansible-playbook as pip and conda write it: it names its Python in the first line, or has sh
	// start it, as a long path needs. Any other may be a shim or a script that does more.
	pipsScript = regexp.MustCompile(`(?s)^#!(?:/bin/sh\n'''exec' )?(/\S*/python[\d.]*)(?: "\$0" "\$@")?\n` +
		`.*\nfrom ansible\.cli\.playbook import main\n`)
	versionReport = regexp.MustCompile(`(?s)\[core 2\.(\d+).*python version = [^\n]*\((/[^\n]*)\)\n`)
)

func (p *Project) probe(ctx context.Context, cfg Config, engine Engine) (found installation, err error) {
	found.executable, err = exec.LookPath(cmp.Or(cfg.Executable, "ansible-playbook"))
	if err != nil {
		return found, fmt.Errorf(
			"no Ansible is installed: run `pip install ansible-core`, or set ansible.Config.Executable: %w",
			err,
		)
	}
	found.executable, err = filepath.Abs(found.executable)
	if err != nil {
		return found, err
	}
	p.env = p.env.With("ANSIBLE_LOCAL_TEMP", p.scratch.path).
		With("ANSIBLE_NOCOLOR", "1").With("ANSIBLE_FORCE_COLOR", "0")
	question := &probeQuestion{Imports: cfg.Imports, Collections: cfg.Collections}
	// To ask Ansible for its Python takes a sixth of the start-up. If the short way fails, the long one says why.
	script, _ := os.ReadFile(found.executable)
	if m := pipsScript.FindSubmatch(script); m != nil {
		p.ansible.python = string(m[1])
		if engine != Process && runtime.GOOS == "linux" {
			err = p.probeInParent(ctx, question, &found)
		} else {
			err = p.helper(ctx, "probe", question, &found)
		}
		if err == nil {
			found.python = found.InterpreterPath // the script may name it by another path
			_, _ = fmt.Sscanf(found.Version, "2.%d", &found.minor)
		}
	}
	if found.minor < oldestMinor {
		p.headStart.drop()
		found.minor, found.python, err = p.askVersion(ctx, found.executable)
		if err != nil {
			return found, err
		}
		p.ansible.python = found.python
		if err := p.helper(ctx, "probe", question, &found); err != nil {
			return found, err
		}
	}
	if p.env.Get("ANSIBLE_INVENTORY") == "" { // Ansible would take an empty one for the whole working directory
		found.Inventory = nil
	}
	return found, found.missing()
}

func (p *Project) askVersion(ctx context.Context, executable string) (minor int, python string, _ error) {
	version, err := p.output(ctx, executable, "--version")
	if err != nil {
		return 0, "", err
	}
	if m := versionReport.FindSubmatch(version); m != nil {
		minor, _ = strconv.Atoi(string(m[1]))
		python = string(m[2])
	}
	if minor < oldestMinor {
		first, _, _ := bytes.Cut(version, []byte("\n"))
		return 0, "", fmt.Errorf("%s reports %q: install ansible-core 2.%d or a later 2.x", executable, first, oldestMinor)
	}
	return minor, python, nil
}

// sshArgs are those that Ansible is configured with. Few projects need them, so a start does not wait for them.
func (p *Project) sshArgs(ctx context.Context) (string, error) {
	if known := p.knownSSHArgs.Load(); known != nil {
		return *known, nil
	}
	var args string
	if err := p.helper(ctx, "ssh", nil, &args); err != nil {
		return "", err
	}
	p.knownSSHArgs.Store(&args)
	return args, nil
}

func (i installation) missing() error {
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(i.MissingImports)) {
		errs = append(
			errs,
			fmt.Errorf("%w (%s)", &ImportError{Package: name, Interpreter: i.python, Host: "localhost"}, i.MissingImports[name]),
		)
	}
	for _, name := range i.MissingCollections {
		errs = append(
			errs,
			fmt.Errorf("the collection %s is not installed: run `ansible-galaxy collection install %[1]s`", name),
		)
	}
	return errors.Join(errs...)
}

// helper runs one of our Python commands, whose last line of output is JSON.
func (p *Project) helper(ctx context.Context, command string, input, result any) error {
	out, err := p.output(ctx, p.helperArgs(command, input)...)
	if err != nil {
		return err
	}
	out = bytes.TrimSpace(out)
	return json.Unmarshal(out[bytes.LastIndexByte(out, '\n')+1:], result)
}

func (p *Project) helperArgs(command string, input any) []string {
	encoded, _ := json.Marshal(input) // strings and lists of them
	return []string{p.ansible.python, p.python("main.py"), command, string(encoded)}
}

func (p *Project) output(ctx context.Context, args ...string) ([]byte, error) {
	limited, cancel := context.WithTimeout(ctx, helperLimit)
	defer cancel()
	cmd := exec.CommandContext(limited, args[0], args[1:]...)
	cmd.Dir, cmd.Env = p.dir, p.env
	cmd.WaitDelay = 3 * time.Second // what it has started may hold its output open
	out, err := cmd.Output()
	if errors.Is(err, exec.ErrWaitDelay) {
		err = nil
	}
	if err != nil && limited.Err() != nil && ctx.Err() == nil {
		return nil, fmt.Errorf("the Ansible at %s did not answer within %v", args[0], helperLimit)
	}
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && ctx.Err() == nil {
		return nil, &crashError{args[0], subprocess.Ending(string(bytes.TrimSpace(exit.Stderr)), 800)}
	}
	return out, cmp.Or(ctx.Err(), err)
}

type crashError struct{ executable, lastWords string }

func (e *crashError) Error() string {
	return fmt.Sprintf("the Ansible at %s does not work: %s", e.executable, e.lastWords)
}
