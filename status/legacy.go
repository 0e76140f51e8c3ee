package status

import "cmp"

// Legacy writes ansible-operator's Running, Successful and Failure conditions,
// with ansibleResult. It sets no status.observedGeneration: after a move back
// to ansible-operator that would lag, and kubectl wait would hang.
//
// Its empty reasons are refused by a schema made from metav1.Condition.
func Legacy() Policy { return legacy{} }

type legacy struct{}

func (l legacy) Apply(status map[string]any, r Report) {
	if r.showPause(status) {
		return
	}
	set := func(name, state, reason, message string) map[string]any {
		condition := r.set(status, name, state, reason, message)
		delete(condition, "ansibleResult")
		return condition
	}
	switch r.Phase {
	case Running:
		if l.Succeeded(status, r.Generation) {
			return
		}
		set("Running", isTrue, "Running", "Running reconciliation")
		r.turnFalse(status, "Successful")
	case Pending:
		set("Running", isTrue, "Running", r.noted(cmp.Or(r.Message(), "Running reconciliation")))
		set("Successful", isFalse, "", "")
		set("Failure", isFalse, "", "")
	case Succeeded:
		result := any(r.ansibleResult())
		if running := find(status, "Running"); running["reason"] == "Successful" && running["ansibleResult"] != nil {
			result = running["ansibleResult"] // a healthy generation ran again
		}
		set("Running", isTrue, "Successful", "Awaiting next reconciliation")["ansibleResult"] = result
		set("Successful", isTrue, "Successful", r.noted("Last reconciliation succeeded"))
		set("Failure", isFalse, "", "")
	case Failed, Stalled:
		set("Running", isFalse, "Running", "Running reconciliation")
		set("Successful", isFalse, "", "")
		set("Failure", isTrue, "Failed", r.noted(r.Message()))["ansibleResult"] = r.ansibleResult()
	}
}

func (legacy) Succeeded(status map[string]any, generation int64) bool {
	successful := find(status, "Successful")
	return successful["status"] == isTrue && successful["observedGeneration"] == generation
}

func (r Report) turnFalse(status map[string]any, name string) {
	if condition := find(status, name); condition != nil {
		reason, _ := condition["reason"].(string)
		message, _ := condition["message"].(string)
		r.set(status, name, isFalse, reason, message)
	}
}

// ansibleResult adds up all hosts. ansible-operator counts only localhost, and so shows zeros for a play on others.
func (r Report) ansibleResult() map[string]any {
	var ok, changed, skipped, failures int
	for _, host := range r.Result.Summary.Hosts {
		ok, changed, skipped = ok+host.OK, changed+host.Changed, skipped+host.Skipped
		failures += host.Failed + host.Unreachable
	}
	return map[string]any{
		"ok": int64(ok), "changed": int64(changed), "skipped": int64(skipped), "failures": int64(failures),
		"completion": r.Time.UTC().Format("2006-01-02T15:04:05.000000-07:00"),
	}
}
