package drift

import (
	"k8s.io/apimachinery/pkg/types"

	"github.com/playloop-io/playloop/reconciler/internal/fingerprint"
	"github.com/playloop-io/playloop/reconciler/internal/inventory"
)

// maxHeld bounds the changes by others that wait for the end of one run. Past it, a run follows in any case.
const maxHeld = 5000

// openRun is a run in progress. Only its inventory tells which changes matter, so they are held until it ends.
type openRun struct {
	seen       []fingerprint.Sum
	held       []sighting
	places     map[likeness]int // where held has the latest of each
	overflowed bool
}

const onlyTheFirst = -1

// likeness is what a series of sightings shares whose first and latest say all that those between do.
type likeness struct {
	object                        types.UID
	author                        author
	isNew, isDeletion, statusOnly bool
}

func (r *openRun) hold(s sighting, owner inventory.Owner) {
	if s.author == ownRun { // the run's own writes bound these
		if s.after == nil { // it may have asked for the object again
			r.held = append(r.held, s)
		}
		return
	}
	like := likeness{s.object().UID, s.author, s.before == nil, s.isDeletion(), s.isStatusOnlyFor(owner)}
	at, known := r.places[like]
	switch {
	case known && at == onlyTheFirst:
		r.places[like] = len(r.held)
		r.held = append(r.held, s)
	case known:
		r.held[at] = s
	case len(r.places) >= maxHeld:
		r.overflowed = true
	default:
		if r.places == nil {
			r.places = map[likeness]int{}
		}
		r.places[like] = onlyTheFirst
		r.held = append(r.held, s)
	}
}
