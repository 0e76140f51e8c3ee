package reconciler

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/playloop-io/playloop/internal/failure"
	"github.com/playloop-io/playloop/reconciler/internal/drift"
	"github.com/playloop-io/playloop/reconciler/internal/inventory"
	"github.com/playloop-io/playloop/reconciler/internal/schedule"
	"github.com/playloop-io/playloop/runner"
)

// changed takes what the tracker reports of children and references.
func (r *Reconciler) changed(change drift.Change) {
	if r.observe(change.Owner, change.Event) {
		r.queue.add(change.Owner, 0)
	}
}

// observe hands an event to an object's schedule, and reports whether a reconcile
// should follow. An object that has no schedule yet will run in any case.
func (r *Reconciler) observe(key types.NamespacedName, event schedule.Event) (matters bool) {
	var (
		uid    types.UID
		notice schedule.Notice
	)
	r.memory.ifKnown(key, func(rec *record) {
		uid = rec.uid
		matters, notice = rec.schedule.Observe(event, time.Now())
	})
	if notice != 0 {
		reason, message := describeStreak(event, notice)
		r.announcer.About(inventory.Owner{Kind: r.kind, Key: key, UID: uid}).Warn(reason, message)
	}
	return matters
}

func describeStreak(event schedule.Event, notice schedule.Notice) (reason, message string) {
	if event.Cause.Reason == runner.Reference {
		return "BusyReference", event.Cause.Object + " keeps changing, so the runs that it brings now wait, for up to a minute"
	}
	undone := event.Cause.Object + " is deleted again after each repair"
	if event.Rival != "" {
		undone = event.Cause.Object + " is changed again after each repair, by the field manager " + event.Rival
	}
	if notice == schedule.Yielded {
		return "Contested", undone + ". It is not this object's own, so it is left as it is: let only one of the two write it"
	}
	return "Contested", undone + ". Repairs now wait, for up to a minute: stop that writer, or leave its fields to it"
}

func (r *Reconciler) notReleased(owner inventory.Owner, err error) {
	r.announcer.About(owner).Warn("NotReleased", failure.Message(err))
}
