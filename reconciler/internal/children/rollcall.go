package children

import (
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

// RollCall holds deletions back after a start. What an object uses is known only from its
// run, so a shared child would otherwise go or stay by the order in which the objects run.
type RollCall struct {
	// Wake is called for each object that has had to wait, at the end of the call.
	Wake func(types.NamespacedName)
	// Patience is how long objects wait while no answer comes. Then the call ends without those that are missing.
	Patience time.Duration

	mu               sync.Mutex
	missing, waiting sets.Set[types.NamespacedName]
	giveUp           *time.Timer // runs while an object waits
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

// Answer says that no more is to be learned of what an object uses.
func (c *RollCall) Answer(key types.NamespacedName) {
	c.mu.Lock()
	wasMissing := c.missing.Has(key)
	if c.missing.Delete(key); wasMissing && c.giveUp != nil {
		c.giveUp.Reset(c.Patience)
	}
	wasLast := wasMissing && len(c.missing) == 0
	c.mu.Unlock()
	if wasLast {
		c.end()
	}
}

func (c *RollCall) end() {
	c.mu.Lock()
	if c.giveUp != nil {
		c.giveUp.Stop()
	}
	woken := c.waiting
	c.missing, c.waiting, c.giveUp = nil, nil, nil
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

// wakeAtEnd wakes at once if the call has ended in the meantime.
func (c *RollCall) wakeAtEnd(key types.NamespacedName) {
	c.mu.Lock()
	ended := len(c.missing) == 0
	if !ended {
		if c.waiting.Insert(key); c.giveUp == nil {
			c.giveUp = time.AfterFunc(c.Patience, c.end)
		}
	}
	c.mu.Unlock()
	if ended {
		c.Wake(key)
	}
}
