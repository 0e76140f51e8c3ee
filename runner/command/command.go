// Package command runs any executable as a [runner.Runner].
//
// The request is one JSON object on standard input. KUBECONFIG leads to the
// run's cluster, with the object's namespace as the default. Each line of
// output becomes an event. An exit status of zero is success. To say more,
// the command writes lines of JSON to descriptor 3:
//
//	echo '{"type":"result","pending":true,"message":"waiting for DNS"}' >&3
//
// docs/commands.md lists the fields. Whatever the command starts ends with it.
package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"

	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/playloop-io/playloop/events"
	"github.com/playloop-io/playloop/internal/failure"
	"github.com/playloop-io/playloop/internal/redact"
	"github.com/playloop-io/playloop/internal/revision"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/runner/internal/subprocess"
	"github.com/playloop-io/playloop/runner/internal/supervise"
)

// maxStderr leaves room in a condition for the name and the exit status.
const maxStderr = 800

// Command is a [runner.Runner] that starts a process for each run.
type Command struct {
	// Path is the executable: a name on PATH, or a path from the operator's working directory.
	Path string
	// Args are the same for every run. Nothing of the object becomes an argument.
	Args []string
	// Env holds KEY=value entries, on top of the operator's environment.
	Env []string
	// Dir is the working directory. The default is the operator's.
	Dir string

	swept sync.Once
}

// New returns a Command with the given executable and arguments.
func New(path string, args ...string) *Command { return &Command{Path: path, Args: args} }

// ExitError is a command that did not exit with status zero.
type ExitError struct {
	Path string
	// Code is the exit status, and Signal the number of the signal that ended it. One of them is zero.
	Code, Signal int
	// Stderr is the end of its standard error.
	Stderr string
}

func (e *ExitError) Error() string { return e.Masked(redact.None) }

// Masked is Error, with mask applied to the parts that came from the run.
func (e *ExitError) Masked(mask func(string) string) string {
	ending := fmt.Sprintf("%s %v", filepath.Base(e.Path), supervise.Exit{Code: e.Code, Signal: e.Signal})
	if e.Stderr == "" {
		return ending + " and printed no error"
	}
	return fmt.Sprintf("%s (%s)", mask(e.Stderr), ending)
}

// Validate reports an executable or a working directory that is missing.
// As an operator calls it when it starts, it also removes the files that a killed one has left.
func (c *Command) Validate() error {
	subprocess.RemoveAbandoned()
	_, err := c.locate()
	return err
}

// Revision stands for the command as it is now: its executable, its arguments, and the scripts among them.
func (c *Command) Revision() string {
	path, _ := c.locate() // Validate says if there is none
	words := []string{revision.Files(path)}
	for _, arg := range c.Args {
		words = append(words, arg)
		if !filepath.IsAbs(arg) {
			arg = filepath.Join(c.Dir, arg)
		}
		if info, err := os.Stat(arg); err == nil && !info.IsDir() {
			words = append(words, revision.Files(arg))
		}
	}
	return revision.Sum(words...)
}

func (c *Command) locate() (string, error) {
	path, err := exec.LookPath(c.Path)
	if err != nil {
		return "", fmt.Errorf("the command cannot run: install it, correct its path or chmod +x it: %w", err)
	}
	if _, err := os.Stat(cmp.Or(c.Dir, ".")); err != nil {
		return "", fmt.Errorf("the working directory of %s is missing: %w", c.Path, err)
	}
	return filepath.Abs(path)
}

// Run starts the command and waits for it. The end of ctx kills it.
func (c *Command) Run(ctx context.Context, req runner.Request) (runner.Result, error) {
	path, err := c.locate()
	if err != nil {
		return runner.Result{}, err
	}
	stdin, err := subprocess.MarshalRequest(req)
	if err != nil {
		return runner.Result{}, reconcile.TerminalError(err)
	}
	c.swept.Do(subprocess.RemoveAbandoned) // for a program that never calls Validate
	workspace, err := subprocess.NewWorkspace(req, "", append(os.Environ(), c.Env...))
	if err != nil {
		return runner.Result{}, err
	}
	defer workspace.Remove()
	if req.Cluster != nil {
		workspace.AddPythonSite()
	}
	var gaps subprocess.Gaps
	job := subprocess.Job{
		Request:   req,
		Args:      append([]string{path}, c.Args...),
		Workspace: workspace,
		Dir:       c.Dir,
		Stdin:     stdin,
		Inspect: func(event events.Event) events.Event {
			gaps.AddFailure(event)
			return event
		},
	}
	outcome, err := job.Run(ctx, supervise.Run)
	if err != nil {
		return runner.Result{}, err
	}
	res := outcome.Reply.Result()
	res.Incomplete = append(res.Incomplete, gaps.All...)
	return res, failure.Explain(c.verdict(ctx, outcome, workspace))
}

func (c *Command) verdict(ctx context.Context, outcome subprocess.Outcome, workspace *subprocess.Workspace) error {
	var err error
	switch name := redact.Own(filepath.Base(c.Path)); {
	case !outcome.Exit.Success() && ctx.Err() != nil:
		return redact.Errorf("%w, while %s was running", context.Cause(ctx), name)
	case outcome.Reply.Error != "":
		err = errors.New(outcome.Reply.Error)
	case !outcome.Exit.Success():
		err = &ExitError{
			Path:   c.Path,
			Code:   outcome.Exit.Code,
			Signal: outcome.Exit.Signal,
			Stderr: subprocess.Ending(outcome.Stderr, maxStderr),
		}
		if workspace.IsFull() {
			err = subprocess.TempError(err)
		}
	case outcome.Garbled != nil:
		return redact.Errorf("%s wrote something to descriptor 3 that is neither an event nor a result: %w",
			name, outcome.Garbled)
	case outcome.Reply.Terminal && outcome.Reply.Message != "":
		err = errors.New(outcome.Reply.Message)
	case outcome.Reply.Terminal:
		err = redact.Errorf(`%s reported a terminal failure with no "error"`, name)
	}
	if outcome.Reply.Terminal {
		return reconcile.TerminalError(err)
	}
	return err
}
