// Package inventory is what one run touched, and whose each of those objects is.
//
// A gateway session fills an [Inventory] request by request, and hands it over
// when it closes. It is a plain value, with no client and no lock.
package inventory

import (
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

// Key is one object in any version or, with no name, the objects of a namespace or of all.
type Key struct {
	Resource        schema.GroupResource
	Namespace, Name string
}

// Address is a Key, with the version of the API through which it was reached.
type Address struct {
	Key
	Version string
}

// GroupVersionResource returns what a client needs.
func (a Address) GroupVersionResource() schema.GroupVersionResource {
	return a.Resource.WithVersion(a.Version)
}

// Query is a read, of one object or of many.
type Query struct {
	Key
	Selector labels.Selector
}

// Covers reports whether the query would return an object.
func (q Query) Covers(key Key, objectLabels map[string]string) bool {
	return q.Resource == key.Resource && (q.Namespace == "" || q.Namespace == key.Namespace) &&
		(q.Name == "" || q.Name == key.Name) && q.Selector.Matches(labels.Set(objectLabels))
}

// Entry is what a run did with one object that it named, and what it learnt of it.
type Entry struct {
	Address
	// Kind is empty if no answer has told it.
	Kind string
	// Last is the object as the server last showed it. It is nil if that is unknown, or the object is gone.
	Last *metav1.ObjectMeta
	// Absent means that the last answer was NotFound.
	Absent bool
	// Written means that the run has created or changed it, or has found that there was nothing to change.
	Written bool
	// Changed means that one of those writes has made a difference, or may have.
	Changed bool
	// Existed means that the run tried to create it, and it was there.
	Existed bool
	// Deleted means that the run has deleted it, and has not asked for it since.
	Deleted bool
	// Effect is for the people who read what a run has done. With Edited, Fields are those that it has changed.
	Effect Effect
	Fields []string

	created, deleted types.UID
}

// IsNew reports an object that the run has created. The entry may be nil.
func (e *Entry) IsNew() bool { return e != nil && e.Last != nil && e.Last.UID == e.created }

// Inventory is what a run touched. The zero value with an Owner is empty.
type Inventory struct {
	Owner Owner
	// Generation is that of the owner, and Cleanup says that the owner is being deleted.
	Generation int64
	Cleanup    bool

	Entries map[Key]*Entry
	// Queries are all reads, each once, whatever their answer.
	Queries []Query
	// Managers are the field managers of the run's writes.
	Managers []string
	// Unfinished means that the run has failed, or is pending.
	Unfinished bool
	// Refusals has the requests that were refused or not answered, the last time that the run sent them.
	// Each leads to the status code, which is zero without an answer.
	Refusals map[string]int
	// Unshared says why a child that the run shares with other objects may not last as long as it should.
	Unshared []string
	// Undecided says what the pruning of a dry run could not tell, and Guessed that all of it is uncertain.
	Undecided []string
	Guessed   bool
}

// Clone returns a copy that later requests do not change.
func (inv *Inventory) Clone() Inventory {
	clone := *inv
	clone.Refusals = maps.Clone(inv.Refusals)
	clone.Entries = make(map[Key]*Entry, len(inv.Entries))
	for key, e := range inv.Entries {
		clone.Entries[key] = new(*e)
	}
	return clone
}

// Touch notes a request that names an object, whatever its answer.
func (inv *Inventory) Touch(at Address) *Entry {
	if inv.Entries == nil {
		inv.Entries = map[Key]*Entry{}
	}
	if inv.Entries[at.Key] == nil {
		inv.Entries[at.Key] = &Entry{}
	}
	inv.Entries[at.Key].Address = at
	return inv.Entries[at.Key]
}

// Ask notes a read ahead of its answer.
func (inv *Inventory) Ask(q Query) {
	same := func(other Query) bool { return other.Key == q.Key && other.Selector.String() == q.Selector.String() }
	if !slices.ContainsFunc(inv.Queries, same) {
		inv.Queries = append(inv.Queries, q)
	}
}

// Read notes the answer to a read by name.
func (inv *Inventory) Read(at Address, object *metav1.PartialObjectMetadata) {
	e := inv.Touch(at)
	// To look at one's own child after deleting it may be all that asking for it again takes, as with apply.
	// It may also be a wait for its end, and then one more run does no harm, unless each run makes it anew.
	e.see(object)
	if e.Deleted && inv.Owner.Owns(e.Last) && e.created != object.UID {
		e.Deleted = false
	}
}

// Missing notes that an object is not there.
func (inv *Inventory) Missing(at Address) {
	e := inv.Touch(at)
	if e.Last != nil && e.Last.UID == e.deleted { // the run was only waiting for its end
		e.Deleted = true
	}
	e.Last, e.Absent = nil, true
}

// Wrote notes the answer to a create, a replacement or a patch.
func (inv *Inventory) Wrote(at Address, object *metav1.PartialObjectMetadata, created bool, manager string) {
	e := inv.Touch(at)
	e.Deleted = e.Deleted && e.created == object.UID // such as taking a finalizer off a scratch object
	if created {
		e.created = object.UID
	}
	e.Written = true
	e.see(object)
	if !slices.Contains(inv.Managers, manager) {
		inv.Managers = append(inv.Managers, manager)
	}
}

// Found notes a create that got AlreadyExists.
func (inv *Inventory) Found(at Address) {
	e := inv.Touch(at)
	e.Existed, e.Deleted, e.Absent = true, false, false
}

// Deleted notes the run's own deletion of an object.
func (inv *Inventory) Deleted(at Address, uid types.UID) {
	e := inv.Touch(at)
	e.noteDeletion()
	e.Deleted, e.Changed, e.deleted, e.Last = true, true, uid, nil
}

func (e *Entry) see(object *metav1.PartialObjectMetadata) {
	e.Last, e.Absent = &object.ObjectMeta, false
	if object.Kind != "" && object.Kind != "PartialObjectMetadata" {
		e.Kind = object.Kind
	}
}

// Answered notes that a request has had an answer on which a run can build.
func (inv *Inventory) Answered(request string) { delete(inv.Refusals, request) }

// Refused notes that it has not.
func (inv *Inventory) Refused(request string, code int) {
	if inv.Refusals == nil {
		inv.Refusals = map[string]int{}
	}
	inv.Refusals[request] = code
}

// IsEvent reports a Kubernetes Event, which is nobody's child.
func (k Key) IsEvent() bool {
	return k.Resource.Resource == "events" && (k.Resource.Group == "" || k.Resource.Group == "events.k8s.io")
}

// HoldsData reports a kind whose content a run cannot make again.
func (k Key) HoldsData() bool {
	switch k.Resource.String() {
	case "secrets", "persistentvolumeclaims", "persistentvolumes":
		return true
	case "volumesnapshots.snapshot.storage.k8s.io", "volumesnapshotcontents.snapshot.storage.k8s.io":
		return true
	}
	return k.IsNamespace() || k.IsDefinition()
}

// IsNamespace reports a Namespace, also under the name that OpenShift has for it.
func (k Key) IsNamespace() bool {
	return k.Resource.String() == "namespaces" || k.Resource.String() == "projects.project.openshift.io"
}

// IsDefinition reports a CRD.
func (k Key) IsDefinition() bool {
	return k.Resource.String() == "customresourcedefinitions.apiextensions.k8s.io"
}

// IsWorkload reports one of the built-in kinds that run Pods, and the Pod itself.
func (k Key) IsWorkload() bool {
	switch k.Resource.String() {
	case "pods", "replicationcontrollers", "jobs.batch", "cronjobs.batch", "deploymentconfigs.apps.openshift.io":
		return true
	case "deployments.apps", "statefulsets.apps", "daemonsets.apps", "replicasets.apps":
		return true
	}
	return false
}

// CanFinish reports a Job or a Pod.
func (k Key) CanFinish() bool {
	return k.IsJob() || k.Resource == schema.GroupResource{Resource: "pods"}
}

// IsJob reports a Job.
func (k Key) IsJob() bool {
	return k.Resource == schema.GroupResource{Group: "batch", Resource: "jobs"}
}

// IsIncidental reports an entry for an Event, or for the owner itself.
func (inv *Inventory) IsIncidental(e *Entry) bool {
	return e.IsEvent() || e.Last != nil && e.Last.UID == inv.Owner.UID
}

// WroteOwner reports a run that has changed its own object, or that object's status.
func (inv Inventory) WroteOwner() bool {
	for _, e := range inv.Entries {
		if e.Changed && e.Name == inv.Owner.Key.Name && e.Resource.Group == inv.Owner.Kind.Group {
			return true
		}
	}
	return false
}

// Interest is how much an object matters to a run's owner.
type Interest uint8

const (
	// None is for what was only read, and for what the run deleted.
	None Interest = iota
	// Presence is for what the run may make once it is gone: another object's child, or one that is terminating.
	Presence
	// Content is for what the run has made or changed.
	Content
)

// InterestIn says how much the object of an entry matters.
func (inv *Inventory) InterestIn(e *Entry) Interest {
	switch o := inv.Owner; {
	case e.Deleted:
		return None
	case e.Written, e.Last != nil && (o.Owns(e.Last) || HasManager(e.Last, o.Manager())):
		return Content
	case e.Existed, e.Last != nil && (e.Last.DeletionTimestamp != nil || o.isSomeRunsChild(e.Last)):
		return Presence
	}
	return None
}

// Name returns "Kind namespace/name", as messages name an object.
func Name(kind, namespace, name string) string {
	if namespace == "" {
		return kind + " " + name
	}
	return kind + " " + namespace + "/" + name
}
