package children

import (
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

// RollCall holds deletions back after a start. What an object uses is known only from its
// run, so a shared child would otherwise go or stay by the order in which the objects run.
type RollCall struct {
	// Wake is called for each object that has had to wait, once all have answered.
	Wake func(types.NamespacedName)

	mu               sync.Mutex
	missing, waiting sets.Set[types.NamespacedName]
}

// Expect adds an object that was there at the start.
func (c *RollCall) Expect(key types.NamespacedName) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.missing == nil {
		c.missing, c.waiting = sets.New[types.NamespacedName](), sets.New[types.NamespacedName]()
	}
	c.missing.Insert(key)
}

// Misses reports an object that has yet to answer.
func (c *RollCall) Misses(key types.NamespacedName) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.missing.Has(key)
}

// Answer says that an object has had its turn.
func (c *RollCall) Answer(key types.NamespacedName) {
	var woken sets.Set[types.NamespacedName]
	c.mu.Lock()
	if c.missing.Delete(key); len(c.missing) == 0 {
		woken, c.missing, c.waiting = c.waiting, nil, nil
	}
	c.mu.Unlock()
	for each := range woken {
		c.Wake(each)
	}
}

func (c *RollCall) missesOthersThan(key types.NamespacedName) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.missing) > 1 || len(c.missing) == 1 && !c.missing.Has(key)
}

// wakeAtEnd wakes at once if the last answer has come in the meantime.
func (c *RollCall) wakeAtEnd(key types.NamespacedName) {
	c.mu.Lock()
	ended := len(c.missing) == 0
	if !ended {
		c.waiting.Insert(key)
	}
	c.mu.Unlock()
	if ended {
		c.Wake(key)
	}
}
