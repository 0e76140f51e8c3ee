package drift

import (
	"fmt"
	"slices"
	"strings"

	"github.com/playloop-io/playloop/reconciler/internal/inventory"
	"github.com/playloop-io/playloop/reconciler/internal/schedule"
	"github.com/playloop-io/playloop/runner"
)

// judge appends the change that a sighting is for an owner, if it is one.
func (x *index) judge(changes []Change, f *follower, s sighting) []Change {
	if x.isAsMeant(f, s) {
		return changes
	}
	event, counts := x.asDrift(f, s)
	if !counts || event.StatusOnly {
		if read, covered := asReference(f, s); covered && (!counts || !read.StatusOnly) {
			event, counts = read, true
		}
	}
	if !counts {
		return changes
	}
	return append(changes, Change{Owner: f.key, Event: event})
}

// isAsMeant reports the removal of a Job or a Pod that has done its work. To make it again would repeat that work.
func (x *index) isAsMeant(f *follower, s sighting) bool {
	if !s.isSpent() || x.rules.everyChange || s.author == ownRun { // a run that deletes it may be about to make the next
		return false
	}
	// The work for an earlier object of this name is not this one's.
	isNamesake := func(o inventory.Owner) bool { return o.Key == f.key && o.UID != f.uid }
	return !slices.ContainsFunc(x.referencedBy(s.object()), isNamesake)
}

func (x *index) asDrift(f *follower, s sighting) (event schedule.Event, counts bool) {
	if s.before == nil || x.rules.IgnoreChildren {
		return event, false
	}
	owner, wanted := x.ownerOf(f), f.interests[s.key()]
	if wanted.uid != "" && wanted.uid != s.before.UID {
		wanted = interest{}
	}
	owned, gone := owner.Owns(&s.before.ObjectMeta), s.after == nil
	switch {
	case gone && wanted.level != inventory.None: // even if the run deleted it: it has asked for it since
		counts = true
	case s.author == ownRun:
	case owned:
		counts = true
	case gone: // a child of an earlier object of this name, which the run may have found in a list
		counts = slices.ContainsFunc(x.referencedBy(s.before), func(o inventory.Owner) bool { return o.Key == f.key })
	case wanted.level != inventory.None && s.hasLost(owner):
		counts = true
	case wanted.level == inventory.Content:
		// If two runs want different things, only an owner insists. Otherwise they would take turns for ever.
		counts = s.author == stranger || s.isStatusOnlyFor(owner)
	}

	name := s.object().String()
	event = schedule.Event{
		Cause:      runner.Cause{Reason: runner.Drift, Object: name},
		StatusOnly: s.isStatusOnlyFor(owner),
		Subject:    name,
	}
	var rivals []string
	if counts && !s.isDeletion() {
		rivals = s.after.rivals(f.ownManagers())
		event.Rival = strings.Join(rivals, ", ")
	}
	switch {
	case gone && !owned: // whoever has won the fight for it, it is now free to be made
		event.Subject += ", gone"
	case owned:
		event.Claim = schedule.Ours
	case len(s.before.OwnerReferences) > 0, s.before.Annotations[inventory.OwnerKindAnnotation] != "",
		slices.ContainsFunc(rivals, func(m string) bool { return inventory.IsRunManager(m) && m != owner.Manager() }):
		event.Claim = schedule.Theirs
	default:
		event.Claim = schedule.Nobodys
	}
	return event, counts
}

func asReference(f *follower, s sighting) (event schedule.Event, counts bool) {
	if s.author == ownRun || slices.Contains(f.seen, s.version()) {
		return event, false
	}
	for _, q := range f.references {
		// An object that was read by name may have been read for its status.
		statusOnly := s.isStatusOnly() && q.Name == ""
		if s.isCoveredBy(q) && (!counts || !statusOnly) {
			cause := runner.Cause{Reason: runner.Reference, Object: s.object().String()}
			event, counts = schedule.Event{Cause: cause, StatusOnly: statusOnly, Subject: fmt.Sprint(q.Key)}, true
		}
	}
	return event, counts
}
