package verify

import (
	"fmt"
	"strings"

	"github.com/playloop-io/playloop/reconciler/reconcilertest/internal/compare"
	"github.com/playloop-io/playloop/reconciler/reconcilertest/internal/lane"
)

// problem is how a finding is put to its reader.
type problem struct {
	// says follows the name of the object.
	says string
	hint string
}

const (
	everyRun     = "Have every run ask for it, whatever an earlier task has changed or found."
	notFoundOnly = `Take only a 404 for "not there", and let any other failure fail the run.`
	keepValues   = "Read a generated value back from where it is stored, and make one only if there is none."
)

var (
	fails = problem{
		"does not succeed",
		"If it needs something that only a real cluster has, such as a CRD or a Secret, add that to the sample's file.",
	}
	notReady     = problem{"does not become Ready", ""}
	staysPending = problem{
		"stays pending",
		"If it waits for another controller, add what that would make to the sample's file.",
	}
	neverGoes = problem{"never goes", "Give that finalizer a cleanup, which also takes it off."}
	outlives  = problem{
		"outlives its owner",
		`Delete it in a cleanup, or switch pruning on. If it is meant to stay, annotate it playloop.io/keep: "true".`,
	}

	rerunProblems = map[compare.Way]problem{
		compare.Missing:   {"is deleted by a second run", ""},
		compare.Extra:     {"is made by a second run", "One run should make all, under names that the next run finds again."},
		compare.Differs:   {"is changed by a second run", "Have every run ask for the same, whatever it finds."},
		compare.Recreated: {"is deleted and made again by a second run", "Change it in place, and only if it differs."},
		compare.Restarted: {
			"has its Pods restarted by a second run",
			"Put a checksum of its configuration in the Pod template.",
		},
	}
	rerunFlaps = problem{"is changed and changed back by a second run", "Two tasks disagree about it: let one decide."}

	neverRecovers = problem{"never succeeds again", "Each task must cope with what any part of an earlier run has left."}
	stalls        = problem{"is stalled for good", "An error of the API server is not terminal: have it retried."}
	endsMissing   = problem{"is missing in the end", everyRun}
	endsExtra     = problem{"is one too many in the end", "Give it a name that the next run finds again."}
	endsDifferent = problem{"is different in the end", everyRun}
	replacedValue = problem{"has a generated value replaced", keepValues}
	recreated     = problem{"is deleted and made again", notFoundOnly}
	restarted     = problem{
		"has all its Pods replaced",
		"Let a request that fails fail the run, and act only on the error that is meant.",
	}
	notRestarted = problem{
		"is not restarted, and goes on with its old configuration",
		"The next run sees no change. Put a checksum of the configuration in the Pod template instead.",
	}

	neverComesBack     = problem{"does not come back", everyRun}
	comesBackDifferent = problem{"comes back different", everyRun}

	failsFresh  = problem{"does not succeed when it is created with the edited spec", ""}
	editMissing = problem{"is missing after the edit", everyRun}
	editDiffers = problem{"does not follow the edit", "Write it in every run, and not only when it is missing."}
	editLeaves  = problem{
		"is left behind by the edit",
		"Switch pruning on, or delete it when the spec does not ask for it.",
	}
	editLeavesField = problem{
		"keeps a field that the edit has dropped",
		"A merge never removes a field: use server-side apply, or apply: true in a role.",
	}
)

// hintFor narrows the hint of the problem down, by what is known of the value and of the case. The case may be nil.
func (s sighting) hintFor(c *testCase) string {
	isRerun := s.problem == rerunProblems[compare.Differs]
	endsWrong := s.problem == endsDifferent || s.problem == endsExtra || s.problem == replacedValue
	switch {
	case isRerun && s.Second != nil && compare.HasTime(*s.Second):
		return "Leave the time out of children. The object's status can have it."
	case isRerun && s.Generated:
		return keepValues
	case endsWrong && c != nil && c.fault.Mode == lane.Refuse: // most often the doing of code that went on regardless
		return notFoundOnly
	case s.problem == endsDifferent && s.Generated:
		return keepValues
	}
	return s.hint
}

// when says what a case does.
func (c *testCase) when() string {
	switch c.check {
	case Edit:
		return fmt.Sprintf("edit %d is made, compared with an object that is created with that spec", c.step.edits)
	case Repair:
		return "it is deleted, and its owner runs again"
	}
	format := map[lane.Mode]string{
		lane.KillBefore: "%s is killed before its request to %s",
		lane.KillAfter:  "%s is killed after its request to %s",
		lane.Refuse:     "%s gets a 500 for its request to %s",
		lane.LoseAnswer: "%s gets a 500 for its request to %s, which has taken effect",
	}[c.fault.Mode]
	return fmt.Sprintf(format, c.step.run, describeRequest(c.step.chance, c.request))
}

func describeRequest(chance *compare.Chance, r *lane.Request) string {
	object := chance.Name(r.Object).String()
	switch {
	case r.IsExec():
		return "exec in a Pod"
	case r.Verb == "deletecollection":
		return "delete " + r.Resource.Resource
	case r.Name == "":
		return r.Verb + " " + r.Resource.Resource
	case r.Subresource != "":
		return fmt.Sprintf("%s the %s of %s", r.Verb, r.Subresource, object)
	}
	return r.Verb + " " + object
}

func describeFailure(out *lane.Outcome) string {
	if out.TimedOut && out.FailedTask.Name != "" {
		return fmt.Sprintf("%s, in %s", out.Message, describeTask(out.FailedTask))
	}
	return strings.TrimSpace(out.Message)
}
