package reconciler

import (
	"reflect"
	"testing"
	"time"
)

// Remembered counts what the memory and the tracker hold of objects.
func (r *Reconciler) Remembered() int {
	r.memory.mu.Lock()
	defer r.memory.mu.Unlock()
	if len(r.memory.records) > 0 {
		return len(r.memory.records)
	}
	// With no entry left, nothing writes to the tracker, and this call orders us after the last that did.
	r.tracker.Forget(struct{ Namespace, Name string }{})
	tracker := reflect.ValueOf(r.tracker).Elem()
	index := tracker.FieldByName("index").Elem()
	return index.FieldByName("followers").Len() + index.FieldByName("byKey").Len() +
		tracker.FieldByName("informers").Len() + tracker.FieldByName("needs").Len()
}

// ShortenPatience has what happens after some time happen at once. It is not for a parallel test.
func ShortenPatience(t *testing.T) {
	for _, wait := range []*time.Duration{&runnerPatience, &sourcePatience, &firstProgress} {
		usual := *wait
		*wait = 50 * time.Millisecond
		t.Cleanup(func() { *wait = usual })
	}
}
