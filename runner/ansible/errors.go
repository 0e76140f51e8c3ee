package ansible

import (
	"cmp"
	"fmt"

	"github.com/playloop-io/playloop/events"
	"github.com/playloop-io/playloop/internal/redact"
	"github.com/playloop-io/playloop/internal/text"
)

// ErrNoHosts means that no play had a host to run on.
var ErrNoHosts = redact.Errorf("no hosts matched: check the play's hosts pattern against the inventory")

// TaskError is a task that failed, or that was running when the run ended.
type TaskError struct {
	Task events.Task
	// Host is empty if the task had not finished.
	Host string
	// Item is the label of the loop item that failed.
	Item        string
	Unreachable bool
	// Err is the cause: the module's message, an [*ImportError], or the context's error.
	Err error
}

func (e *TaskError) Error() string { return e.Masked(redact.None) }

// Masked is Error, with mask applied to the parts that came from the run.
func (e *TaskError) Masked(mask func(string) string) string {
	where := fmt.Sprintf("task %q", text.Cut(mask(e.Task.Name), 100))
	if e.Item != "" {
		where += ", item " + text.Cut(mask(e.Item), 80)
	}
	if e.Unreachable {
		where += ", unreachable host " + maskHost(mask, e.Host)
	} else if e.Host != "" {
		where += ", host " + maskHost(mask, e.Host)
	}
	if e.Task.File != "" {
		where += fmt.Sprintf(", %s:%d", e.Task.File, e.Task.Line)
	}
	return fmt.Sprintf("%s (%s)", brief(redact.Text(redact.Func(mask), e.Err)), where)
}

// maskHost leaves the one name that is ours, which many a Secret holds too.
func maskHost(mask func(string) string, host string) string {
	if host == "localhost" {
		return host
	}
	return mask(host)
}

func (e *TaskError) Unwrap() error { return e.Err }

// SourceError is a fault in the text of a role or a playbook, such as bad YAML or an unknown module.
type SourceError struct {
	File    string
	Line    int
	Message string
}

func (e *SourceError) Error() string { return e.Masked(redact.None) }

// Masked is Error, with mask applied to the parts that came from the run.
func (e *SourceError) Masked(mask func(string) string) string {
	return fmt.Sprintf("%s (%s:%d)", brief(mask(e.Message)), e.File, e.Line)
}

// ImportError is a Python package that an interpreter lacks.
type ImportError struct {
	Package string
	// Version is the least that would do, if the module said so.
	Version           string
	Interpreter, Host string
}

func (e *ImportError) Error() string { return e.Masked(redact.None) }

// Masked is Error, with mask applied to the parts that came from the run.
func (e *ImportError) Masked(mask func(string) string) string {
	wanted, aside := mask(e.Package), ""
	if e.Version != "" {
		wanted += " >= " + mask(e.Version)
		aside = fmt.Sprintf("; %s is the version of the package, not of the cluster", mask(e.Version))
	} else if e.Package == "kubernetes" {
		aside = "; this is about the package, not the cluster or its version"
	}
	return fmt.Sprintf(
		"the Python package %s is missing from the interpreter %s on host %s: install it there with `%[2]s -m pip install`, or choose another with ansible_python_interpreter%[4]s",
		wanted,
		mask(e.Interpreter),
		maskHost(mask, e.Host),
		aside,
	)
}

// RefusedError is a part of the object that cannot be passed to Ansible as data. It is terminal.
type RefusedError struct {
	// Path leads to the place, as in "spec.env[2]". Key is the key in it that is at fault, if one is.
	Path, Key string
	Reason    string
}

func (e *RefusedError) Error() string { return e.Masked(redact.None) }

// Masked is Error, with mask applied to the parts that came from the run.
func (e *RefusedError) Masked(mask func(string) string) string {
	if e.Key == "" {
		return fmt.Sprintf("%s %s", short(mask(e.Path)), e.Reason)
	}
	place := cmp.Or(mask(e.Path), "the object")
	return fmt.Sprintf("the key %q in %s %s", short(mask(e.Key)), short(place), e.Reason)
}
