package rollout

import (
	"encoding/json"

	"k8s.io/apimachinery/pkg/types"

	"github.com/playloop-io/playloop/internal/revision"
	"github.com/playloop-io/playloop/reconciler/internal/conditions"
)

// Annotation has an object's record as JSON. It is no part of the status, of which a schema may drop anything.
const Annotation = "playloop.io/rollout"

// record is all that the gate needs to know of an object after a restart.
type record struct {
	// UID tells the record from one that came with a copy, or from a backup.
	UID types.UID `json:"uid"`
	// Revision is the last that has reached the object. It is stored before that revision's first run.
	Revision string `json:"revision"`
	State    state  `json:"state"`
	// Generation and Request are what the last run that ended was given. Any other means that someone is waiting.
	Generation int64  `json:"generation"`
	Request    string `json:"request,omitempty"`
}

// state says whether an object works, and if it does not, whether a revision is to blame.
type state string

const (
	ready state = "ready"
	// trying worked until a roll-out reached it.
	// It counts against that revision, and against each later one until it works.
	trying state = "trying"
	// untried is not known to have ever worked. It counts against its own revision, and against no later one.
	untried state = "untried"
	// broken has stopped working for a reason of its own, and counts against none.
	broken state = "broken"
)

// Object is what the gate needs to know of an object as it is now.
type Object struct {
	Key        types.NamespacedName
	UID        types.UID
	Generation int64
	// Request is the value of the annotation that asks for a run, and Record that of [Annotation].
	Request, Record  string
	Status           conditions.Status
	Paused, Deleting bool
	// MayHaveRun is for an object that was there at the start, and whose status would not show a run.
	MayHaveRun bool
	// Children is for Admit.
	Children Children
}

// Children is what a look at an object's children has shown, just before a revision reaches it.
type Children int

// Healthy also means that the last run has succeeded.
const (
	Unjudged Children = iota
	Healthy
	Unhealthy
)

func (o Object) requestSum() string {
	if o.Request == "" {
		return ""
	}
	return revision.Sum(o.Request)
}

// stored returns the record in the annotation, unless it is not this object's or is out of date.
func (o Object) stored() (r record, ok bool) {
	if err := json.Unmarshal([]byte(o.Record), &r); err != nil || r.UID != o.UID {
		return r, false
	}
	// Another revision may have run while the gate was switched off.
	same, known := o.Status.RanRevision(r.Revision)
	return r, same || !known || r.State != ready
}

// recordOf makes up a record from the status where none is stored. Its revision is empty unless it is the current one.
func recordOf(o Object, current string) record {
	if r, ok := o.stored(); ok {
		if o.Status.RanGeneration() == o.Generation { // a kill has come between the status and the record
			r.Generation = o.Generation
		}
		return r
	}
	if !o.Status.HasRun() && !o.MayHaveRun {
		return record{UID: o.UID, Revision: current, State: untried}
	}
	r := record{UID: o.UID, State: ready, Generation: o.Generation, Request: o.requestSum()}
	if same, _ := o.Status.RanRevision(current); same {
		r.Revision = current
	}
	if o.Status.IsBroken() {
		r.State = broken
	}
	if o.Status.IsBehind(o.Generation) {
		r.Generation = 0
	}
	return r
}

func (r record) encode() string {
	encoded, _ := json.Marshal(r) // plain fields
	return string(encoded)
}

// isAsked reports an object for which someone has asked for something that no run has served.
func (r record) isAsked(o Object) bool {
	isUnpaused := !o.Paused && o.Status.IsTrue("Paused")
	return o.Deleting || isUnpaused || o.Generation != r.Generation || o.Request != "" && o.requestSum() != r.Request
}
