package reconciler

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/playloop-io/playloop/reconciler/internal/fingerprint"
	"github.com/playloop-io/playloop/reconciler/internal/once"
	"github.com/playloop-io/playloop/reconciler/internal/schedule"
)

// memory is what a reconciler knows of its objects between reconciles, since queue items carry only a name.
type memory struct {
	mu      sync.Mutex
	records map[types.NamespacedName]*record
}

type record struct {
	uid       types.UID
	schedule  schedule.State
	cancel    context.CancelCauseFunc // of the run in progress
	editedTo  int64                   // the latest generation that someone else has made
	deleting  bool
	gone      bool // it has been deleted, and no finalizer has held it
	unwritten *unwrittenStatus
	// droppedFinalizer is for a reconciler that does not prune, and has taken the finalizer of pruning off.
	droppedFinalizer bool
	// confirming stands for the outcome of a run that has asked for another at once, until that has ended.
	confirming fingerprint.Sum
	// retryPruning is when the pruning of the last run goes on, or zero.
	retryPruning time.Time
	// once is nil unless the object runs only once, and this process has stored that record or has found it finished.
	once *once.Record
	// wasSettled means that at the start, its status said that it had succeeded.
	wasSettled bool
	// toldOfHold is what it last said of why it is held.
	toldOfHold string
	// succeeded is what the last run said, if that has succeeded and Ready is now the children's to decide.
	succeeded *success
	// toldOfHealth is the last verdict on the children that needs no further Event, or nil.
	toldOfHealth *string
}

// with calls f on the record of a name, under the lock.
func (m *memory) with(key types.NamespacedName, f func(*record)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.records == nil {
		m.records = map[types.NamespacedName]*record{}
	}
	if m.records[key] == nil {
		m.records[key] = &record{}
	}
	f(m.records[key])
}

// ifKnown is [memory.with] for a name that has a record.
func (m *memory) ifKnown(key types.NamespacedName, f func(*record)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if rec := m.records[key]; rec != nil {
		f(rec)
	}
}

// of is [memory.with] for an object, which starts afresh if it has taken over a name.
func (m *memory) of(obj client.Object, f func(*record)) {
	m.with(client.ObjectKeyFromObject(obj), func(rec *record) {
		if rec.uid != obj.GetUID() {
			*rec = record{uid: obj.GetUID()}
		}
		f(rec)
	})
}

// each is [memory.with] for every record.
func (m *memory) each(f func(types.NamespacedName, *record)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for key, rec := range m.records {
		f(key, rec)
	}
}

// forget returns the UID that a name had.
func (m *memory) forget(key types.NamespacedName) (uid types.UID) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if rec := m.records[key]; rec != nil {
		uid = rec.uid
	}
	delete(m.records, key)
	return uid
}
