package health

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	kstatus "sigs.k8s.io/cli-utils/pkg/kstatus/status"
)

// problemOf says what is wrong with a child, or returns "". It is kstatus, mended where that misleads.
// A custom resource that awaitsStatus has a controller that should have written one.
func problemOf(child *unstructured.Unstructured, awaitsStatus bool) string {
	if child.GetDeletionTimestamp() != nil {
		return "it is being deleted"
	}
	if status, _ := child.Object["status"].(map[string]any); len(status) == 0 && awaitsStatus {
		return "it has no status yet"
	}
	kind := child.GroupVersionKind().GroupKind()
	switch kind {
	case job:
		return jobProblem(child)
	case pod:
		if text(child.Object, "status", "phase") == "Failed" {
			return sentence("it has failed", text(child.Object, "status", "reason"))
		}
	}
	result, err := kstatus.Compute(child)
	switch {
	case err != nil:
		return "its status cannot be read: " + err.Error()
	case result.Status == kstatus.CurrentStatus:
		return ""
	}
	shortfall := shortfallOf(kind, child.Object)
	if shortfall == "" || result.Status == kstatus.FailedStatus {
		shortfall = sentence(shortfall, cmp.Or(result.Message, "it is not ready"))
	}
	return sentence(shortfall, text(condition(child.Object, "ReplicaFailure", "True"), "message"))
}

var (
	job   = schema.GroupKind{Group: "batch", Kind: "Job"}
	pod   = schema.GroupKind{Kind: "Pod"}
	claim = schema.GroupKind{Kind: "PersistentVolumeClaim"}
)

// jobProblem holds a Job back until it is complete, where kstatus is content once it has started.
func jobProblem(child *unstructured.Unstructured) string {
	if failed := condition(child.Object, "Failed", "True"); failed != nil {
		return sentence("it has failed", text(failed, "reason"), text(failed, "message"))
	}
	if condition(child.Object, "Complete", "True") == nil {
		return "it has not completed"
	}
	return ""
}

// shortfallOf counts a workload's Pods, if some are missing.
func shortfallOf(kind schema.GroupKind, child map[string]any) string {
	count := func(path ...string) int64 {
		n, _, _ := unstructured.NestedInt64(child, path...)
		return n
	}
	have, want, state := count("status", "availableReplicas"), count("spec", "replicas"), "available"
	switch kind.String() {
	case "Deployment.apps", "ReplicaSet.apps":
	case "StatefulSet.apps":
		have, state = count("status", "readyReplicas"), "ready"
	case "DaemonSet.apps":
		have, want = count("status", "numberAvailable"), count("status", "desiredNumberScheduled")
	default:
		return ""
	}
	if have >= want {
		return ""
	}
	return fmt.Sprintf("%d of %d %s", have, want, state)
}

// troubleOf says what keeps a Pod from running, unless it is only starting.
func troubleOf(pod map[string]any) string {
	if unscheduled := condition(pod, "PodScheduled", "False"); unscheduled != nil {
		return sentence(text(unscheduled, "reason"), text(unscheduled, "message"))
	}
	for _, field := range []string{"initContainerStatuses", "containerStatuses"} {
		for _, container := range list(pod, "status", field) {
			reason := text(container, "state", "waiting", "reason")
			if reason != "" && reason != "ContainerCreating" && reason != "PodInitializing" {
				return sentence(reason, text(container, "state", "waiting", "message"))
			}
		}
	}
	return ""
}

func condition(object map[string]any, name, status string) map[string]any {
	for _, c := range list(object, "status", "conditions") {
		if c["type"] == name && c["status"] == status {
			return c
		}
	}
	return nil
}

func list(object map[string]any, path ...string) (maps []map[string]any) {
	field, _, _ := unstructured.NestedFieldNoCopy(object, path...)
	items, _ := field.([]any)
	for _, item := range items {
		if fields, ok := item.(map[string]any); ok {
			maps = append(maps, fields)
		}
	}
	return maps
}

func text(object map[string]any, path ...string) string {
	value, _, _ := unstructured.NestedString(object, path...)
	return value
}

// sentence joins the parts that are not empty.
func sentence(parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ": ")
}
