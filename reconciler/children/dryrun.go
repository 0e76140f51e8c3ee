package children

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/playloop-io/playloop/reconciler/internal/inventory"
)

// followsEdit reports a status that was written for an earlier generation.
func followsEdit(status map[string]any, generation int64) bool {
	return slices.ContainsFunc(conditionsIn(status), func(condition map[string]any) bool {
		observed, _ := condition["observedGeneration"].(int64)
		return observed != 0 && observed < generation
	})
}

// leaveUndecided notes what a dry run cannot tell, so that nobody takes it for "no change".
func (s *sweep) leaveUndecided(format string, args ...any) {
	if s.dryRun {
		why := fmt.Sprintf(format, args...)
		s.recorder.Note(func(inv *inventory.Inventory) { inv.Undecided = append(inv.Undecided, why) })
	}
}

// previewSweep is a sweep under the name of the controller that has made the children. A preview may be made by
// another program than the operator, such as the command diff for an operator in Go.
func (s *sweep) previewSweep(ctx context.Context) {
	s.recoverPlaces(ctx)
	var stored []*candidate
	for _, where := range s.declared {
		found, _ := s.listIn(ctx, where) // the sweep tells of a failure
		stored = append(stored, found...)
	}
	stored = slices.DeleteFunc(stored, func(c *candidate) bool { return s.run.Entries[c.Key].IsNew() })

	controller, isSure := s.makerOf(stored)
	if controller != "" {
		s.mark.Controller = controller
	}
	s.sweep(ctx)

	isMarkedAndLeftOut := func(c *candidate) bool {
		return s.run.Entries[c.Key] == nil && c.object.Annotations[inventory.MarkAnnotation] != ""
	}
	switch {
	case controller == "" && slices.ContainsFunc(stored, isMarkedAndLeftOut):
		s.leaveUndecided("no pruning is shown, since the children were not made under the name %q, "+
			"and do not tell which other controller is the one that is previewed", s.mark.Controller)
	case !isSure && len(s.outcome.Pruned) > 0:
		s.leaveUndecided("the pruning that is shown is that of the controller %q, which has made the children: "+
			"it holds only if that is the one that is previewed", controller)
		s.recorder.Note(func(inv *inventory.Inventory) { inv.Guessed = true })
	}
}

// makerOf returns the controller that the run stands for, or "" if the children do not tell.
func (s *sweep) makerOf(stored []*candidate) (controller string, isSure bool) {
	all, ofNamed, ofWritten := sets.New[string](), sets.New[string](), sets.New[string]()
	for _, c := range stored {
		if c.isProven(s.mark) {
			return s.mark.Controller, true
		}
		other := s.mark
		_, other.Controller = inventory.OriginOf(c.meta())
		if other.Controller == "" || !c.isProven(other) {
			continue
		}
		all.Insert(other.Controller)
		if e := s.run.Entries[c.Key]; e != nil {
			ofNamed.Insert(other.Controller)
			if e.Written {
				ofWritten.Insert(other.Controller)
			}
		}
	}
	// Two controllers of one object may read each other's children, but would not both write one.
	for _, names := range []sets.Set[string]{ofWritten, ofNamed, all} {
		if names.Len() == 1 {
			return sets.List(names)[0], ofWritten.Len() == 1
		}
	}
	return "", false
}

// noteUseThatEnds is for a child that stays only as long as Pods run. Real pruning looks at it again, with no run.
func (s *sweep) noteUseThatEnds(c *candidate, u usage, why string) {
	usesIt := func(user *object) bool { return !isSpent(user) && refersTo(user.Object, c.place.kind.Kind, c.Name) }
	if !slices.ContainsFunc(u.remaining, usesIt) {
		s.leaveUndecided("%s is pruned later, once this has ended: %s", c, why)
	}
}
