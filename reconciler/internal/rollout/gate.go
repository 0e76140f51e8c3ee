// Package rollout decides which objects a new revision may reach, so that a bad one stops after a few.
//
// There is no client, queue or clock here. What must outlast a restart is in a record, which the caller stores.
package rollout

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// rank is an object's place in the line of those that wait for the revision.
type rank int

const (
	harmed  rank = iota // an earlier revision has broken it
	ailing              // it does not work for a reason of its own
	working             // it has the most to lose
	ranks
)

type keys map[types.NamespacedName]struct{}

// Gate follows all the objects of one reconciler. It is safe for concurrent use.
type Gate struct {
	revision   string
	maxUnready int

	mu      sync.Mutex
	objects map[types.NamespacedName]*entry
	// unready has the objects that count against the revision, and waiting those that it has yet to reach.
	unready keys
	waiting [ranks]keys
	// reason is what held objects are told, or "" if that has to be worked out. It has been the same since reasonAt.
	reason   string
	reasonAt time.Time
}

type entry struct {
	record
	// admitted means that this process has let the object run, and so knows more than any watch tells it.
	admitted bool
	// arrived means that this process has brought it from another revision.
	arrived bool
	// running is for the revision's first run, during which even a broken object counts.
	running bool
	// generation and request are what the run in progress was given.
	generation int64
	request    string

	// absent is for an object that is paused or is being deleted, and so does not wait for its turn.
	absent            bool
	looksBroken, held bool
}

// NewGate returns the gate of a revision. Show it every object before the first call of Admit.
func NewGate(revision string, maxUnready int) *Gate {
	return &Gate{
		revision:   revision,
		maxUnready: maxUnready,
		objects:    map[types.NamespacedName]*entry{},
		unready:    keys{},
		waiting:    [ranks]keys{{}, {}, {}},
	}
}

// Observe takes a version of an object from a watch, which may lag behind what Admit has been given.
func (g *Gate) Observe(o Object) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if e := g.objects[o.Key]; e == nil || !e.admitted {
		g.observe(o)
	}
}

func (g *Gate) observe(o Object) *entry {
	e := g.objects[o.Key]
	_, isStored := o.stored()
	switch {
	case e == nil || e.UID != o.UID:
		e = &entry{record: recordOf(o, g.revision)}
		g.objects[o.Key] = e
	case isStored && !e.admitted: // the leader has written it, while this process stood by
		e.record = recordOf(o, g.revision)
	}
	e.looksBroken, e.absent = o.Status.IsBroken(), o.Paused || o.Deleting
	g.file(o.Key, e)
	return e
}

// Forget is for an object that is gone, or is no longer ours.
func (g *Gate) Forget(key types.NamespacedName) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.objects, key)
	g.file(key, nil)
}

// file puts an object into the set where it belongs, if any.
func (g *Gate) file(key types.NamespacedName, e *entry) {
	isReached := e != nil && e.Revision == g.revision
	for place, line := range g.waiting {
		line.set(key, e != nil && !isReached && !e.absent && e.rank() == rank(place))
	}
	if g.unready.set(key, isReached && e.counts()) {
		g.reason = ""
	}
}

func (k keys) set(key types.NamespacedName, in bool) (changed bool) {
	_, was := k[key]
	if in {
		k[key] = struct{}{}
	} else {
		delete(k, key)
	}
	return was != in
}

func (e *entry) rank() rank {
	switch {
	case e.State == trying:
		return harmed
	case e.State != ready, e.looksBroken:
		return ailing
	}
	return working
}

// stateOnArrival says whether the revision that reaches an object will be to blame if it does not work.
func (e *entry) stateOnArrival(children Children) state {
	if e.rank() == harmed || children == Healthy || children == Unjudged && e.rank() == working {
		return trying
	}
	return broken
}

func (e *entry) counts() bool {
	return e.running || e.State == trying || e.State == untried || e.State == ready && e.looksBroken && !e.admitted
}

// first returns the best rank in which an object waits, or ranks.
func (g *Gate) first() rank {
	for place, line := range g.waiting {
		if len(line) > 0 {
			return rank(place)
		}
	}
	return ranks
}

// room returns how many objects of the first rank may go. After a return to an old revision, an object
// that never left it must not keep it from those that the bad one has harmed.
func (g *Gate) room() int {
	if g.first() != harmed {
		return g.maxUnready - len(g.unready)
	}
	room := g.maxUnready
	for key := range g.unready {
		if g.objects[key].arrived {
			room--
		}
	}
	return room
}

// Holds reports whether an object must not run now.
// With asked, the caller knows of an edit that the object does not show.
func (g *Gate) Holds(o Object, asked bool) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.holds(g.observe(o), o, asked)
}

func (g *Gate) holds(e *entry, o Object, asked bool) bool {
	isItsTurn := e.rank() <= g.first() && g.room() > 0
	e.held = e.Revision != g.revision && !o.Paused && !asked && !e.isAsked(o) && !isItsTurn
	return e.held
}

// Admit comes before each run.
// Unless the object is held, it returns the record that must be stored before the run begins.
func (g *Gate) Admit(o Object, asked bool) (record string, admitted bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	e := g.observe(o)
	if g.holds(e, o, asked) {
		return "", false
	}
	if e.Revision != g.revision {
		e.State = e.stateOnArrival(o.Children)
		e.Revision, e.arrived, e.running = g.revision, true, true
	}
	e.running = e.running || e.counts() // until this run has shown more
	e.admitted, e.generation, e.request = true, o.Generation, o.requestSum()
	g.file(o.Key, e)
	return e.encode(), true
}

// Report follows a run that has ended, and each change of the children's health. It returns the record to store,
// or "" for an object that has not been admitted.
func (g *Gate) Report(key types.NamespacedName, works bool) (record string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	e := g.objects[key]
	if e == nil || !e.admitted {
		return ""
	}
	isRollingOut := g.first() < ranks
	switch {
	case works:
		e.State = ready
	case e.State == ready && isRollingOut:
		e.State = trying
	case e.State != trying && !isRollingOut:
		e.State = broken
	}
	e.running, e.Generation, e.Request = false, e.generation, e.request
	g.file(key, e)
	return e.encode()
}

// Next returns objects whose turn it is.
func (g *Gate) Next() (next []types.NamespacedName) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.first() == ranks {
		return nil
	}
	room := g.room()
	for key := range g.waiting[g.first()] {
		if len(next) >= room {
			break
		}
		next = append(next, key)
	}
	return next
}

// HasReached reports an object that has the revision.
func (g *Gate) HasReached(key types.NamespacedName) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	e := g.objects[key]
	return e != nil && e.Revision == g.revision
}

// IsHeld reports whether an object was held when the gate was last asked.
func (g *Gate) IsHeld(key types.NamespacedName) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	e := g.objects[key]
	return e != nil && e.held
}

// Notice is what a held object is told.
type Notice struct {
	Message string
	// IsSettled means that the message has held for so long that it is worth a write to each object that has an older one.
	IsSettled bool
	// AskAgain is the time after which the object should look for a newer message.
	AskAgain time.Duration
}

// Notice returns what held objects should say. The more of them there are, the longer a message takes to settle:
// to tell each of every step would take the square of their number in writes.
func (g *Gate) Notice(now time.Time) Notice {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.reason == "" {
		g.reason, g.reasonAt = g.explain(), now
	}
	count := len(g.waiting[harmed]) + len(g.waiting[ailing]) + len(g.waiting[working])
	patience := min(max(time.Duration(count)*100*time.Millisecond, time.Second), 10*time.Minute)
	return Notice{Message: g.reason, IsSettled: now.Sub(g.reasonAt) >= patience, AskAgain: patience}
}

func (g *Gate) explain() string {
	if g.first() < working && g.room() > 0 {
		return fmt.Sprintf("Revision %s goes first to objects that do not work: %s", g.revision, g.waiting[g.first()].some())
	}
	return fmt.Sprintf(
		"Revision %s waits until fewer than %d of the objects that it has reached are running, failed or unhealthy: %s",
		g.revision, g.maxUnready, g.unready.some(),
	)
}

func (k keys) some() string {
	const most = 5
	var names []string
	for key := range k {
		names = append(names, strings.TrimPrefix(key.String(), "/"))
	}
	slices.Sort(names)
	if len(names) > most {
		names = append(names[:most], fmt.Sprintf("and %d more", len(k)-most))
	}
	return strings.Join(names, ", ")
}
