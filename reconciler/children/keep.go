package children

import (
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/playloop-io/playloop/reconciler/internal/inventory"
)

// facts are what the filters know besides the candidate.
type facts struct {
	mark inventory.Mark
	evidence
	// most says how many children the run has left out, if that is most of them.
	most string
	// resumed means that most of the children that had been skipped are asked for again.
	resumed bool
	// orphaned and mayBeOrphaned are for an owner that is being deleted.
	orphaned, mayBeOrphaned bool
	// staying has the owner's other children that stay, and blind means that some could not be listed.
	staying []*candidate
	blind   bool
}

// keep is a reason not to prune a child. The zero value is none.
type keep struct {
	why, advice string
	// state is stored on the child, unless it is unknown.
	state state
}

const (
	sayThatYouMeanIt = `To have it pruned, annotate it with ` + PruneAnnotation + `="true"`
	deleteByHand     = "Delete it by hand if it should go"
)

// A filter returns its reason to keep a child that the run did not ask for.
type filter func(*candidate, facts) keep

var (
	// standingFilters keep a child whatever runs do.
	standingFilters = []filter{unproven, markedToKeep, crowded, notOwnedAlone, helms}
	// dropFilters are all the reasons not to prune after a run that need no request. One is enough.
	dropFilters = slices.Concat(standingFilters, []filter{
		neverRegular, runNotWhole, runMovedOn, mostOfThem, nothingTouched, holdsData,
	})
	// cleanupFilters are those for an owner that is being deleted.
	cleanupFilters = []filter{
		unprovenForAnyController,
		markedToKeep,
		crowded,
		notOwnedAlone,
		helms,
		orphaned,
		outlivesOwner,
	}
)

func reasonToKeep(filters []filter, c *candidate, f facts) keep {
	for _, keeps := range filters {
		if reason := keeps(c, f); reason.why != "" {
			return reason
		}
	}
	return keep{}
}

func unproven(c *candidate, f facts) keep {
	if c.isProven(f.mark) {
		return keep{}
	}
	return keep{why: "its mark does not show that this controller made it", advice: deleteByHand}
}

// unprovenForAnyController is for a cleanup, since the controllers of an object share one finalizer.
func unprovenForAnyController(c *candidate, f facts) keep {
	if isBound, _ := matches(f.mark, c.Key, c.meta()); isBound || c.isProven(f.mark) {
		return keep{}
	}
	_, f.mark.Controller = inventory.OriginOf(c.meta())
	return unproven(c, f)
}

func markedToKeep(c *candidate, _ facts) keep {
	if inventory.IsKept(c.meta()) {
		return keep{why: "it has " + inventory.KeepAnnotation, advice: deleteByHand}
	}
	return keep{}
}

func crowded(c *candidate, _ facts) keep {
	if inventory.IsCrowded(c.meta()) {
		return keep{why: fmt.Sprintf("more than %d objects have used it", inventory.MaxUsers), advice: deleteByHand}
	}
	return keep{}
}

// notOwnedAlone is about owners that no run has given the child. Further users are dealt with at the deletion.
func notOwnedAlone(c *candidate, f facts) keep {
	owner, child := f.mark.Owner, c.meta()
	switch stranger := owner.StrangerAmongOwnersOf(child); {
	case owner.IsUserOf(child):
	case stranger != nil:
		return keep{why: fmt.Sprintf("%s %s owns it too", stranger.Kind, stranger.Name), advice: deleteByHand}
	case !owner.Owns(child):
		return keep{why: "its owner has been taken off", advice: deleteByHand}
	case owner.CanBeReferencedFrom(c.Namespace) && !owner.IsReferencedBy(child):
		return keep{why: "it has been released with " + inventory.KeepAnnotation, advice: deleteByHand}
	}
	return keep{}
}

// helms keeps what Helm manages: a run that finds a release up to date touches none of it.
func helms(c *candidate, _ facts) keep {
	if isHelms(c.meta()) {
		return keep{why: "it belongs to a Helm release", advice: "It goes when the release drops it, or is uninstalled"}
	}
	return keep{}
}

func isHelms(child *metav1.ObjectMeta) bool {
	isRelease := child.Labels["owner"] == "helm" && strings.HasPrefix(child.Name, "sh.helm.release.")
	return isRelease || child.Annotations["meta.helm.sh/release-name"] != "" || child.Annotations["helm.sh/hook"] != ""
}

// stateOf takes a child for regular where an edit has dropped it before any run could confirm it.
func stateOf(c *candidate, f facts) state {
	stored := c.history(f.mark).state
	generation, controller := inventory.OriginOf(c.meta())
	switch {
	case slices.Contains(f.askedSince, c.object.UID):
		return stored
	case stored == unknown && f.killed != 0 && generation == f.killed: // its run was killed
		return regular
	case stored == unknown && controller == "" && f.editedWhileDown: // it has the mark of format version 2
		return regular
	case stored == skipped && f.resumed:
		return regular
	}
	return stored
}

func neverRegular(c *candidate, f facts) keep {
	if stateOf(c, f).wasRegular() || c.isMeantToGo() {
		return keep{}
	}
	why := "no two runs in a row have asked for it by name, so it may come from a task that runs only once"
	if len(f.gaps) > 0 {
		why += ", or that the last run did not reach (" + f.mask(f.gaps[0]) + ")"
	}
	return keep{why: why, advice: sayThatYouMeanIt, state: once}
}

func runNotWhole(c *candidate, f facts) keep {
	gap := c.history(f.mark).unexcused(f.gaps)
	if gap == "" {
		return keep{}
	}
	return keep{why: "the run may have skipped it: " + f.mask(gap), advice: "It goes once whole runs leave it out"}
}

func runMovedOn(c *candidate, f facts) keep {
	if !f.movedOn || !f.before.hasNamed(c.object.UID) || c.isMeantToGo() {
		return keep{}
	}
	const why = "the last run that asked for it also changed something, so it may come from a step that is now done"
	return keep{why: why, advice: sayThatYouMeanIt, state: once}
}

func mostOfThem(c *candidate, f facts) keep {
	switch state := stateOf(c, f); {
	case c.isMeantToGo(), state == data:
	case f.most != "":
		why := "the run left out " + f.most + ", and has more likely skipped its work than meant that"
		return keep{why: why, advice: sayThatYouMeanIt, state: skipped}
	case state == skipped:
		return keep{why: "a run left it out together with most of the others", advice: sayThatYouMeanIt, state: skipped}
	}
	return keep{}
}

// countMost returns how many children a run has left out, if that is over half of them, and of three kinds or more.
func countMost(leftOut []*candidate, named int, f facts) string {
	count, kinds := 0, sets.New[schema.GroupKind]()
	for _, c := range leftOut {
		// Those that are known as skipped count too, or a sweep that was cut off would leave the rest to be pruned.
		state := stateOf(c, f)
		if (state == regular || state == skipped) && reasonToKeep(standingFilters, c, f).why == "" {
			count++
			kinds.Insert(c.place.kind)
		}
	}
	if count <= named || kinds.Len() < 3 {
		return ""
	}
	return fmt.Sprintf("%d of the object's %d children", count, count+named)
}

func nothingTouched(c *candidate, f facts) keep {
	if touchedNothing(f.run) && !c.isMeantToGo() {
		const why = "the run touched no object except to delete it, and may have skipped its work"
		return keep{why: why, advice: sayThatYouMeanIt}
	}
	return keep{}
}

func holdsData(c *candidate, _ facts) keep {
	if c.HoldsData() && !c.isMeantToGo() {
		return keep{why: "it may hold data", advice: sayThatYouMeanIt, state: data}
	}
	return keep{}
}

func orphaned(_ *candidate, f facts) keep {
	if f.orphaned {
		return keep{why: "its owner was deleted with --cascade=orphan", advice: deleteByHand}
	}
	return keep{}
}

// outlivesOwner keeps data. A far Secret goes with its owner as a near one does, unless there is doubt.
func outlivesOwner(c *candidate, f facts) keep {
	_, controller := inventory.OriginOf(c.meta())
	isBound, _ := matches(f.mark, c.Key, c.meta())
	switch {
	case !c.HoldsData(), c.isMeantToGo() && !f.mayBeOrphaned:
	case f.mayBeOrphaned:
		const why = "it may hold data, and the operator did not see whether its owner was deleted with --cascade=orphan"
		return keep{why: why, advice: deleteByHand}
	case c.Resource.String() != "secrets":
		return keep{why: "it may hold data, and lacks " + PruneAnnotation, advice: deleteByHand}
	case controller == "" && !isBound: // it has a mark of format version 2, which does not tell of other users
		return keep{why: "it may hold data, and no run has asked for it since the upgrade", advice: deleteByHand}
	}
	return keep{}
}

func (c *candidate) isContainer() bool { return c.IsNamespace() || c.IsDefinition() }

func (c *candidate) holds(key inventory.Key) bool {
	return c.IsNamespace() && key.Namespace == c.Name || c.IsDefinition() && key.Resource.String() == c.Name
}

// holdsWhatIsInUse is for a Namespace or a CRD, once it is known what stays.
func holdsWhatIsInUse(c *candidate, f facts) keep {
	because := func(why string) keep { return keep{why: why, advice: "It goes once that has ended"} }
	if c.holds(inventory.Key{Namespace: f.mark.Owner.Key.Namespace}) {
		return keep{why: "the object itself is in it", advice: deleteByHand}
	}
	if c.isContainer() && f.blind {
		return because("not all that it may hold could be listed")
	}
	for key, e := range f.run.Entries {
		if c.holds(key) && !e.Deleted && !e.Absent {
			return because("it holds something that the run uses")
		}
	}
	if slices.ContainsFunc(f.run.Queries, func(q inventory.Query) bool { return q.Name == "" && c.holds(q.Key) }) {
		return because("the run lists what it holds")
	}
	for _, other := range f.staying {
		if c.holds(other.Key) {
			return because("it holds " + other.String())
		}
	}
	return keep{}
}
