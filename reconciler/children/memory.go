package children

import (
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/playloop-io/playloop/reconciler/internal/fingerprint"
	"github.com/playloop-io/playloop/reconciler/internal/inventory"
	"github.com/playloop-io/playloop/reconciler/internal/schedule"
)

// memory is what a Pruner knows of one object. All that keeps a child from being
// pruned is stored in the cluster, so to lose the memory only delays a deletion.
type memory struct {
	deletion deletion
	// killed is the generation whose run the operator's end has cut off. It is zero once a later run has succeeded.
	killed int64
	// askedSince has the children that failed runs have named since then.
	askedSince []types.UID
	// editedWhileDown means that the first run is for an edit, and that none has succeeded yet.
	editedWhileDown bool

	// children has all that may carry the owner's labels, if complete. While runs name them all, no list is needed.
	children []knownChild
	complete bool

	// declared and far are what the owner was last left with. A kubectl replace takes them off.
	declared places
	far      bool
	guessed  places // by Prepare, until the first sweep
	// mayHaveLostPlaces is for an owner that had run, and named no place, when it was first seen.
	mayHaveLostPlaces bool

	// last is the last run that succeeded, unless the object has been edited since.
	last *lastRun
	runs int // that have succeeded
	// explained means that someone has edited the object or asked for a run, and that none has succeeded since.
	explained bool
	// leftOut has the children that a whole run has left out, and that no run has named since.
	leftOut map[types.UID]omission

	told []fingerprint.Sum // the notices that the last sweep gave
	// unfinished is the evidence of a sweep that is to be tried again.
	unfinished *evidence
	retries    schedule.Steps
}

// knownChild has no UID until a run has seen the child.
type knownChild struct{ address, uid fingerprint.Sum }

type lastRun struct {
	generation int64
	named      []fingerprint.Sum // the UIDs of the children that it asked for
	gaps       []string          // as a history label has them
	// changed and changedOwner say whether it may have prepared the next run to do something else.
	changed, changedOwner bool
	// statusBefore stands for the status that it saw, if it has returned another.
	statusBefore fingerprint.Sum
	askedForMore bool
	// unseen means that it followed an edit, and that not all that it left out could be listed.
	unseen bool
	// alwaysNew means that each run since the extra one has made a new child, as with generateName.
	alwaysNew bool
}

// makesNewEachTime reports an object for which one more run would confirm no new child, and only make another.
func (r *lastRun) makesNewEachTime() bool { return r != nil && r.alwaysNew }

func (r *lastRun) hasNamed(uid types.UID) bool {
	return r != nil && slices.Contains(r.named, fingerprint.Of(string(uid)))
}

// omission is the first of the two runs that must leave a child out.
type omission struct {
	run int
	// secondAt is when another run begins to count as the second.
	secondAt time.Time
}

func newMemory(obj client.Object) *memory {
	current := statusOf(obj)
	hasRun := len(current) > 0 || obj.GetGeneration() > 1
	return &memory{killed: runningGeneration(current), mayHaveLostPlaces: hasRun && len(placesOn(obj)) == 0}
}

func statusOf(obj client.Object) map[string]any {
	fields, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(obj) // what has no JSON form has no status
	current, _ := fields["status"].(map[string]any)
	return current
}

func conditionsIn(status map[string]any) (conditions []map[string]any) {
	items, _ := status["conditions"].([]any)
	for _, item := range items {
		if condition, ok := item.(map[string]any); ok {
			conditions = append(conditions, condition)
		}
	}
	return conditions
}

// runningGeneration returns the generation of which the standard or the legacy conditions say that its run has begun.
func runningGeneration(status map[string]any) int64 {
	for _, c := range conditionsIn(status) {
		isStandard := c["type"] == "Ready" && c["status"] == "Unknown" && c["reason"] == "Running"
		isLegacy := c["type"] == "Running" && c["status"] == "True" && c["message"] == "Running reconciliation"
		if isStandard || isLegacy {
			generation, _ := c["observedGeneration"].(int64)
			return generation
		}
	}
	return 0
}

func addressSum(key inventory.Key) fingerprint.Sum {
	return fingerprint.Of(key.Resource.String(), key.Namespace, key.Name)
}

// remember notes a child. The UID may be empty.
func (m *memory) remember(key inventory.Key, uid types.UID) {
	child := knownChild{address: addressSum(key)}
	if uid != "" {
		child.uid = fingerprint.Of(string(uid))
	}
	at := slices.IndexFunc(m.children, func(c knownChild) bool { return c.address == child.address })
	if at < 0 {
		m.children = append(m.children, child)
	} else if uid != "" {
		m.children[at] = child
	}
}

func (m *memory) remembers(uid types.UID) bool {
	sum := fingerprint.Of(string(uid))
	return slices.ContainsFunc(m.children, func(c knownChild) bool { return c.uid == sum })
}

// isLostFrom reports an owner that lacks places, or the finalizer, that it was given.
func (m *memory) isLostFrom(owner client.Object) bool {
	if owner.GetDeletionTimestamp() != nil || len(m.declared) == 0 {
		return false
	}
	lacksFinalizer := m.far && !controllerutil.ContainsFinalizer(owner, inventory.Finalizer)
	return lacksFinalizer || len(m.declared.without(placesOn(owner))) > 0
}

func (m *memory) restoreTo(owner *unstructured.Unstructured) {
	if !m.isLostFrom(owner) {
		return
	}
	setPlaces(owner, placesOn(owner).with(m.declared...))
	if m.far {
		controllerutil.AddFinalizer(owner, inventory.Finalizer)
	}
}

// deletion is what has been seen of how an object was deleted. The sign
// of --cascade=orphan is a finalizer, which the garbage collector soon removes.
type deletion struct {
	mu        sync.Mutex
	wasAlive  bool
	witnessed bool // the watch has shown the version in which it began
	orphaning bool
}

// watch takes the versions of an object in their order.
func (d *deletion) watch(obj client.Object) {
	d.note(obj)
	d.mu.Lock()
	defer d.mu.Unlock()
	if obj.GetDeletionTimestamp() == nil {
		d.wasAlive = true
	} else {
		d.witnessed = d.wasAlive
	}
}

// note takes any version.
func (d *deletion) note(obj client.Object) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if obj.GetDeletionTimestamp() != nil && controllerutil.ContainsFinalizer(obj, metav1.FinalizerOrphanDependents) {
		d.orphaning = true
	}
}

func (d *deletion) seen() (witnessed, orphaning bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.witnessed, d.orphaning
}

func (d *deletion) hasSpentFinalizer(obj client.Object) bool {
	_, orphaning := d.seen()
	return orphaning && controllerutil.ContainsFinalizer(obj, inventory.Finalizer)
}
