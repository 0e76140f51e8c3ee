package subprocess

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	strictjson "sigs.k8s.io/json"

	"github.com/playloop-io/playloop/runner"
)

// The JSON form of a request and a result. Package events has that of events,
// and docs/commands.md describes all three.

// MarshalRequest returns what a command reads on standard input.
func MarshalRequest(req runner.Request) ([]byte, error) {
	vars := req.Vars
	if vars == nil {
		vars = map[string]any{}
	}
	encoded, err := json.Marshal(struct {
		Version   int            `json:"version"`
		ID        string         `json:"id"`
		Object    any            `json:"object"`
		Finalizer string         `json:"finalizer"`
		Attempt   int            `json:"attempt"`
		Cause     runner.Cause   `json:"cause"`
		Vars      map[string]any `json:"vars"`
		Preview   bool           `json:"preview,omitempty"`
	}{1, req.ID, req.Object, req.Finalizer, req.Attempt, req.Cause, vars, req.Preview})
	if err != nil {
		return nil, fmt.Errorf("the request has no JSON form: %w", err)
	}
	return append(encoded, '\n'), nil
}

// Reply is a line of type "result". Later lines add to earlier ones.
type Reply struct {
	Version          int                `json:"version"`
	Type             string             `json:"type"`
	Status           map[string]any     `json:"status"`
	Conditions       []metav1.Condition `json:"conditions"`
	Outputs          map[string]any     `json:"outputs"`
	Pending          bool               `json:"pending"`
	Message          string             `json:"message"`
	RequeueAfter     metav1.Duration    `json:"requeueAfter"`
	Reason           string             `json:"reason"`
	RemoveConditions []string           `json:"removeConditions"`
	Incomplete       []string           `json:"incomplete"`
	NotPreviewed     []string           `json:"notPreviewed"`
	ReachedEnd       bool               `json:"reachedEnd"`
	Error            string             `json:"error"`
	Terminal         bool               `json:"terminal"`
}

// Add takes one line. It is strict, since a misspelt "pending" would let a finalizer go. It keeps integers exact.
func (r *Reply) Add(line []byte) error {
	earlier := *r
	// The decoder would write over them.
	r.Conditions, r.RemoveConditions, r.Incomplete, r.NotPreviewed = nil, nil, nil, nil
	unknown, err := strictjson.UnmarshalStrict(line, r, strictjson.DisallowUnknownFields)
	isRemoved := func(c metav1.Condition) bool { return slices.Contains(r.RemoveConditions, c.Type) }
	r.Conditions = append(slices.DeleteFunc(earlier.Conditions, isRemoved), r.Conditions...)
	r.RemoveConditions = append(earlier.RemoveConditions, r.RemoveConditions...)
	r.Incomplete = append(earlier.Incomplete, r.Incomplete...)
	r.NotPreviewed = append(earlier.NotPreviewed, r.NotPreviewed...)
	return errors.Join(append(unknown, err)...)
}

// Result converts what the process said.
func (r Reply) Result() runner.Result {
	var omissions []runner.Omission
	for _, why := range r.NotPreviewed {
		omissions = append(omissions, runner.Omission{Why: why})
	}
	return runner.Result{
		Status: r.Status, Conditions: r.Conditions, RemoveConditions: r.RemoveConditions, Outputs: r.Outputs,
		Pending: r.Pending, Message: r.Message, Reason: r.Reason, RequeueAfter: r.RequeueAfter.Duration,
		Incomplete: r.Incomplete, ReachedEnd: r.ReachedEnd, NotPreviewed: omissions,
	}
}
