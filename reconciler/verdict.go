package reconciler

import (
	"slices"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/playloop-io/playloop/status"
)

// shownHealth is what an object's status says of its children.
type shownHealth struct {
	// exists means that the last run has succeeded.
	exists bool
	// generation is the one that it was for, or zero if the schema drops that.
	generation int64
	unhealthy  bool
	// message is empty if the schema drops it.
	message string
}

func (v shownHealth) agreesWith(problem string) bool {
	if problem == "" {
		return !v.unhealthy
	}
	return v.unhealthy && (v.message == "" || strings.HasPrefix(v.message, strings.TrimSuffix(problem, ".")))
}

// shownVerdict compares an object's conditions with those that the policy writes after a success.
func (r *Reconciler) shownVerdict(obj client.Object) shownHealth {
	stored := storedStatus(obj)
	for _, problem := range []string{"a child", ""} {
		written := map[string]any{}
		r.options.Status.Apply(written, status.Report{Phase: status.Succeeded, Unhealthy: problem})
		wanted := conditionsIn(written)
		v := shownHealth{exists: len(wanted) > 0, unhealthy: problem != ""}
		for _, want := range wanted {
			at := slices.IndexFunc(conditionsIn(stored), func(c map[string]any) bool {
				// A runner may choose the reason of its success.
				hasReason := c["reason"] == want["reason"] || want["status"] == "True" && problem == "" || want["reason"] == ""
				return c["type"] == want["type"] && c["status"] == want["status"] && hasReason
			})
			if at < 0 {
				v.exists = false
				break
			}
			have := conditionsIn(stored)[at]
			if generation, kept := have["observedGeneration"].(int64); kept {
				v.generation = generation
			}
			if want["message"] == problem {
				v.message, _ = have["message"].(string)
			}
		}
		if v.exists {
			return v
		}
	}
	return shownHealth{}
}
