package reconciler

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	"github.com/playloop-io/playloop/status"
)

// resume tells the schedule what the status says of the runs before a restart, and returns the priority of the next.
func (r *Reconciler) resume(obj client.Object) (priority int) {
	if isDeleting(obj) {
		return 0
	}
	stored := storedStatus(obj)
	settled := r.options.Status.Succeeded(stored, obj.GetGeneration())
	if settled || hasOutcome(r.options.Status, stored, obj.GetGeneration()) {
		found := r.scheduled(obj)
		r.memory.of(obj, func(rec *record) {
			rec.schedule.Resume(found)
			rec.wasSettled = settled
		})
	}
	if settled {
		return handler.LowPriority
	}
	return 0
}

// storedStatus returns an object's status as raw data, which must not be changed.
func storedStatus(obj client.Object) map[string]any {
	fields, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(obj) // it was decoded from the same
	stored, _ := fields["status"].(map[string]any)
	return stored
}

// hasOutcome reports whether a run of this generation has ended, however it went. A policy tells only of success,
// so this looks for a condition of that generation which the policy does not write when a run begins or is paused.
func hasOutcome(policy status.Policy, stored map[string]any, generation int64) bool {
	if stored["observedGeneration"] == generation {
		return true
	}
	next := generation + 1
	begun := runtime.DeepCopyJSON(stored)
	if begun == nil {
		return false
	}
	policy.Apply(begun, status.Report{Generation: next, Phase: status.Running})
	policy.Apply(begun, status.Report{Generation: next, Phase: status.Paused})
	return slices.ContainsFunc(conditionsIn(stored), func(have map[string]any) bool {
		isSame := func(c map[string]any) bool {
			return c["observedGeneration"] == next && c["type"] == have["type"] && c["status"] == have["status"] &&
				c["reason"] == have["reason"]
		}
		return have["observedGeneration"] == generation && !slices.ContainsFunc(conditionsIn(begun), isSame)
	})
}

func conditionsIn(stored map[string]any) (conditions []map[string]any) {
	items, _ := stored["conditions"].([]any)
	for _, item := range items {
		if condition, ok := item.(map[string]any); ok {
			conditions = append(conditions, condition)
		}
	}
	return conditions
}
