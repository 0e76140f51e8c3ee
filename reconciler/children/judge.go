package children

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// secondRunAfter is the wait for the second run that must leave a child out, where nothing that a user did explains the first.
const secondRunAfter = 3 * time.Minute

// judge keeps or deletes each of the children that a list has found and the run has not named.
func (s *sweep) judge(ctx context.Context, found []*candidate) {
	leftOut := s.setNamedAside(ctx, found)
	f := facts{mark: s.mark, evidence: s.evidence}
	isSkipped := func(c *candidate) bool { return c.history(s.mark).state == skipped }
	f.resumed = s.returned > len(
		slices.DeleteFunc(slices.Clone(leftOut), func(c *candidate) bool { return !isSkipped(c) }),
	)
	f.most = countMost(leftOut, len(s.named), f)

	var going []*candidate
	omissions := map[types.UID]omission{}
	for _, c := range leftOut {
		if first, known := s.memory.leftOut[c.object.UID]; known {
			omissions[c.object.UID] = first
		}
		reason := reasonToKeep(dropFilters, c, f)
		if reason.why != "" {
			s.keep(ctx, c, reason)
			continue
		}
		if stateOf(c, f) == regular { // what made it count as such may not hold at the second run
			s.store(ctx, c, regular)
		}
		if s.isLeftOutTwice(c, omissions) {
			going = append(going, c)
		} else {
			s.staying = append(s.staying, c)
		}
	}
	s.remove(ctx, s.spareWhatIsInUse(ctx, going), dropFilters, f)

	if s.blind {
		maps.Copy(omissions, s.memory.leftOut)
	}
	s.memory.leftOut = nil
	if len(omissions) > 0 {
		s.memory.leftOut = omissions
	}
}

// setNamedAside returns the children that the run has left out. What has only copied the owner's label is no child.
func (s *sweep) setNamedAside(ctx context.Context, found []*candidate) (leftOut []*candidate) {
	for _, c := range found {
		isStranger := !c.place.shared && !s.mark.Owner.Owns(c.meta()) && !c.isProven(s.mark)
		switch e := s.run.Entries[c.Key]; {
		case isStranger:
		case e == nil:
			leftOut = append(leftOut, c)
		default:
			if e.Existed && e.Last == nil { // the run may not get it
				e.Last = c.meta()
				s.confirm(ctx, e, c.place)
			}
			delete(s.memory.leftOut, c.object.UID)
			s.staying = append(s.staying, c)
		}
	}
	return leftOut
}

// isLeftOutTwice notes the first run that leaves a child out, and asks for the second.
func (s *sweep) isLeftOutTwice(c *candidate, omissions map[types.UID]omission) bool {
	now := s.pruner.now()
	first, known := omissions[c.object.UID]
	if !known && s.wasLeftOutUnseen(c) {
		return true
	}
	if !known {
		first = omission{run: s.number, secondAt: now.Add(secondRunAfter)}
		if (s.explained || c.isMeantToGo()) && !s.extra {
			first.secondAt = now
		}
		omissions[c.object.UID] = first
	}
	isDue := !now.Before(first.secondAt)
	switch {
	case s.dryRun, first.run != s.number && (isDue || s.explained):
		return true
	case isDue:
		s.wantsRun = true
	case s.outcome.RunAfter == 0:
		s.outcome.RunAfter = first.secondAt.Sub(now)
	default:
		s.outcome.RunAfter = min(s.outcome.RunAfter, first.secondAt.Sub(now))
	}
	return false
}

// wasLeftOutUnseen reports a child that the run before has left out too, when it could not be listed.
func (s *sweep) wasLeftOutUnseen(c *candidate) bool {
	if !s.extra || !s.before.unseen || s.before.hasNamed(c.object.UID) {
		return false
	}
	return c.history(s.mark).excuses(s.before.gaps)
}

// keep tells why a child stays, once: a state that the child has already stands for an Event that has been given.
func (s *sweep) keep(ctx context.Context, c *candidate, reason keep) {
	s.staying = append(s.staying, c)
	isKnown := reason.state != unknown && reason.state == c.history(s.mark).state
	if isKnown && !s.dryRun {
		return
	}
	s.tellKept(c, reason)
	if reason.state != unknown && !s.run.Cleanup {
		s.store(ctx, c, reason.state)
	}
}

func (s *sweep) tellKept(c *candidate, reason keep) {
	notice := fmt.Sprintf("%s is no longer used, and is kept: %s. %s", c, reason.why, reason.advice)
	if s.isNews(notice) {
		s.outcome.Kept = append(s.outcome.Kept, notice)
	}
}

func (s *sweep) store(ctx context.Context, c *candidate, next state) {
	h := c.history(s.mark)
	h.state = next
	if s.before.hasNamed(c.object.UID) {
		h = h.excusing(s.before.gaps)
	}
	if err := s.edit(ctx, c, h.putOnFor(s.mark, c.Key)); client.IgnoreNotFound(err) != nil {
		s.fail(c.String()+" could not be marked for pruning", err)
	}
}
