// Package conditions reads what an object's status says of the runs before a restart, and has the condition Revision.
//
// It knows the standard and the legacy conditions, and counts on no field but a condition's type,
// status and reason: many schemas drop the others.
package conditions

import (
	"regexp"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Status is an object's status as raw data.
type Status map[string]any

// Find returns the zero condition if there is none of that type.
func (s Status) Find(conditionType string) metav1.Condition {
	all, _ := s["conditions"].([]any)
	for _, item := range all {
		fields, _ := item.(map[string]any)
		if fields["type"] != conditionType {
			continue
		}
		state, _ := fields["status"].(string)
		found := metav1.Condition{Type: conditionType, Status: metav1.ConditionStatus(state)}
		found.Reason, _ = fields["reason"].(string)
		found.Message, _ = fields["message"].(string)
		found.ObservedGeneration, _ = fields["observedGeneration"].(int64)
		return found
	}
	return metav1.Condition{}
}

// IsTrue reports a condition with the status True.
func (s Status) IsTrue(conditionType string) bool {
	return s.Find(conditionType).Status == metav1.ConditionTrue
}

// HasRun reports whether any run has left a trace.
func (s Status) HasRun() bool {
	for _, conditionType := range []string{revisionType, "Ready", "Running"} {
		if s.Find(conditionType).Type != "" {
			return true
		}
	}
	observed, _ := s["observedGeneration"].(int64)
	return observed > 0
}

// IsBroken reports a last run that has failed or is pending, or a child that is not healthy.
func (s Status) IsBroken() bool {
	return s.Find("Ready").Status == metav1.ConditionFalse || s.IsTrue("Failure")
}

// IsBehind reports whether the status shows that no run of a generation has ended. In doubt, one has.
func (s Status) IsBehind(generation int64) bool {
	if s.Find("Ready").Status == metav1.ConditionUnknown {
		return true
	}
	for _, conditionType := range []string{revisionType, "Ready", "Running"} {
		if observed := s.Find(conditionType).ObservedGeneration; observed > 0 {
			return observed != generation
		}
	}
	observed, _ := s["observedGeneration"].(int64)
	return observed > 0 && observed != generation
}

const revisionType = "Revision"

var notInReason = regexp.MustCompile(`[^A-Za-z0-9]`)

// Revision returns the condition that names the revision of the last run. Its reason has
// the revision too, as far as a reason can, for the schemas that drop a message.
func Revision(revision string) metav1.Condition {
	return metav1.Condition{
		Type:    revisionType,
		Status:  metav1.ConditionTrue,
		Reason:  "Ran:" + notInReason.ReplaceAllString(revision, "_"),
		Message: revision,
	}
}

// RanGeneration returns the generation of the last run that has ended, or zero if the status does not say.
func (s Status) RanGeneration() int64 { return s.Find(revisionType).ObservedGeneration }

// RanRevision reports whether the status names a revision as that of the last run, and whether it names any.
func (s Status) RanRevision(revision string) (same, known bool) {
	shown := s.Find(revisionType)
	if shown.Message != "" {
		return shown.Message == revision, true
	}
	return shown.Reason == Revision(revision).Reason, shown.Reason != ""
}

// Shows reports whether the status has each condition of another, with the same status and for the same generation.
func (s Status) Shows(other Status) bool {
	wanted, _ := other["conditions"].([]any)
	for _, item := range wanted {
		fields, _ := item.(map[string]any)
		conditionType, _ := fields["type"].(string)
		have, want := s.Find(conditionType), other.Find(conditionType)
		if have.Status != want.Status || have.ObservedGeneration != 0 && have.ObservedGeneration != want.ObservedGeneration {
			return false
		}
	}
	return true
}
