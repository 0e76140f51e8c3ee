package health

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// customProblem judges a kind without rules of its own, by what controllers commonly write.
// It does without kstatus, which takes a status of an unusual shape for an error, and one without Ready for healthy.
func customProblem(child *unstructured.Unstructured, awaitsStatus bool) string {
	fields := child.Object
	if neverReports(child) {
		return ""
	}
	// Without a status subresource, each write of the status makes a new generation. A suspended object gets no report.
	if awaitsStatus && !isTrue(fields, "spec", "suspend") {
		status, _ := fields["status"].(map[string]any)
		if len(status) == 0 {
			return "it has no status yet"
		}
		if isBehind(status, child.GetGeneration()) {
			return notObserved(child.GetGeneration())
		}
	}
	return cmp.Or(conditionProblem(fields), ansibleProblem(fields), routeProblem(fields), phaseProblem(fields))
}

// neverReports knows widely used kinds that have a status subresource, and by default nothing that writes to it.
func neverReports(child *unstructured.Unstructured) bool {
	kind := child.GroupVersionKind()
	switch kind.Group {
	case "networking.istio.io", "security.istio.io", "telemetry.istio.io", "extensions.istio.io":
		return true
	case "monitoring.coreos.com":
		configurations := []string{
			"ServiceMonitor", "PodMonitor", "Probe", "ScrapeConfig", "PrometheusRule", "AlertmanagerConfig",
		}
		return slices.Contains(configurations, kind.Kind)
	case "source.toolkit.fluxcd.io":
		return kind.Kind == "HelmRepository" && text(child.Object, "spec", "type") == "oci"
	}
	return false
}

// isBehind reports a status that speaks of another generation, as a whole or in a condition that says all is well.
func isBehind(status map[string]any, generation int64) bool {
	if observed, given := observedIn(status); given && observed != generation {
		return true
	}
	conditions := list(status, "conditions")
	hasReady := slices.ContainsFunc(conditions, func(c map[string]any) bool { return c["type"] == "Ready" })
	return slices.ContainsFunc(conditions, func(c map[string]any) bool {
		decides := c["type"] == "Ready" || !hasReady && slices.Contains(signsOfHealth, text(c, "type"))
		observed, _ := observedIn(c)
		return decides && observed != 0 && observed != generation
	})
}

// observedIn also takes a number in a string, as Argo Rollouts writes it.
func observedIn(fields map[string]any) (generation int64, given bool) {
	if digits, isText := fields["observedGeneration"].(string); isText {
		generation, err := strconv.ParseInt(digits, 10, 64)
		return generation, err == nil
	}
	generation, given = fields["observedGeneration"].(int64)
	return generation, given
}

// Conditions, by type.
var (
	// alarms count when they are True, whatever Ready says. Failure is that of Ansible operators.
	alarms = []string{"Stalled", "Failure", "Reconciling"}
	// These two stand in for Ready where a kind has none.
	signsOfTrouble = []string{"Failed", "Degraded", "NotReady"}
	signsOfHealth  = []string{"Available", "Accepted", "Programmed", "Succeeded", "Successful", "Synced"}
)

func conditionProblem(child map[string]any) string {
	if c := firstOf(child, alarms, "True"); c != nil {
		return describe(c)
	}
	if c := firstOf(child, []string{"Ready"}, "False", "Unknown"); c != nil {
		return cmp.Or(text(c, "message"), sentence("it is not ready", text(c, "reason")))
	}
	if condition(child, "Ready", "True") != nil {
		return ""
	}
	if c := firstOf(child, signsOfTrouble, "True"); c != nil {
		return describe(c)
	}
	c := firstOf(child, signsOfHealth, "False", "Unknown")
	if c == nil || isAnsibleResync(c) {
		return ""
	}
	return describe(c)
}

// isAnsibleResync reports the Successful condition as ansible-operator has it while it runs a healthy object again.
// Playloop writes that only for a new generation, and then says which.
func isAnsibleResync(c map[string]any) bool {
	return c["type"] == "Successful" && c["reason"] == "Successful" && c["observedGeneration"] == nil
}

// ansibleProblem holds an Ansible operator's object back during its first run, when it has no other condition yet.
func ansibleProblem(child map[string]any) string {
	conditions := list(child, "status", "conditions")
	if len(conditions) == 1 && conditions[0]["type"] == "Running" && conditions[0]["reason"] == "Running" {
		return "its first run has not ended"
	}
	return ""
}

// routeProblem reads the conditions that a route has from each Gateway, or from each of OpenShift's routers.
func routeProblem(child map[string]any) string {
	for _, parent := range append(list(child, "status", "parents"), list(child, "status", "ingress")...) {
		c := firstOf(map[string]any{"status": parent}, []string{"Accepted", "ResolvedRefs", "Admitted"}, "False")
		if c != nil {
			return describe(c)
		}
	}
	return ""
}

// phaseProblem is for kinds that sum their state up in a word, and have no Ready condition.
func phaseProblem(child map[string]any) string {
	if condition(child, "Ready", "True") != nil {
		return ""
	}
	phase := text(child, "status", "phase")
	switch strings.ToLower(phase) {
	case "pending", "progressing", "degraded", "failed", "error":
		return sentence("its phase is "+phase, text(child, "status", "message"))
	}
	return ""
}

func firstOf(child map[string]any, types []string, statuses ...string) map[string]any {
	for _, name := range types {
		for _, status := range statuses {
			if c := condition(child, name, status); c != nil {
				return c
			}
		}
	}
	return nil
}

func describe(c map[string]any) string {
	return sentence(text(c, "type")+" is "+text(c, "status"), cmp.Or(text(c, "message"), text(c, "reason")))
}
