package ansible

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/playloop-io/playloop/events"
	"github.com/playloop-io/playloop/internal/redact"
	"github.com/playloop-io/playloop/runner/internal/subprocess"
)

// progress follows the events of a run, to say in the end what went wrong.
type progress struct {
	project    *Project
	workspace  *subprocess.Workspace
	transcript bool
	mask       redact.Masker
	preview    *preview

	play              string
	plays, emptyPlays int
	running           *events.Task
	summary           events.Summary
	// failed has each host's first failure that was not rescued, ignored or cleared, in their order.
	failed []events.TaskFinished
	// recovered is the last failure that was rescued or cleared.
	recovered *events.TaskFinished
	gaps      subprocess.Gaps
	// lostKeys are the variables of undeclared keys that have lost to another variable.
	lostKeys []string
}

func (p *progress) inspect(event events.Event) events.Event {
	switch event := event.(type) {
	case events.PlayStarted:
		p.play, p.running = event.Name, nil
		p.plays++
	case events.TaskStarted:
		event.Task = p.shorten(event.Task)
		p.running = &event.Task
		return event
	case events.TaskFinished:
		event.Task, event.Message = p.shorten(event.Task), p.project.relative(event.Message)
		p.note(event)
		if !p.wasLeftOut(event.Task) {
			p.gaps.AddFailure(event)
		}
		return event
	case events.Output:
		if event.Stream == "stdout" && !p.transcript { // only what -v says of Ansible itself
			return nil
		}
	case events.Summary:
		p.summary, p.running = event, nil
	case events.Unknown:
		isGap := p.noteGap(event)
		if isGap {
			return nil
		}
		if event.Type == "keysLost" {
			p.noteLostKeys(event.Raw)
			return nil
		}
		if event.Type == "errorsCleared" {
			p.clear(event.Raw)
			return nil
		}
		if event.Type == "noHosts" {
			p.emptyPlays++
			p.gaps.Add(fmt.Sprintf("the play %q had no hosts", p.play))
			return events.Output{Stream: "stderr", Text: fmt.Sprintf("no hosts matched in the play %q", p.play)}
		}
	}
	return event
}

func (p *progress) note(task events.TaskFinished) {
	switch task.Outcome {
	case events.Rescued:
		p.recovered = &task
	case events.Failed, events.Unreachable:
		if !slices.ContainsFunc(p.failed, func(first events.TaskFinished) bool { return first.Host == task.Host }) {
			p.failed = append(p.failed, task)
		}
	}
}

func (p *progress) noteLostKeys(event []byte) {
	var lost struct{ Names []string }
	_ = json.Unmarshal(event, &lost) // it is only for a warning
	p.lostKeys = append(p.lostKeys, lost.Names...)
}

// clear follows "meta: clear_host_errors".
func (p *progress) clear(event []byte) {
	var cleared struct{ Hosts []string }
	_ = json.Unmarshal(event, &cleared) // at worst, a later failure is put down to an earlier task
	p.failed = slices.DeleteFunc(p.failed, func(task events.TaskFinished) bool {
		if !slices.Contains(cleared.Hosts, p.mask.Mask(task.Host)) { // the event was masked whole
			return false
		}
		p.recovered = &task
		return true
	})
}

func (p *progress) shorten(task events.Task) events.Task {
	if strings.HasPrefix(task.File, p.workspace.Dir) { // the playbook around a role is nobody's to edit
		task.File, task.Line = "", 0
	}
	task.File = p.project.relative(task.File)
	return task
}

var errKilled = redact.Errorf("the process that ran the task was killed: see whether the pod ran out of memory")

// verdict is Ansible's own. It has more ways to recover from a failed task than its events tell, so they only
// explain a failure. The exit status alone would not do: a listing and "no hosts matched" exit with 0 too.
func (p *progress) verdict(ctx context.Context, outcome subprocess.Outcome) error {
	switch {
	case !outcome.Exit.Success() || p.summary.Hosts == nil:
		if ctx.Err() != nil {
			return p.during(context.Cause(ctx))
		}
		return p.explainDisk(p.failure(outcome))
	case p.plays == p.emptyPlays:
		return ErrNoHosts
	case outcome.Reply.Error != "":
		return errors.New(outcome.Reply.Error)
	case outcome.Garbled != nil:
		return redact.Errorf("an event from Ansible could not be read: %w", outcome.Garbled)
	}
	return nil
}

func (p *progress) failure(outcome subprocess.Outcome) error {
	switch {
	case len(p.failed) > 0:
		return taskError(p.failed[0])
	case outcome.Exit.Signal != 0, strings.Contains(outcome.UnmaskedStderr, "A worker was found in a dead state"):
		return p.during(errKilled)
	case p.summary.Hosts != nil && p.recovered != nil: // Ansible has counted it all the same
		return taskError(*p.recovered)
	}
	return p.abortion(outcome)
}

func (p *progress) during(cause error) error {
	if p.running == nil {
		return redact.Errorf("%w (outside any task)", cause)
	}
	return &TaskError{Task: *p.running, Err: cause}
}

var (
	errorMark = regexp.MustCompile(`(?m)^(?:ERROR! |\[ERROR\]: )`)
	// Before and since ansible-core 2.19. An excerpt of the file follows both.
	errorPlace = regexp.MustCompile(`The error appears to be in '([^']+)': line (\d+)|Origin: ([^\n]+?):(\d+)`)
	// Ansible tries JSON first, and reports that failure too.
	jsonAttempt = regexp.MustCompile(`(?s)We were unable to read either as JSON nor YAML.*?\n\n`)
)

// abortion explains a playbook that Ansible gave up on, from what it printed.
func (p *progress) abortion(outcome subprocess.Outcome) error {
	shown := func(printed string) string { return p.project.relative(p.mask.Mask(printed)) }
	stderr := outcome.UnmaskedStderr
	marks := errorMark.FindAllStringIndex(stderr, -1)
	if marks == nil {
		ending := redact.Errorf("ansible-playbook %v before the play ended", outcome.Exit)
		if outcome.Exit.Success() {
			ending = redact.Errorf("ansible-playbook played nothing: see whether its flags ask only for a listing")
		}
		if stderr != "" {
			ending = redact.Errorf("%s: %w", subprocess.Ending(shown(stderr), 500), ending)
		}
		return p.during(ending)
	}
	message := jsonAttempt.ReplaceAllString(stderr[marks[len(marks)-1][1]:], "")
	places := errorPlace.FindAllStringSubmatch(message, -1)
	if places == nil {
		return p.during(errors.New(brief(oneLine(shown(message)))))
	}
	place := places[len(places)-1] // the innermost cause
	file := cmp.Or(place[1], place[3])
	if _, err := os.Stat(file); err != nil { // then it is only text that looks like a place
		file = p.mask.Mask(file)
	}
	line, _ := strconv.Atoi(cmp.Or(place[2], place[4]))
	message = message[:strings.Index(message, places[0][0])]
	return &SourceError{File: p.project.relative(file), Line: line, Message: oneLine(shown(message))}
}

// explainDisk names the temporary folder if that is full, or was until Ansible removed the file that did not fit.
func (p *progress) explainDisk(err error) error {
	// What a task says of a full disk may also be about its destination, or another host.
	isAboutOurs := len(p.failed) == 0 ||
		strings.Contains(err.Error(), "temp file") || strings.Contains(err.Error(), p.workspace.Dir)
	if isDiskFull(err) && isAboutOurs || p.workspace.IsFull() {
		return subprocess.TempError(err)
	}
	return err
}

var diskFull = regexp.MustCompile(`(?i)no space left on device|disk quota exceeded|no usable temporary directory`)

func isDiskFull(err error) bool { return diskFull.MatchString(err.Error()) }

func oneLine(message string) string { return strings.Join(strings.Fields(message), " ") }

// The callback adds the interpreter to the two forms that lack it.
var missingPackage = regexp.MustCompile(`(?s)` +
	`Python library \((?P<package>[^)>= ]+)(?: ?>= ?(?P<version>[\d.]*\d))?[^)]*\) on .*? Python (?P<python>\S+?)\.(?:\s|$)|` +
	`(?:(?P<package>[\w-]+) >= ?(?P<version>[\d.]*\d) is required|No module named '(?P<package>[\w.]+)').*\[interpreter (?P<python>.*)\]$`)

func taskError(task events.TaskFinished) error {
	err := &TaskError{
		Task:        task.Task,
		Host:        task.Host,
		Item:        task.Item,
		Unreachable: task.Outcome == events.Unreachable,
		Err:         errors.New(task.Message),
	}
	if m := missingPackage.FindStringSubmatch(task.Message); m != nil {
		found := map[string]string{}
		for i, name := range missingPackage.SubexpNames() {
			found[name] += m[i]
		}
		err.Err = &ImportError{
			Package:     found["package"],
			Version:     found["version"],
			Interpreter: found["python"],
			Host:        task.Host,
		}
	}
	return err
}
