package children

import (
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/playloop-io/playloop/reconciler/internal/inventory"
)

// candidate is an object that carries an owner's label.
type candidate struct {
	inventory.Key
	place  place
	object *metav1.PartialObjectMetadata
}

func (c candidate) String() string { return inventory.Name(c.place.kind.Kind, c.Namespace, c.Name) }

// facts are what the filters know besides the candidate.
type facts struct {
	mark inventory.Mark
	// peers are the marks of other controllers that count as well.
	peers []inventory.Mark
	// run is empty when the owner is being deleted.
	run inventory.Inventory
	// doubt says why the run may have skipped a child, if it may.
	doubt string
	// userOf names another object whose run has asked for a child, if there is one.
	userOf func(inventory.Key) string
	// early means that other objects have not run since the start, so that userOf may miss a user.
	early bool
	// staying has the owner's other children that stay.
	staying []candidate
	// blind means that some of them could not be listed.
	blind bool
}

// A filter returns its reason to keep a child that the run did not use, or "".
type filter func(candidate, facts) string

// filters are all the reasons not to prune. One is enough.
var filters = []filter{
	unproven,
	markedToKeep,
	notOwnedAlone,
	helms,
	holdsData,
	holdsWhatIsInUse,
	usedByAnother,
	runInDoubt,
	tooEarly, // last, since it brings another run, which must be of use
}

func reasonToKeep(c candidate, f facts) string {
	for _, keeps := range filters {
		if reason := keeps(c, f); reason != "" {
			return reason
		}
	}
	return ""
}

// isInUse reports a child that the run has named in any request, or that one of its lists covers.
func isInUse(c candidate, run inventory.Inventory) bool {
	return run.Entries[c.Key] != nil ||
		slices.ContainsFunc(run.Queries, func(q inventory.Query) bool { return q.Covers(c.Key, c.object.Labels) })
}

func unproven(c candidate, f facts) string {
	proves := func(m inventory.Mark) bool { return m.ProofOn(&c.object.ObjectMeta, c.Key) != inventory.Unproven }
	if !proves(f.mark) && !slices.ContainsFunc(f.peers, proves) {
		return "its mark does not show that this controller made it"
	}
	return ""
}

func markedToKeep(c candidate, _ facts) string {
	if inventory.IsKept(&c.object.ObjectMeta) {
		return "it has " + inventory.KeepAnnotation
	}
	return ""
}

func notOwnedAlone(c candidate, f facts) string {
	for _, ref := range c.object.OwnerReferences {
		if ref.UID != f.mark.Owner.UID {
			return fmt.Sprintf("%s %s owns it too", ref.Kind, ref.Name)
		}
	}
	switch owner := f.mark.Owner; {
	case !owner.Owns(&c.object.ObjectMeta):
		return "its owner has been taken off"
	case owner.CanBeReferencedFrom(c.Namespace) && !owner.IsReferencedBy(&c.object.ObjectMeta):
		return "it has been released with " + inventory.KeepAnnotation
	}
	return ""
}

// helms keeps what Helm manages: a run that finds a release up to date touches none of it.
func helms(c candidate, _ facts) string {
	annotations := c.object.Annotations
	isRelease := c.object.Labels["owner"] == "helm" && strings.HasPrefix(c.Name, "sh.helm.release.")
	if isRelease || annotations["meta.helm.sh/release-name"] != "" || annotations["helm.sh/hook"] != "" {
		return "it belongs to a Helm release"
	}
	return ""
}

const (
	namespaces  = "namespaces"
	definitions = "customresourcedefinitions.apiextensions.k8s.io"
)

func holdsData(c candidate, _ facts) string {
	holders := []string{"persistentvolumeclaims", "persistentvolumes", namespaces, definitions}
	if slices.Contains(holders, c.Resource.String()) && c.object.Annotations[PruneAnnotation] != "true" {
		return `it may hold data, and goes only with the annotation ` + PruneAnnotation + `: "true"`
	}
	return ""
}

func (c candidate) isContainer() bool {
	return c.Resource.String() == namespaces || c.Resource.String() == definitions
}

func (c candidate) holds(key inventory.Key) bool {
	return c.Resource.String() == namespaces && key.Namespace == c.Name ||
		c.Resource.String() == definitions && key.Resource.String() == c.Name
}

func holdsWhatIsInUse(c candidate, f facts) string {
	if c.holds(inventory.Key{Namespace: f.mark.Owner.Key.Namespace}) {
		return "the object itself is in it"
	}
	if c.isContainer() && f.blind {
		return "not all that it may hold could be listed"
	}
	for key, e := range f.run.Entries {
		if c.holds(key) && !e.Deleted && !e.Absent {
			return "it holds something that the run uses"
		}
	}
	if slices.ContainsFunc(f.run.Queries, func(q inventory.Query) bool { return q.Name == "" && c.holds(q.Key) }) {
		return "the run lists what it holds"
	}
	for _, other := range f.staying {
		if c.holds(other.Key) {
			return "it holds " + other.String()
		}
	}
	return ""
}

func usedByAnother(c candidate, f facts) string {
	if user := f.userOf(c.Key); user != "" {
		return "the run of " + user + " uses it"
	}
	return ""
}

const othersHaveYetToRun = "other objects may use it, and have yet to run since the operator started"

func tooEarly(_ candidate, f facts) string {
	if f.early {
		return othersHaveYetToRun
	}
	return ""
}

func runInDoubt(_ candidate, f facts) string { return f.doubt }

// doubtAbout says why a run that succeeded may still have skipped the task that makes a child, or returns "".
func doubtAbout(run inventory.Inventory, fromTasks string) string {
	if fromTasks != "" {
		return fromTasks + ", and may have skipped it"
	}
	if len(run.Unanswered) > 0 {
		return "the API server did not answer all of the run's requests, so the run may have skipped it"
	}
	for _, e := range run.Entries {
		if !run.IsIncidental(e) && (e.Last != nil || e.Written || e.Existed || e.Deleted) {
			return ""
		}
	}
	return "the run touched no object, and may have skipped it"
}
