package status

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/playloop-io/playloop/internal/text"
)

const (
	isTrue    = string(metav1.ConditionTrue)
	isFalse   = string(metav1.ConditionFalse)
	isUnknown = string(metav1.ConditionUnknown)
)

// SetCondition puts c into status, for a policy's Apply. It fills in the
// report's generation, and moves lastTransitionTime only when c.Status differs
// from what was there. Other conditions, and other fields of this one, stay.
func (r Report) SetCondition(status map[string]any, c metav1.Condition) {
	r.set(status, c.Type, string(c.Status), c.Reason, text.Cut(c.Message, text.MaxMessage))
}

func (r Report) set(status map[string]any, name, state, reason, message string) map[string]any {
	condition := find(status, name)
	if condition == nil {
		condition = map[string]any{"type": name}
		status["conditions"] = append(conditions(status), condition)
	}
	if condition["status"] != state {
		condition["lastTransitionTime"] = r.Time.UTC().Format(time.RFC3339)
	}
	condition["status"], condition["reason"], condition["message"] = state, reason, message
	condition["observedGeneration"] = r.Generation
	return condition
}

// showPause keeps the Paused condition in step, and reports whether that is all there is to say.
func (r Report) showPause(status map[string]any) bool {
	if r.Phase != Paused {
		remove(status, "Paused")
		return false
	}
	const message = "Nothing runs, cleanup included, until the annotation playloop.io/paused is removed"
	r.set(status, "Paused", isTrue, "Paused", message)
	return true
}

// held is the phase of [Writer.Hold], which no policy sees.
const held Phase = "Held"

// showHold keeps the Held condition in step, and reports whether that is all there is to say.
// The health of the children is written while an object is held, so an outcome leaves the condition alone.
func (r Report) showHold(status map[string]any) bool {
	const reason = "WaitingForRollout"
	switch {
	case r.Phase == held:
		r.set(status, "Held", isTrue, reason, r.Message())
	case (r.Phase == Running || r.Phase == Paused) && find(status, "Held")["reason"] == reason:
		remove(status, "Held")
	}
	return r.Phase == held
}

// pausedAnnotation is reconciler.PausedAnnotation.
const pausedAnnotation = "playloop.io/paused"

// keepPause puts the Paused condition back, after a policy has taken it off.
func keepPause(have, want map[string]any) {
	if paused := find(have, "Paused"); paused != nil && find(want, "Paused") == nil {
		want["conditions"] = append(conditions(want), paused)
	}
}

func conditions(status map[string]any) []any {
	list, _ := status["conditions"].([]any)
	return list
}

func find(status map[string]any, name string) map[string]any {
	for _, condition := range conditions(status) {
		if condition, _ := condition.(map[string]any); condition["type"] == name {
			return condition
		}
	}
	return nil
}

func remove(status map[string]any, name string) {
	if find(status, name) != nil {
		status["conditions"] = slices.DeleteFunc(conditions(status), func(condition any) bool {
			fields, _ := condition.(map[string]any)
			return fields["type"] == name
		})
	}
}
