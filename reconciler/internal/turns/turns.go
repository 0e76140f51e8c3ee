// Package turns keeps the work on one object apart. A controller's queue does that for its own reconciles, but
// a manager may have two controllers for one kind, such as one for each version, and both see every object.
package turns

import (
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

// Object is one object, in any version of its kind.
type Object struct {
	Kind schema.GroupKind
	Key  types.NamespacedName
}

// Locks has a lock for each object. The zero value has them all free.
type Locks struct {
	mu      sync.Mutex
	waiting map[Object][]func()
}

// TryLock takes an object for the caller. If it is taken, TryLock returns nil, and calls later once it is free.
func (l *Locks) TryLock(object Object, later func()) (unlock func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if waiting, taken := l.waiting[object]; taken {
		l.waiting[object] = append(waiting, later)
		return nil
	}
	if l.waiting == nil {
		l.waiting = map[Object][]func(){}
	}
	l.waiting[object] = nil
	return func() {
		l.mu.Lock()
		waiting := l.waiting[object]
		delete(l.waiting, object)
		l.mu.Unlock()
		for _, wake := range waiting {
			wake()
		}
	}
}
