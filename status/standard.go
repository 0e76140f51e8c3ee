package status

import "cmp"

// Standard writes the Ready, Reconciling and Stalled conditions and
// status.observedGeneration, as kstatus, Flux, Helm and kubectl wait read them.
//
//	State                       Ready    Reconciling  Stalled  observedGeneration
//	a new generation runs       Unknown  True         absent   unchanged
//	pending, or will retry      False    True         absent   unchanged
//	a child is not healthy      False    True         absent   unchanged
//	succeeded                   True     absent       absent   the one that ran
//	terminal, or retries spent  False    absent       True     the one that ran
func Standard() Policy { return standard{} }

type standard struct{}

func (standard) Apply(status map[string]any, r Report) {
	if r.showPause(status) {
		return
	}
	working := func(ready, reason, message string) {
		r.set(status, "Ready", ready, reason, r.noted(message))
		r.set(status, "Reconciling", isTrue, reason, r.noted(message))
		remove(status, "Stalled")
	}
	settled := func(ready, reason, message string) {
		r.set(status, "Ready", ready, reason, r.noted(message))
		remove(status, "Reconciling")
		status["observedGeneration"] = r.Generation
	}
	because := func(usual string) string { return cmp.Or(r.Result.Reason, usual) }
	switch {
	case r.Phase == Running && hasRun(status, r.Generation):
		// The last outcome stays in view until there is a new one.
	case r.Phase == Running && r.Cleanup:
		working(isUnknown, "CleaningUp", "The cleanup is running")
	case r.Phase == Running:
		working(isUnknown, "Running", "A run is in progress")
	case r.Phase == Pending:
		working(isFalse, because("Pending"), cmp.Or(r.Message(), "The run is waiting"))
	case r.Phase == Failed:
		working(isFalse, because(r.failureReason()), r.Message())
	case r.Phase == Stalled:
		settled(isFalse, because(r.failureReason()), r.Message())
		r.set(status, "Stalled", isTrue, because(r.failureReason()), r.noted(r.Message()))
	case r.Phase == Succeeded && r.Cleanup:
		settled(isFalse, because("CleanedUp"), "The cleanup succeeded")
		remove(status, "Stalled")
	case r.Phase == Succeeded && r.Unhealthy != "":
		working(isFalse, "ChildNotReady", r.Unhealthy)
	case r.Phase == Succeeded:
		settled(isTrue, because("Succeeded"), cmp.Or(r.Message(), "The last run succeeded"))
		remove(status, "Stalled")
	}
}

func (standard) Succeeded(status map[string]any, generation int64) bool {
	return find(status, "Ready")["status"] == isTrue && hasRun(status, generation)
}

// hasRun reports whether Ready speaks of this generation. A schema may drop either place that says so.
func hasRun(status map[string]any, generation int64) bool {
	ready := find(status, "Ready")
	if observed, kept := ready["observedGeneration"]; kept {
		return observed == generation
	}
	return ready != nil && status["observedGeneration"] == generation
}
