package ansible

import (
	"bytes"
	"encoding/json"
	"os"
	"slices"
	"time"

	"github.com/playloop-io/playloop/events"
	"github.com/playloop-io/playloop/internal/previews"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/runner/internal/subprocess"
)

// preview is the part of a run that python/playloop/preview talks to. It is nil for a real run.
//
// Ansible gets --check, which is all that protects what the gateway does not see. That package takes the tasks that
// reach only this cluster out of check mode again, and writes a line for each task that it could not preview.
type preview struct{ file string }

func newPreview(req runner.Request, w *subprocess.Workspace) *preview {
	if !req.Preview {
		return nil
	}
	p := &preview{file: w.Write("omissions.jsonl")}
	w.Env = w.Env.With("PLAYLOOP_OMISSIONS", p.file)
	if previews.IsHarmless(req.Cluster) {
		w.Env = w.Env.With("PLAYLOOP_DRY_RUN", "true")
	}
	return p
}

// previewLine is one of the file. The last says only that the play has ended.
type previewLine struct {
	Task        events.Task
	Why         string
	Nanoseconds int64
	Ended       bool
}

func (p *preview) lines() (all []previewLine) {
	if p == nil {
		return nil
	}
	content, _ := os.ReadFile(p.file) // then the last line is missing, which omissions tells
	for text := range bytes.Lines(content) {
		var line previewLine
		if err := json.Unmarshal(text, &line); err != nil {
			break
		}
		all = append(all, line)
	}
	return all
}

// wasLeftOut reports a task that could not be previewed. Its failure says nothing of the real run, which may prune.
func (p *progress) wasLeftOut(task events.Task) bool {
	return slices.ContainsFunc(p.preview.lines(), func(line previewLine) bool {
		omitted := p.shorten(line.Task)
		return !line.Ended && omitted.File == task.File && omitted.Line == task.Line
	})
}

// omissions returns each task that was left out once, with its first reason.
func (p *progress) omissions() (all []runner.Omission) {
	isWhole := p.preview == nil || p.summary.Hosts == nil // a play that did not end has an error
	for _, line := range p.preview.lines() {
		task := p.shorten(line.Task)
		task.Name = p.mask.Mask(task.Name)
		switch {
		case line.Ended:
			isWhole = true
		case !slices.ContainsFunc(all, func(o runner.Omission) bool { return o.Task == task }):
			why := brief(oneLine(p.project.relative(p.mask.Mask(line.Why))))
			all = append(all, runner.Omission{Task: task, Why: why, Time: time.Unix(0, line.Nanoseconds)})
		}
	}
	if !isWhole {
		all = append(all, runner.Omission{Why: "this Ansible has not told which tasks its check mode has left out"})
	}
	return all
}
