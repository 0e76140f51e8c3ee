// Package phase names how a run ended, for the schedule and the status alike.
package phase

import (
	"github.com/playloop-io/playloop/internal/failure"
	"github.com/playloop-io/playloop/runner"
)

// Phase converts to a status.Phase.
type Phase string

// The ends of a run.
const (
	Succeeded Phase = "Succeeded"
	Pending   Phase = "Pending"
	Failed    Phase = "Failed"
	Stalled   Phase = "Stalled"
)

// Of returns the phase of a run that returned res and err.
func Of(res runner.Result, err error) Phase {
	switch {
	case failure.IsTerminal(err):
		return Stalled
	case err != nil:
		return Failed
	case res.Pending:
		return Pending
	}
	return Succeeded
}
