package ansible

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"
	"regexp"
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

	Version                                              string
	RolesPath, CollectionsPath, ModulePath, CallbackPath []string
	SysPath, Inventory                                   []string
	StdoutCallback, Interpreter, SSHArgs                 string
	// Util is the folder of the user's own operator_sdk.util.
	Util string

	MissingImports     map[string]string
	MissingCollections []string
}

// The script's first line would not do: it may name a shim or a shell.
var versionReport = regexp.MustCompile(`(?s)\[core 2\.(\d+).*python version = [^\n]*\((/[^\n]*)\)\n`)

func (p *Project) probe(ctx context.Context, cfg Config) (found installation, err error) {
	if found.executable, err = exec.LookPath(cmp.Or(cfg.Executable, "ansible-playbook")); err != nil {
		return found, fmt.Errorf(
			"no Ansible is installed: run `pip install ansible-core`, or set ansible.Config.Executable: %w",
			err,
		)
	}
	if found.executable, err = filepath.Abs(found.executable); err != nil {
		return found, err
	}
	p.env = p.env.With("ANSIBLE_LOCAL_TEMP", p.scratch.path).
		With("ANSIBLE_NOCOLOR", "1").With("ANSIBLE_FORCE_COLOR", "0")
	version, err := p.output(ctx, found.executable, "--version")
	if err != nil {
		return found, err
	}
	m := versionReport.FindSubmatch(version)
	if m != nil {
		found.minor, _ = strconv.Atoi(string(m[1]))
		found.python = string(m[2])
	}
	if found.minor < oldestMinor {
		first, _, _ := bytes.Cut(version, []byte("\n"))
		return found, fmt.Errorf(
			"%s reports %q: install ansible-core 2.%d or a later 2.x",
			found.executable,
			first,
			oldestMinor,
		)
	}
	p.ansible = found
	if err := p.helper(
		ctx,
		"probe",
		map[string]any{"imports": cfg.Imports, "collections": cfg.Collections},
		&found,
	); err != nil {
		return found, err
	}
	if p.env.Get("ANSIBLE_INVENTORY") == "" { // Ansible would take an empty one for the whole working directory
		found.Inventory = nil
	}
	return found, found.missing()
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
