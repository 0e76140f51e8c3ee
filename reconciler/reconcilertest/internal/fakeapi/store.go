package fakeapi

import (
	"strconv"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

type key struct {
	resource        schema.GroupResource
	namespace, name string
}

// store never changes an object that it holds, so readers need no copy.
type store struct {
	mu      *sync.Mutex
	objects map[key]*unstructured.Unstructured
	// history has every change. Each watch reads it at its own pace, so none can fall too far behind.
	history []change
	// grown is closed, and replaced, at each change.
	grown chan struct{}
}

// change has no before for a creation. For a deletion, after is the last state.
type change struct {
	key           key
	before, after *unstructured.Unstructured
	deleted       bool
}

// firstVersion is the resourceVersion of the empty store, since 0 means "any" to a client.
const firstVersion = 1

func newStore() store {
	return store{mu: &sync.Mutex{}, objects: map[key]*unstructured.Unstructured{}, grown: make(chan struct{})}
}

func (s *store) version() string { return strconv.Itoa(firstVersion + len(s.history)) }

// commit gives obj the next resourceVersion, and stores or deletes it. The caller holds the lock.
func (s *store) commit(at key, obj *unstructured.Unstructured, deleted bool) {
	s.history = append(s.history, change{at, s.objects[at], obj, deleted})
	obj.SetResourceVersion(s.version())
	if deleted {
		delete(s.objects, at)
	} else {
		s.objects[at] = obj
	}
	close(s.grown)
	s.grown = make(chan struct{})
}
