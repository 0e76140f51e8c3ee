// Package changes puts into words what a run has created, changed and deleted. It names fields, and never values.
package changes

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/playloop-io/playloop/internal/text"
	"github.com/playloop-io/playloop/reconciler/internal/inventory"
	"github.com/playloop-io/playloop/runner"
)

const (
	// An Event names so many objects, and so many fields of each. It counts the rest.
	mostObjects, mostFields = 10, 5
	longestField            = 100
	// roomForObjects leaves the rest of a message to the cause, the counts and the run's id.
	roomForObjects = 600
	longestCause   = 250
)

// Change is what a run has done to one object.
type Change struct {
	Effect                inventory.Effect
	Kind, Namespace, Name string
	Fields                []string
}

// In returns the changes of a run, those that destroy most first.
// kindOf is for an object whose kind no answer has told.
func In(run *inventory.Inventory, kindOf func(inventory.Address) string) (all []Change) {
	for _, e := range run.Entries {
		if e.Effect == inventory.NoEffect || e.IsEvent() {
			continue
		}
		kind := e.Kind
		if kind == "" {
			kind = kindOf(e.Address)
		}
		all = append(all, Change{Effect: e.Effect, Kind: kind, Namespace: e.Namespace, Name: e.Name, Fields: e.Fields})
	}
	slices.SortFunc(all, func(a, b Change) int {
		return cmp.Or(
			cmp.Compare(b.Effect, a.Effect),
			cmp.Compare(a.Kind, b.Kind),
			cmp.Compare(a.Namespace, b.Namespace),
			cmp.Compare(a.Name, b.Name),
		)
	})
	return all
}

// Masked returns the changes with their names and fields masked, which must come before any is cut short.
func Masked(all []Change, mask func(string) string) (masked []Change) {
	for _, change := range all {
		change.Name, change.Fields = mask(change.Name), slices.Clone(change.Fields)
		for i, field := range change.Fields {
			change.Fields[i] = mask(field)
		}
		masked = append(masked, change)
	}
	return masked
}

var verbs = map[inventory.Effect]string{
	inventory.Created:  "created",
	inventory.Edited:   "changed",
	inventory.Replaced: "replaced",
	inventory.Removed:  "deleted",
}

// String is for the log, and leaves nothing out.
func (c Change) String() string {
	return verbs[c.Effect] + " " + inventory.Name(c.Kind, c.Namespace, c.Name) + inBrackets(c.Fields)
}

// brief is for an Event in the given namespace.
func (c Change) brief(namespace string) string {
	if c.Namespace == namespace {
		c.Namespace = ""
	}
	var fields []string
	for _, field := range c.Fields[:min(len(c.Fields), mostFields)] {
		fields = append(fields, text.CutMiddle(field, longestField))
	}
	if rest := len(c.Fields) - len(fields); rest > 0 {
		fields = append(fields, fmt.Sprintf("%d more", rest))
	}
	c.Fields = fields
	return c.String()
}

func inBrackets(fields []string) string {
	if len(fields) == 0 {
		return ""
	}
	return " (" + strings.Join(fields, ", ") + ")"
}

// Run is what an Event says of a run besides its changes.
type Run struct {
	ID string
	// Namespace and Generation are those of the object that ran.
	Namespace  string
	Generation int64
	Cause      runner.Cause
	// Rival has the field managers whose edit has brought a repair.
	Rival string
	// NewRevision is the revision, if another one ran last.
	NewRevision string
}

// Message returns the text of the one Event of a run. It is within the limit of a message.
func Message(run Run, all []Change) string {
	var parts []string
	room := roomForObjects
	for _, change := range all[:min(len(all), mostObjects)] {
		part := change.brief(run.Namespace)
		if len(part) > room && len(parts) > 0 {
			break
		}
		parts = append(parts, text.Cut(part, room))
		room -= len(part) + len(", ")
	}
	if rest := all[len(parts):]; len(rest) > 0 {
		parts = append(parts, fmt.Sprintf("and %d more, which the log names (%s)", len(rest), countByEffect(rest)))
	}
	return fmt.Sprintf("%s: %s. Run %s", text.Cut(run.why(all), longestCause), strings.Join(parts, ", "), run.ID)
}

func countByEffect(all []Change) string {
	counts := map[inventory.Effect]int{}
	for _, change := range all {
		counts[change.Effect]++
	}
	var parts []string
	for effect := inventory.Removed; effect > inventory.NoEffect; effect-- {
		if counts[effect] > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", counts[effect], verbs[effect]))
		}
	}
	return strings.Join(parts, ", ")
}

func (r Run) why(all []Change) string {
	if r.NewRevision != "" {
		return r.cause(all) + ", with the new revision " + r.NewRevision
	}
	return r.cause(all)
}

func (r Run) cause(all []Change) string {
	subject := strings.Replace(r.Cause.Object, " "+r.Namespace+"/", " ", 1)
	isMadeAgain := func(c Change) bool {
		return c.Effect == inventory.Created && inventory.Name(c.Kind, c.Namespace, c.Name) == r.Cause.Object
	}
	switch reason := r.Cause.Reason; {
	case reason == runner.Drift && slices.ContainsFunc(all, isMadeAgain):
		return "Repaired after the deletion of " + subject
	case reason == runner.Drift && r.Rival != "":
		return "Repaired after an edit by " + r.Rival
	case subject != "":
		return "After a change to " + subject
	case reason == runner.Spec && r.Generation > 0:
		return fmt.Sprintf("For generation %d of the spec", r.Generation)
	}
	return cmp.Or(causes[r.Cause.Reason], "After "+string(r.Cause.Reason))
}

var causes = map[runner.Reason]string{
	runner.Deletion:     "In the cleanup",
	runner.Spec:         "For the object as it is now",
	runner.Requested:    "In a requested run",
	runner.External:     "After an external event",
	runner.Retry:        "In a retry",
	runner.Startup:      "At the operator's startup",
	runner.Confirmation: "In the confirmation of pruning",
	runner.Resync:       "In a resync",
}
