// Package status shows the state of a run on its object.
//
// A [Policy] decides which conditions stand for a state, and a [Writer]
// patches them in. Both work without the reconciler.
package status

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/playloop-io/playloop/internal/failure"
	"github.com/playloop-io/playloop/internal/text"
	"github.com/playloop-io/playloop/runner"
)

// Policy maps the state of a run to an object's status, held as raw JSON data.
type Policy interface {
	// Apply changes status in place. The same report twice must change nothing the second time.
	Apply(status map[string]any, r Report)
	// Succeeded reports whether status says that this generation has succeeded.
	Succeeded(status map[string]any, generation int64) bool
}

// Report is the state of a run.
type Report struct {
	// Generation is that of the object that the run was given.
	Generation int64
	Phase      Phase
	// Cleanup is true once the object is being deleted.
	Cleanup bool
	// Result and Err are what the run returned, once it has.
	Result runner.Result
	Err    error
	// Unhealthy names the children that are not healthy, and says why. It is set only
	// with Succeeded, by [Writer.EndWithHealth].
	Unhealthy string
	// Time is when the report was made.
	Time time.Time
}

// Phase is how far a run has come.
type Phase string

// A policy should leave the status alone for a phase that it does not know.
const (
	Running   Phase = "Running"
	Succeeded Phase = "Succeeded"
	Pending   Phase = "Pending"
	Failed    Phase = "Failed"  // and will be retried
	Stalled   Phase = "Stalled" // failed, and will not be retried
	Paused    Phase = "Paused"
)

// Message is the error's text or else the result's message, cut to 1 KiB.
func (r Report) Message() string {
	if r.Err != nil {
		return failure.Message(r.Err)
	}
	return text.Cut(r.Result.Message, text.MaxMessage)
}

// noted adds the result's warnings to the message of a run's outcome. Each gets up to half of the room.
func (r Report) noted(message string) string {
	if len(r.Result.Warnings) == 0 {
		return message
	}
	note := text.Cut(". Warning: "+strings.Join(r.Result.Warnings, ". "), text.MaxMessage/2)
	return text.CutMiddle(strings.TrimSuffix(message, "."), text.MaxMessage-len(note)) + note
}

func (r Report) failureReason() string {
	if _, denied := errors.AsType[*runner.PermissionError](r.Err); denied {
		return "Forbidden"
	}
	if errors.Is(r.Err, context.DeadlineExceeded) {
		return "TimedOut"
	}
	return "Failed"
}

// None writes no conditions. A runner's own status and conditions are still written.
func None() Policy { return joined{} }

// Join applies several policies in turn. A generation has succeeded when all of them say so.
func Join(policies ...Policy) Policy { return joined(slices.Clone(policies)) }

type joined []Policy

func (j joined) Apply(status map[string]any, r Report) {
	for _, policy := range j {
		policy.Apply(status, r)
	}
}

func (j joined) Succeeded(status map[string]any, generation int64) bool {
	return len(j) > 0 && !slices.ContainsFunc(j, func(p Policy) bool { return !p.Succeeded(status, generation) })
}
