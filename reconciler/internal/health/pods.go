package health

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// podSample is how many of a workload's Pods are searched for a cause.
const podSample = 200

// troubleBelow names the Pod that holds a workload back. Without the right to list them, there is none.
func (i *Inspector) troubleBelow(ctx context.Context, workload *unstructured.Unstructured) string {
	selector := selectorOf(workload)
	if selector == nil || selector.Empty() || workload.GetNamespace() == "" {
		return ""
	}
	pods, err := i.Client.Resource(schema.GroupVersionResource{Version: "v1", Resource: "pods"}).
		Namespace(workload.GetNamespace()).
		List(ctx, metav1.ListOptions{LabelSelector: selector.String(), Limit: podSample})
	if err != nil {
		return ""
	}
	return troubleAmong(pods.Items)
}

func selectorOf(workload *unstructured.Unstructured) labels.Selector {
	if workload.GroupVersionKind().GroupKind() == replicationController {
		plain, _, _ := unstructured.NestedStringMap(workload.Object, "spec", "selector")
		return labels.SelectorFromSet(plain)
	}
	var given metav1.LabelSelector
	fields, _, _ := unstructured.NestedMap(workload.Object, "spec", "selector")
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &given); err != nil {
		return nil
	}
	selector, _ := metav1.LabelSelectorAsSelector(&given) // nil after an error
	return selector
}

// troubleAmong prefers a Pod that knows a cause to one that is merely not ready.
func troubleAmong(pods []unstructured.Unstructured) string {
	slices.SortFunc(pods, func(a, b unstructured.Unstructured) int { return strings.Compare(a.GetName(), b.GetName()) })
	for _, explain := range []func(map[string]any) string{troubleOf, delayOf} {
		for _, pod := range pods {
			why := explain(pod.Object)
			if why != "" && pod.GetDeletionTimestamp() == nil {
				return sentence("Pod "+pod.GetName(), why)
			}
		}
	}
	return ""
}

func containersOf(pod map[string]any) []map[string]any {
	return append(list(pod, "status", "initContainerStatuses"), list(pod, "status", "containerStatuses")...)
}

// troubleOf says what keeps a Pod from running, unless it is only starting.
func troubleOf(pod map[string]any) string {
	if unscheduled := condition(pod, "PodScheduled", "False"); unscheduled != nil {
		return sentence(text(unscheduled, "reason"), text(unscheduled, "message"))
	}
	for _, container := range containersOf(pod) {
		reason := text(container, "state", "waiting", "reason")
		if reason != "" && reason != "ContainerCreating" && reason != "PodInitializing" {
			return sentence(reason, text(container, "state", "waiting", "message"))
		}
	}
	return ""
}

// delayOf says why a Pod that is starting or running is not ready, as with a probe that fails.
func delayOf(pod map[string]any) string {
	phase := text(pod, "status", "phase")
	if phase == "Succeeded" || phase == "Failed" || condition(pod, "Ready", "True") != nil {
		return ""
	}
	for _, container := range containersOf(pod) {
		if code := number(container, "state", "terminated", "exitCode"); code != 0 {
			exit := fmt.Sprintf("container %s exited with %d", text(container, "name"), code)
			return sentence(text(container, "state", "terminated", "reason"), exit)
		}
		if text(container, "state", "waiting", "reason") == "ContainerCreating" {
			return "ContainerCreating"
		}
	}
	unready := condition(pod, "Ready", "False")
	if why := sentence(text(unready, "reason"), text(unready, "message")); why != "" {
		return why
	}
	if phase == "Running" {
		return "it is not ready"
	}
	return cmp.Or(phase, "Pending")
}
