// Package finished tells how a Job or a Pod has ended. Either may be removed right after that, and is no less done.
package finished

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Outcome is how a Job or a Pod has ended.
type Outcome struct {
	Failed bool
	// Reason is its controller's word for a failure, such as BackoffLimitExceeded. It may be empty.
	Reason string
}

// Of returns nil for what has not finished, and for every other kind.
func Of(obj *unstructured.Unstructured) *Outcome {
	switch obj.GroupVersionKind().GroupKind().String() {
	case "Job.batch":
		return ofJob(obj.Object)
	case "Pod":
		return ofPod(obj.Object)
	}
	return nil
}

func ofJob(job map[string]any) *Outcome {
	field, _, _ := unstructured.NestedFieldNoCopy(job, "status", "conditions")
	conditions, _ := field.([]any)
	for _, item := range conditions {
		condition, _ := item.(map[string]any)
		if condition["status"] != "True" {
			continue
		}
		switch condition["type"] {
		case "Complete":
			return &Outcome{}
		case "Failed":
			reason, _ := condition["reason"].(string)
			return &Outcome{Failed: true, Reason: reason}
		}
	}
	return nil
}

func ofPod(pod map[string]any) *Outcome {
	// Such a Pod is meant to go on. It ends only if it is evicted or its node shuts down, and is then wanted back.
	if policy, _, _ := unstructured.NestedString(pod, "spec", "restartPolicy"); policy == "" || policy == "Always" {
		return nil
	}
	phase, _, _ := unstructured.NestedString(pod, "status", "phase")
	reason, _, _ := unstructured.NestedString(pod, "status", "reason")
	switch phase {
	case "Succeeded":
		return &Outcome{}
	case "Failed":
		return &Outcome{Failed: true, Reason: reason}
	}
	return nil
}
