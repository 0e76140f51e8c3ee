package health

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/playloop-io/playloop/reconciler/internal/fingerprint"
	"github.com/playloop-io/playloop/reconciler/internal/finished"
	"github.com/playloop-io/playloop/reconciler/internal/inventory"
)

const (
	// Annotation has the [Record] of an object, as JSON.
	Annotation = "playloop.io/health"
	// WaitAnnotation exempts a child, if its value is "false".
	WaitAnnotation = "playloop.io/wait"
	// maxRecorded keeps the record well below the 256 KiB that an object's annotations may have.
	maxRecorded = 500
)

// Record names the children that count for an object, so that neither a restart nor a restore forgets one.
// Whoever may edit the object can forge it, so it decides nothing but that object's own status.
type Record struct {
	Stamp
	Children []recorded `json:"children"`
}

// Stamp stands for one spec of one object.
type Stamp struct {
	Name       string    `json:"name"`
	UID        types.UID `json:"uid"`
	Generation int64     `json:"generation"`
	// Spec is a hash of all but the metadata and the status. Unlike the two before, a restore leaves it as it is.
	Spec string `json:"spec"`
}

type recorded struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Resource   string `json:"resource"`
	// Namespace is nil for the object's own, so that it can be restored into another.
	Namespace *string `json:"namespace,omitempty"`
	Name      string  `json:"name"`
	Helm      bool    `json:"helm,omitempty"`
	// Failed has the reason for which a Job or a Pod has failed, which may be empty.
	Failed *string `json:"failed,omitempty"`
}

// Advance returns the stamp of obj, whose raw data is fields, and reports whether its spec differs from that of s.
func (s Stamp) Advance(obj client.Object, fields map[string]any) (next Stamp, edited bool) {
	if s.UID == obj.GetUID() && s.Generation == obj.GetGeneration() {
		return s, false
	}
	content := maps.Clone(fields)
	delete(content, "metadata")
	delete(content, "kind") // a typed object may lack it
	next = Stamp{
		Name:       obj.GetName(),
		UID:        obj.GetUID(),
		Generation: obj.GetGeneration(),
		Spec:       fmt.Sprintf("%016x", uint64(fingerprint.Content(content))),
	}
	return next, next.Spec != s.Spec
}

// RecordOn returns the record of obj, if it has one that can be read and is no copy of another object's.
func RecordOn(obj client.Object) (record Record, found bool) {
	err := json.Unmarshal([]byte(obj.GetAnnotations()[Annotation]), &record)
	if err != nil || record.Name != obj.GetName() {
		return Record{}, false
	}
	record.Children = slices.DeleteFunc(record.Children, func(r recorded) bool { return !r.isWellFormed() })
	record.Children = record.Children[:min(len(record.Children), maxRecorded)]
	return record, true
}

var (
	word       = regexp.MustCompile(`^[A-Za-z0-9][-A-Za-z0-9]{0,62}$`)
	apiVersion = regexp.MustCompile(`^([a-z0-9][-.a-z0-9]{0,252}/)?[a-z0-9][-a-z0-9]{0,62}$`)
	objectName = regexp.MustCompile(`^[^./%?#][^/%?#]{0,252}$`)
)

// isWellFormed keeps text of the object from steering a request anywhere but to one object.
func (r recorded) isWellFormed() bool {
	isWordOrEmpty := func(text *string) bool { return text == nil || *text == "" || word.MatchString(*text) }
	return apiVersion.MatchString(r.APIVersion) && word.MatchString(r.Kind) && word.MatchString(r.Resource) &&
		objectName.MatchString(r.Name) && isWordOrEmpty(r.Namespace) && isWordOrEmpty(r.Failed)
}

func (r Record) String() string {
	encoded, _ := json.Marshal(r) // plain fields
	return string(encoded)
}

// Recall takes the children of a record, and has all inspected.
func (h *Health) Recall(record Record, owner inventory.Owner, now time.Time) {
	for _, r := range record.Children {
		api, _ := schema.ParseGroupVersion(r.APIVersion) // it is well formed
		j := &judged{Child: Child{Kind: r.Kind, Helm: r.Helm}, due: now}
		j.Resource, j.Version = api.WithResource(r.Resource).GroupResource(), api.Version
		j.Namespace, j.Name = owner.Key.Namespace, r.Name
		if r.Namespace != nil {
			j.Namespace = *r.Namespace
		}
		if !owner.CanBeReferencedFrom(j.Namespace) {
			j.claimant = &owner
		}
		if r.Failed != nil {
			j.outcome = &finished.Outcome{Failed: true, Reason: *r.Failed}
		}
		if h.find(j.Child) == nil {
			h.children = append(h.children, j)
		}
	}
	h.sort()
}

// ToRecord returns what must be stored. A Job or a Pod that has succeeded is left out, since nothing can undo that.
func (h *Health) ToRecord(stamp Stamp, namespace string) Record {
	counting := slices.DeleteFunc(slices.Clone(h.children), func(j *judged) bool { return j.hasSucceeded() || j.unmarked })
	if len(counting) > maxRecorded { // those go last that the next run will show again
		isNamed := func(j *judged) bool { return !j.earlier && !j.Helm }
		named := slices.DeleteFunc(slices.Clone(counting), func(j *judged) bool { return !isNamed(j) })
		counting = append(slices.DeleteFunc(counting, isNamed), named...)[:maxRecorded]
	}
	record := Record{Stamp: stamp, Children: []recorded{}}
	for _, j := range counting {
		r := recorded{
			APIVersion: j.GroupVersionResource().GroupVersion().String(),
			Kind:       j.Kind,
			Resource:   j.Resource.Resource,
			Name:       j.Name,
			Helm:       j.Helm,
		}
		if j.Namespace != namespace {
			r.Namespace = new(j.Namespace)
		}
		if j.outcome != nil {
			r.Failed = new(word.FindString(j.outcome.Reason))
		}
		record.Children = append(record.Children, r)
	}
	return record
}
