package runner

import (
	"fmt"
	"math/bits"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/playloop-io/playloop/events"
)

// Result is what a run has to say. The zero value with a nil error is success.
type Result struct {
	// Status is a JSON merge patch on the object's status: nil removes a key.
	// It is applied after an error too.
	Status map[string]any
	// Conditions are the runner's own, merged by type. The types that the
	// status policy writes are the policy's.
	Conditions []metav1.Condition
	// RemoveConditions names types of the runner's own that no longer apply. One that Conditions has too stays.
	RemoveConditions []string
	// Outputs are for the caller or the next step. They are never stored or
	// logged. A role sets them with set_stats.
	Outputs map[string]any
	// Summary counts the tasks of an Ansible run.
	Summary events.Summary
	// Pending means neither done nor failed. It keeps a finalizer in place.
	Pending bool
	// Message is shown on the object. With Pending, it says what the run waits for.
	Message string
	// Warnings follow the message on the object, whatever the outcome.
	Warnings []string
	// Reason is that of Ready, and of Reconciling or Stalled beside it: one word such as
	// "WaitingForDatabase". The default names the outcome. An unhealthy child has its own.
	Reason string
	// RequeueAfter asks for another run after this time. Zero with Pending
	// means the next step of the back-off, and does not count as a failure.
	RequeueAfter time.Duration
	// MaxWait caps that step of the back-off. Zero is no cap.
	MaxWait time.Duration
	// Incomplete says what has kept a successful run from doing all its work, such as "the registry did not answer".
	// Pruning spares what such a run left out. Use the same words each time that the same thing happens.
	Incomplete []string
	// ReachedEnd says that a run with RequeueAfter did not return early.
	ReachedEnd bool
	// NotPreviewed has what a real run would have done, and this preview has left out.
	NotPreviewed []Omission
}

// Omission is something that a preview could not show.
type Omission struct {
	// Task is zero for what was no task, or no task that is known.
	Task events.Task
	// Why says what was left out, and why.
	Why string
	// Time is when. Later changes are uncertain, since they may depend on it. With the zero time, all are.
	Time time.Time
}

// String names the task, if there is one, and the reason.
func (o Omission) String() string {
	switch {
	case o.Task.File != "":
		return fmt.Sprintf("task %q (%s:%d): %s", o.Task.Name, o.Task.File, o.Task.Line, o.Why)
	case o.Task.Name != "":
		return fmt.Sprintf("task %q: %s", o.Task.Name, o.Why)
	}
	return o.Why
}

// WhyIncomplete returns all that may have cut the run short, and nothing for a whole run.
//
// That is Incomplete, and a RequeueAfter without ReachedEnd, since that is how many runners say "not yet".
func (r Result) WhyIncomplete() []string {
	if r.RequeueAfter <= 0 || r.ReachedEnd {
		return r.Incomplete
	}
	// The words tell a short poll from a long period, and stay the same where the time is computed.
	limit := time.Second << bits.Len64(uint64(r.RequeueAfter/time.Second))
	why := fmt.Sprintf("the run asked for another in under %v, and may have returned early", limit)
	return append(slices.Clip(r.Incomplete), why)
}
