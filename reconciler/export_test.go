package reconciler

import "reflect"

// Remembered counts what the ledger and the tracker hold of objects.
func (r *Reconciler) Remembered() int {
	r.ledger.mu.Lock()
	defer r.ledger.mu.Unlock()
	if len(r.ledger.entries) > 0 {
		return len(r.ledger.entries)
	}
	// With no entry left, nothing writes to the tracker, and this call orders us after the last that did.
	r.tracker.Forget(struct{ Namespace, Name string }{})
	tracker := reflect.ValueOf(r.tracker).Elem()
	return tracker.FieldByName("owners").Len() + tracker.FieldByName("readers").Len() + tracker.FieldByName("informers").Len()
}
