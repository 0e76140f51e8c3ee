package drift

import (
	"maps"
	"slices"
	"strings"
	"unique"

	"k8s.io/apimachinery/pkg/types"

	"github.com/playloop-io/playloop/reconciler/internal/fingerprint"
	"github.com/playloop-io/playloop/reconciler/internal/inventory"
)

// follower is what is kept of one owner's inventory between its runs.
type follower struct {
	key types.NamespacedName
	uid types.UID

	// interests has the children that are not found through the owner on them, or that are terminating.
	interests  map[inventory.Key]interest
	references []inventory.Query
	seen       []fingerprint.Sum     // the versions of its references that the last run read
	managers   unique.Handle[string] // of its runs' writes, one on each line
	links      []inventory.Key       // where the index has it

	// Events lag behind writes, so the versions of the run before count too.
	own, earlier []fingerprint.Sum
	run          *openRun
}

type interest struct {
	level inventory.Interest
	uid   types.UID // empty if the run has not learnt it
}

// sighting is a transition, with who made it as one owner sees that.
type sighting struct {
	transition
	author author
}

type author uint8

const (
	stranger author = iota
	otherRun
	ownRun
)

// learn ends the run in progress, and keeps what its inventory says should be followed.
func (f *follower) learn(inv inventory.Inventory, rules rules, followed map[inventory.Key]bool) {
	before := f.interests
	f.seen, f.run, f.interests, f.references = f.run.seen, nil, nil, nil
	if inv.Unfinished { // it may not have reached all that it wants
		f.interests = maps.Clone(before)
		maps.DeleteFunc(f.interests, func(key inventory.Key, _ interest) bool { return inv.Entries[key] != nil })
	}
	if len(inv.Managers) > 0 {
		f.managers = unique.Make(strings.Join(inv.Managers, "\n"))
	}
	for key, e := range inv.Entries {
		now := interest{level: inv.InterestIn(e)}
		if e.Last != nil {
			now.uid = e.Last.UID
			if earlier := before[key]; earlier.uid == now.uid && !e.Deleted { // a run that finds nothing to change only reads
				now.level = max(now.level, earlier.level)
			}
		}
		namesOwner := e.Last != nil && inv.Owner.Owns(e.Last)
		switch {
		case now.level == inventory.None, inv.IsIncidental(e), !followed[key]:
		case namesOwner && e.Last.DeletionTimestamp == nil, !namesOwner && rules.ownedOnly:
		case f.interests == nil:
			f.interests = map[inventory.Key]interest{key: now}
		default:
			f.interests[key] = now
		}
	}
	if rules.References {
		f.references = slices.DeleteFunc(slices.Clone(inv.Queries), func(q inventory.Query) bool {
			e := inv.Entries[q.Key]
			return e != nil && (e.Written || e.Deleted) || !followed[q.Key]
		})
	}
}

func (f *follower) ownManagers() []string {
	if f.managers == (unique.Handle[string]{}) {
		return nil
	}
	return strings.Split(f.managers.Value(), "\n")
}
