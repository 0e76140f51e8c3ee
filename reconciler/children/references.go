package children

import (
	"cmp"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/playloop-io/playloop/reconciler/internal/inventory"
)

// refersTo reports whether an object names a child in a field that is for the child's kind.
//
// Kubernetes and custom resources follow the same few forms, so no schema is needed:
//
//	secretName: x
//	configMapKeyRef: {name: x}
//	persistentVolumeClaim: {claimName: x}
//	imagePullSecrets: [{name: x}]
//	roleRef: {kind: Role, name: x}
func refersTo(object map[string]any, kind, name string) bool {
	wanted := reference{kind: kind, name: name}
	for field, value := range object {
		// A binding does not use its subjects: they use it.
		if field != "metadata" && field != "status" && field != "subjects" && wanted.isIn(value, field, "") {
			return true
		}
	}
	return false
}

type reference struct{ kind, name string }

func (r reference) isIn(value any, field, parent string) bool {
	switch value := value.(type) {
	case string:
		isNameOfParent := strings.HasSuffix(strings.ToLower(field), "name") && r.isMeantBy(parent)
		return value == r.name && (r.isMeantBy(field) || isNameOfParent)
	case []any:
		for _, item := range value {
			if r.isIn(item, field, parent) {
				return true
			}
		}
	case map[string]any:
		if value["kind"] == r.kind && value["name"] == r.name {
			return true
		}
		for inner, item := range value {
			isLabels := inner == "metadata" || strings.HasSuffix(strings.ToLower(inner), "selector")
			if !isLabels && r.isIn(item, inner, field) {
				return true
			}
		}
	}
	return false
}

func (r reference) isMeantBy(field string) bool {
	field, kind := strings.ToLower(field), strings.ToLower(r.kind)
	for _, ending := range []string{"", "s", "name", "names", "ref", "refs", "keyref"} {
		if strings.HasSuffix(field, kind+ending) {
			return true
		}
	}
	return false
}

// isRunning reports a Job that has not ended, or a Pod that is meant to end and has not.
func isRunning(object *unstructured.Unstructured) bool {
	switch object.GroupVersionKind().GroupKind().String() {
	case "Job.batch":
		status, _ := object.Object["status"].(map[string]any)
		for _, c := range conditionsIn(status) {
			if (c["type"] == "Complete" || c["type"] == "Failed") && c["status"] == "True" {
				return false
			}
		}
		isSuspended, _, _ := unstructured.NestedBool(object.Object, "spec", "suspend")
		return !isSuspended
	case "Pod":
		policy, _, _ := unstructured.NestedString(object.Object, "spec", "restartPolicy")
		return policy != "Always" && !hasEnded(object)
	case "CronJob.batch":
		active, _, _ := unstructured.NestedSlice(object.Object, "status", "active")
		return len(active) > 0
	}
	return false
}

func hasEnded(pod *unstructured.Unstructured) bool {
	phase, _, _ := unstructured.NestedString(pod.Object, "status", "phase")
	return phase == "Succeeded" || phase == "Failed" || pod.GetDeletionTimestamp() != nil
}

// isSpent reports a Job or a Pod that has ended, and so needs nothing that it refers to.
func isSpent(object *unstructured.Unstructured) bool {
	switch object.GroupVersionKind().GroupKind().String() {
	case "Job.batch":
		isSuspended, _, _ := unstructured.NestedBool(object.Object, "spec", "suspend")
		return !isSuspended && !isRunning(object)
	case "Pod":
		return hasEnded(object)
	}
	return false
}

// isRollingOut reports a workload that still has Pods from an earlier template.
func isRollingOut(workload *unstructured.Unstructured) bool {
	count := func(field string) int64 {
		n, _, _ := unstructured.NestedInt64(workload.Object, "status", field)
		return n
	}
	var pods, updated int64
	switch workload.GroupVersionKind().GroupKind().String() {
	case "Deployment.apps", "StatefulSet.apps", "DeploymentConfig.apps.openshift.io":
		pods, updated = count("replicas"), count("updatedReplicas")
	case "DaemonSet.apps":
		pods, updated = count("currentNumberScheduled"), count("updatedNumberScheduled")
	}
	return pods > 0 && (updated < pods || count("observedGeneration") < workload.GetGeneration())
}

// accountOf returns the ServiceAccount of a Pod, or of the Pods of a Job or a CronJob.
func accountOf(workload *unstructured.Unstructured) inventory.Key {
	var name string
	for _, podSpec := range []string{"spec", "spec.template.spec", "spec.jobTemplate.spec.template.spec"} {
		found, _, _ := unstructured.NestedString(workload.Object, strings.Split(podSpec+".serviceAccountName", ".")...)
		name = cmp.Or(name, found)
	}
	return inventory.Key{Namespace: workload.GetNamespace(), Name: cmp.Or(name, "default")}
}

// deletesItsClaims reports a StatefulSet that has claims, and a policy under which they go with it.
func deletesItsClaims(workload *unstructured.Unstructured) bool {
	policy, _, _ := unstructured.NestedString(
		workload.Object,
		"spec",
		"persistentVolumeClaimRetentionPolicy",
		"whenDeleted",
	)
	templates, _, _ := unstructured.NestedSlice(workload.Object, "spec", "volumeClaimTemplates")
	return policy == "Delete" && len(templates) > 0
}

// hasSubject reports a binding that gives rights to a ServiceAccount.
func hasSubject(binding *unstructured.Unstructured, account inventory.Key) bool {
	subjects, _, _ := unstructured.NestedSlice(binding.Object, "subjects")
	for _, subject := range subjects {
		fields, _ := subject.(map[string]any)
		namespace, _ := fields["namespace"].(string)
		if fields["kind"] == "ServiceAccount" && fields["name"] == account.Name &&
			cmp.Or(namespace, binding.GetNamespace()) == account.Namespace {
			return true
		}
	}
	return false
}

// selects reports whether a Pod is one of a workload's.
func selects(workload, pod *unstructured.Unstructured) bool {
	var selector metav1.LabelSelector
	given, _, _ := unstructured.NestedMap(workload.Object, "spec", "selector")
	if workload.GetNamespace() != pod.GetNamespace() ||
		runtime.DefaultUnstructuredConverter.FromUnstructured(given, &selector) != nil {
		return false
	}
	parsed, err := metav1.LabelSelectorAsSelector(&selector)
	return err == nil && !parsed.Empty() && parsed.Matches(labels.Set(pod.GetLabels()))
}
