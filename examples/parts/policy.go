package main

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/playloop-io/playloop/status"
)

// publishedPolicy has one condition, and says nothing while a run is in progress.
type publishedPolicy struct{}

func (publishedPolicy) Apply(fields map[string]any, r status.Report) {
	if r.Phase == status.Running {
		return
	}
	condition := metav1.Condition{
		Type:    "Published",
		Status:  metav1.ConditionFalse,
		Reason:  string(r.Phase),
		Message: r.Message(),
	}
	switch {
	case r.Unhealthy != "":
		condition.Reason, condition.Message = "ChildNotReady", r.Unhealthy
	case r.Phase == status.Succeeded && !r.Cleanup:
		condition.Status = metav1.ConditionTrue
	}
	r.SetCondition(fields, condition)
}

// Succeeded only orders the runs of package reconciler after a restart.
func (publishedPolicy) Succeeded(map[string]any, int64) bool { return false }
