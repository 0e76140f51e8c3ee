// Package once decides whether an object that runs only once has had its run, and what its verdict is.
//
// There is no client here. The caller stores each [Record] in an annotation, which a backup keeps and a status is not.
package once

import (
	"encoding/json"
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/playloop-io/playloop/internal/revision"
	"github.com/playloop-io/playloop/internal/text"
	"github.com/playloop-io/playloop/reconciler/internal/conditions"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/status"
)

// Annotation has an object's [Record] as JSON.
const Annotation = "playloop.io/once"

// State is how far an object has come. The zero value is for one that has never run.
type State string

// Only in the first state may an object run without being asked.
const (
	Started   State = "started" // a run is in progress, or will be tried again
	Waiting   State = "waiting" // a run has succeeded, and the verdict is the children's
	Succeeded State = "succeeded"
	Failed    State = "failed"
)

// Record is what an object has been through. Whoever may edit the
// object can forge it, so it decides nothing but that object's own runs and verdict.
type Record struct {
	Namespace  string    `json:"namespace,omitempty"`
	Name       string    `json:"name"`
	UID        types.UID `json:"uid"`
	Generation int64     `json:"generation"`
	// Request stands for the value of playloop.io/run that the last run was given.
	Request  string `json:"request,omitempty"`
	Revision string `json:"revision,omitempty"`
	State    State  `json:"state"`
	Reason   string `json:"reason,omitempty"`
	Message  string `json:"message,omitempty"`
}

// Object is what is needed of an object as it is now.
type Object struct {
	Key        types.NamespacedName
	UID        types.UID
	Generation int64
	// Request is the value of the annotation that asks for a run, and Record that of [Annotation].
	Request, Record string
	Status          conditions.Status
	// Settled means that the status policy finds a success in the status.
	Settled bool
	Paused  bool
}

func (o Object) newRecord(state State) Record {
	r := Record{Namespace: o.Key.Namespace, Name: o.Key.Name, UID: o.UID, Generation: o.Generation, State: state}
	if o.Request != "" {
		r.Request = revision.Sum(o.Request)
	}
	return r
}

// Start returns the record to store before a run.
func Start(o Object, revision string) Record {
	r := o.newRecord(Started)
	r.Revision = revision
	return r
}

// Recall returns the record that holds for an object.
// Where in doubt it says that the object has run: not to run can be made good.
func Recall(o Object) Record {
	if o.Record == "" {
		return fromStatus(o)
	}
	var r Record
	err := json.Unmarshal([]byte(o.Record), &r)
	switch {
	case err != nil || r.Name == "" || r.State != Started && !r.HasRun():
		return o.newRecord(Failed).doubt("its annotation " + Annotation + " cannot be read")
	case r.Name != o.Key.Name: // a copy
		return Record{}
	case r.Namespace != o.Key.Namespace: // a copy, or a restore into another namespace
		r = r.doubt(fmt.Sprintf("it comes from the namespace %.63q, where it has had its run", r.Namespace))
	case r.UID != o.UID && r.State == Started:
		r = r.doubt("it comes from a backup that was taken before its run had ended")
	}
	if r.UID != o.UID { // a restore starts the generations anew
		r.Namespace, r.UID, r.Generation = o.Key.Namespace, o.UID, o.Generation
	}
	return r
}

func (r Record) doubt(why string) Record {
	message := "It is not run, since " + why + ". To run it here, set the annotation playloop.io/run to a new value"
	return r.Fail("MayHaveRun", message)
}

// fromStatus takes over an object that has run before its kind was told to run once.
func fromStatus(o Object) Record {
	ready := o.Status.Find("Ready")
	r := o.newRecord(Succeeded)
	r.Reason, r.Message = ready.Reason, ready.Message
	switch {
	case o.Status.IsTrue("Stalled"):
		r.State = Failed
	case ready.Status == metav1.ConditionTrue:
	case ready.Reason == "ChildNotReady":
		r.State, r.Reason, r.Message = Waiting, "", ""
	case o.Settled, o.Status.IsTrue("Successful"), o.Status.Find("Running").Reason == "Successful":
		r.Reason, r.Message = "", ""
	default:
		return Record{}
	}
	return r
}

// HasRun reports a run that has succeeded, or has failed for good.
func (r Record) HasRun() bool { return r.State == Waiting || r.State == Succeeded || r.State == Failed }

// IsAskedAgain reports an object that has run, and has a new value of playloop.io/run.
func (r Record) IsAskedAgain(o Object) bool {
	return r.HasRun() && o.Request != "" && revision.Sum(o.Request) != r.Request
}

// IsFinished reports an object that must not run.
func (r Record) IsFinished(o Object) bool { return r.HasRun() && !r.IsAskedAgain(o) }

// End returns the record after a run that has succeeded or, with an error, has failed for good.
func (r Record) End(res runner.Result, err error) Record {
	report := status.Report{Phase: status.Succeeded, Result: res, Err: err}
	r.State = Succeeded
	if err != nil {
		report.Phase, r.State = status.Stalled, Failed
	}
	shown := conditions.Status{}
	status.Standard().Apply(shown, report)
	r.Reason, r.Message = shown.Find("Ready").Reason, shown.Find("Ready").Message
	return r
}

// Fail returns the record with a failure as its verdict.
func (r Record) Fail(reason, message string) Record {
	r.State, r.Reason, r.Message = Failed, reason, text.Cut(message, text.MaxMessage)
	return r
}

// Outcome returns the verdict, as a runner would.
func (r Record) Outcome() (runner.Result, error) {
	if r.State == Failed {
		return runner.Result{Reason: r.Reason}, reconcile.TerminalError(errors.New(r.Message))
	}
	return runner.Result{Reason: r.Reason, Message: r.Message}, nil
}

// IsShownBy reports whether an object's status says what the policy would say of the verdict.
// It is false while the children are awaited, of which a record knows nothing.
func (r Record) IsShownBy(o Object, policy status.Policy) bool {
	if r.State == Waiting || o.Status.IsTrue("Paused") && !o.Paused {
		return false
	}
	report := status.Report{Phase: status.Succeeded, Generation: o.Generation}
	report.Result, report.Err = r.Outcome()
	if report.Err != nil {
		report.Phase = status.Stalled
	}
	want := conditions.Status{}
	policy.Apply(want, report)
	return o.Status.Shows(want) && (len(o.Status) > 0 || len(want) == 0)
}

func (r Record) String() string {
	encoded, _ := json.Marshal(r) // plain fields
	return string(encoded)
}
