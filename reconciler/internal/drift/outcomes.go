package drift

import (
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/playloop-io/playloop/reconciler/internal/finished"
	"github.com/playloop-io/playloop/reconciler/internal/inventory"
)

// keptOutcomes is how many finished Jobs and Pods the watches remember. Each is asked for when its run ends, or sooner.
const keptOutcomes = 4096

// Outcome says how a Job or a Pod has ended, as a watch saw it. With a time to live of zero, nothing else can.
// The outcome is nil for a Job that has been seen, and has not finished.
func (w *Watches) Outcome(key inventory.Key) (outcome *finished.Outcome, seen bool) {
	found, seen := w.outcomes.Get(key)
	outcome, _ = found.(*finished.Outcome)
	return outcome, seen
}

// noteOutcome remembers how a Job or a Pod has ended. It returns the change without an outcome
// that the object got only after its deletion began, as a kubelet gives one to each Pod that it stops.
func (i *informer) noteOutcome(change transition) transition {
	latest := change.object()
	if !change.key().CanFinish() {
		return change
	}
	if latest.DeletionTimestamp != nil && latest.outcome == nil {
		i.stopped.Store(latest.UID, nil)
	}
	if _, stopped := i.stopped.Load(latest.UID); stopped {
		latest = new(*latest)
		latest.outcome = nil
	}
	if change.after == nil {
		i.stopped.Delete(latest.UID)
		change.before = latest
	} else {
		change.after = latest
	}

	if isWorkloads(latest) || latest.outcome == nil && !change.key().IsJob() {
		i.watches.outcomes.Remove(change.key())
	} else {
		i.watches.outcomes.Add(change.key(), latest.outcome)
	}
	return change
}

// isWorkloads reports the Pod of a Job, or the Job of a CronJob. No run has made those, and they are many.
func isWorkloads(d *digest) bool {
	controller := metav1.GetControllerOfNoCopy(d)
	return controller != nil && strings.HasPrefix(controller.APIVersion, "batch/")
}
