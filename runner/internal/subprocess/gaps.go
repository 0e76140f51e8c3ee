package subprocess

import (
	"fmt"
	"slices"

	"github.com/playloop-io/playloop/events"
	"github.com/playloop-io/playloop/internal/text"
)

// Gaps collects what has cut a run short, for runner.Result.Incomplete. The zero value is empty.
//
// Pruning compares the words with those of earlier runs. So they have no message, which
// may differ each time, and a line only where the task cannot be told apart without one.
type Gaps struct {
	// All has each gap once.
	All []string
	// lines has the line of the first task that was given a description.
	lines map[string]int
}

// Add notes a gap.
func (g *Gaps) Add(why string) {
	if !slices.Contains(g.All, why) {
		g.All = append(g.All, why)
	}
}

// AddTask notes what happened at a task, such as "failed".
func (g *Gaps) AddTask(task events.Task, what string) {
	g.Add(g.describe(task) + " " + what)
}

// AddFailure notes a task that has failed, whatever became of the run. It ignores any other event.
func (g *Gaps) AddFailure(event events.Event) {
	finished, ok := event.(events.TaskFinished)
	failures := []events.Outcome{events.Failed, events.Ignored, events.Rescued, events.Unreachable}
	if ok && slices.Contains(failures, finished.Outcome) {
		g.AddTask(finished.Task, "failed")
	}
}

func (g *Gaps) describe(task events.Task) string {
	name := fmt.Sprintf("the task %q", text.Cut(task.Name, 100))
	if task.File == "" {
		return name
	}
	withoutLine := fmt.Sprintf("%s (%s)", name, task.File)
	if g.lines == nil {
		g.lines = map[string]int{}
	}
	if _, seen := g.lines[withoutLine]; !seen {
		g.lines[withoutLine] = task.Line
	}
	isUnnamed := task.Name == task.Module
	if isUnnamed || g.lines[withoutLine] != task.Line {
		return fmt.Sprintf("%s (%s:%d)", name, task.File, task.Line)
	}
	return withoutLine
}
