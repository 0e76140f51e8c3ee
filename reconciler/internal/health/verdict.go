package health

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	kstatus "sigs.k8s.io/cli-utils/pkg/kstatus/status"

	"github.com/playloop-io/playloop/reconciler/internal/finished"
)

var (
	deployment            = schema.GroupKind{Group: "apps", Kind: "Deployment"}
	replicaSet            = schema.GroupKind{Group: "apps", Kind: "ReplicaSet"}
	statefulSet           = schema.GroupKind{Group: "apps", Kind: "StatefulSet"}
	daemonSet             = schema.GroupKind{Group: "apps", Kind: "DaemonSet"}
	replicationController = schema.GroupKind{Kind: "ReplicationController"}
	job                   = schema.GroupKind{Group: "batch", Kind: "Job"}
	pod                   = schema.GroupKind{Kind: "Pod"}
	claim                 = schema.GroupKind{Kind: "PersistentVolumeClaim"}
	volume                = schema.GroupKind{Kind: "PersistentVolume"}
	service               = schema.GroupKind{Kind: "Service"}
	autoscaler            = schema.GroupKind{Group: "autoscaling", Kind: "HorizontalPodAutoscaler"}
	definition            = schema.GroupKind{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"}
)

// problemOf says what is wrong with a child, or returns "". It is kstatus, mended where that misleads.
// A custom resource that awaitsStatus has a status subresource, and so a controller that should write to it.
func problemOf(child *unstructured.Unstructured, awaitsStatus bool) string {
	fields := child.Object
	switch child.GroupVersionKind().GroupKind() {
	case deployment, replicaSet, statefulSet, daemonSet, replicationController:
		return workloadProblem(child)
	case job:
		return jobProblem(child)
	case pod:
		return podProblem(child)
	case autoscaler:
		return autoscalerProblem(fields)
	case service:
		if text(fields, "spec", "type") == "LoadBalancer" && len(list(fields, "status", "loadBalancer", "ingress")) == 0 {
			return "its load balancer has no address"
		}
	case volume:
		if text(fields, "status", "phase") == "Failed" {
			return sentence("it has failed", text(fields, "status", "message"))
		}
	case claim, definition:
	default:
		return customProblem(child, awaitsStatus)
	}
	problem, _ := askKstatus(child)
	return problem
}

// askKstatus returns a problem or "", and whether waiting will not mend it.
func askKstatus(child *unstructured.Unstructured) (problem string, failed bool) {
	result, err := kstatus.Compute(child)
	switch {
	case err != nil:
		return "its status cannot be read: " + err.Error(), true
	case result.Status == kstatus.CurrentStatus:
		return "", false
	}
	return cmp.Or(result.Message, "it is not ready"), result.Status == kstatus.FailedStatus
}

func workloadProblem(child *unstructured.Unstructured) string {
	fields, kind := child.Object, child.GroupVersionKind().GroupKind()
	shortfall := shortfallOf(kind, fields)
	cannotCreate := text(condition(fields, "ReplicaFailure", "True"), "message")
	observed := number(fields, "status", "observedGeneration")

	// Nothing replaces the Pods of these, so old ones are as meant. All that there are must serve.
	isPaused := kind == deployment && isTrue(fields, "spec", "paused")
	if isPaused || text(fields, "spec", "updateStrategy", "type") == "OnDelete" || kind == replicationController {
		switch {
		case shortfall != "":
			return sentence(shortfall, cannotCreate)
		case observed != child.GetGeneration():
			return notObserved(child.GetGeneration())
		case isPaused && number(fields, "status", "availableReplicas") < number(fields, "status", "replicas"):
			return "its roll-out is paused with a Pod that is not available"
		}
		return ""
	}

	problem, failed := askKstatus(child)
	switch {
	case problem == "" && kind == statefulSet: // kstatus knows nothing of its minReadySeconds
		return shortfall
	case problem == "":
		return ""
	case failed:
		problem = sentence(shortfall, problem)
	case shortfall != "":
		problem = shortfall
	case observed == child.GetGeneration() && kind != replicaSet:
		problem = "its roll-out has not ended"
	}
	return sentence(problem, cannotCreate)
}

func notObserved(generation int64) string {
	return fmt.Sprintf("its controller has not reported on generation %d yet", generation)
}

// shortfallOf counts a workload's Pods, if some are missing.
func shortfallOf(kind schema.GroupKind, child map[string]any) string {
	have, want, state := number(child, "status", "availableReplicas"), number(child, "spec", "replicas"), "available"
	switch {
	case kind == statefulSet && number(child, "spec", "minReadySeconds") == 0:
		have, state = number(child, "status", "readyReplicas"), "ready"
	case kind == daemonSet:
		have, want = number(child, "status", "numberAvailable"), number(child, "status", "desiredNumberScheduled")
	}
	if have >= want {
		return ""
	}
	return fmt.Sprintf("%d of %d %s", have, want, state)
}

// jobProblem holds a Job back until it is complete, where kstatus is content once it has started.
func jobProblem(child *unstructured.Unstructured) string {
	// FailureTarget comes first, while its Pods are still being stopped.
	for _, name := range []string{"Failed", "FailureTarget"} {
		if failed := condition(child.Object, name, "True"); failed != nil {
			return sentence("it has failed", text(failed, "reason"), text(failed, "message"))
		}
	}
	// Kueue suspends a Job for as long as it waits for its turn.
	isQueued := child.GetLabels()["kueue.x-k8s.io/queue-name"] != ""
	if condition(child.Object, "Complete", "True") != nil || isTrue(child.Object, "spec", "suspend") && !isQueued {
		return ""
	}
	return "it has not completed"
}

func podProblem(child *unstructured.Unstructured) string {
	phase, reason := text(child.Object, "status", "phase"), text(child.Object, "status", "reason")
	switch {
	case phase == "Failed":
		return sentence("it has failed", reason)
	case phase == "Succeeded" && finished.Of(child) == nil:
		return sentence("it has stopped", reason)
	}
	problem, _ := askKstatus(child)
	return problem
}

func autoscalerProblem(child map[string]any) string {
	for _, name := range []string{"AbleToScale", "ScalingActive"} {
		// Scaling is disabled for a target that someone has scaled to zero.
		if c := condition(child, name, "False"); c != nil && c["reason"] != "ScalingDisabled" {
			return sentence(text(c, "reason"), text(c, "message"))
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

func number(object map[string]any, path ...string) int64 {
	value, _, _ := unstructured.NestedInt64(object, path...)
	return value
}

func isTrue(object map[string]any, path ...string) bool {
	value, _, _ := unstructured.NestedBool(object, path...)
	return value
}

// sentence joins the parts that are not empty.
func sentence(parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ": ")
}
