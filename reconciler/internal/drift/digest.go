package drift

import (
	"slices"
	"strings"
	"time"
	"unique"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/playloop-io/playloop/reconciler/internal/fingerprint"
	"github.com/playloop-io/playloop/reconciler/internal/finished"
	"github.com/playloop-io/playloop/reconciler/internal/inventory"
)

// digest is all that a watch keeps of an object, so that its memory does not depend on the object's size.
type digest struct {
	metav1.PartialObjectMetadata
	content fingerprint.Sum
	// writers are the field managers that wrote last, one on each line. Their times are in whole seconds.
	writers unique.Handle[string]
	// outcome is nil unless it is a Job or a Pod that has finished.
	outcome *finished.Outcome
}

func (d *digest) DeepCopyObject() runtime.Object {
	return &digest{PartialObjectMetadata: *d.DeepCopy(), content: d.content, writers: d.writers, outcome: d.outcome}
}

// toDigest is an informer's transform, and so must accept its own output.
func toDigest(obj any) (any, error) {
	full, ok := obj.(*unstructured.Unstructured)
	if !ok {
		return obj, nil
	}
	d := &digest{content: fingerprint.Content(full.Object), writers: unique.Make(lastWriters(full))}
	d.Kind, d.outcome = full.GetKind(), finished.Of(full)
	d.ObjectMeta = metav1.ObjectMeta{
		Namespace: full.GetNamespace(), Name: full.GetName(), UID: full.GetUID(),
		ResourceVersion: full.GetResourceVersion(), DeletionTimestamp: full.GetDeletionTimestamp(),
		Labels: full.GetLabels(), OwnerReferences: full.GetOwnerReferences(),
	}
	delete(d.Labels, inventory.HistoryLabel)
	for key, value := range full.GetAnnotations() {
		switch key {
		case inventory.OwnerNameAnnotation,
			inventory.OwnerKindAnnotation,
			inventory.KeepAnnotation,
			inventory.CrowdedAnnotation:
			metav1.SetMetaDataAnnotation(&d.ObjectMeta, key, value)
		default:
			if inventory.IsUserKey(key) {
				metav1.SetMetaDataAnnotation(&d.ObjectMeta, key, "")
			}
		}
	}
	return d, nil
}

func lastWriters(obj *unstructured.Unstructured) string {
	var (
		latest  time.Time
		writers []string
	)
	managed, _, _ := unstructured.NestedFieldNoCopy(obj.Object, "metadata", "managedFields")
	entries, _ := managed.([]any)
	for _, entry := range entries {
		entry, _ := entry.(map[string]any)
		manager, _ := entry["manager"].(string)
		written, _ := entry["time"].(string)
		at, _ := time.Parse(time.RFC3339, written)
		if entry["subresource"] == "status" || at.Before(latest) {
			continue
		}
		if at.After(latest) {
			latest, writers = at, nil
		}
		writers = append(writers, manager)
	}
	return strings.Join(writers, "\n")
}

// rivals returns who wrote last, leaving out the run's own managers where someone else wrote in the same second.
func (d *digest) rivals(own []string) []string {
	writers := slices.Collect(strings.FieldsFuncSeq(d.writers.Value(), func(r rune) bool { return r == '\n' }))
	others := slices.DeleteFunc(slices.Clone(writers), func(name string) bool { return slices.Contains(own, name) })
	if len(others) > 0 {
		return others
	}
	return writers
}

func (d *digest) String() string { return inventory.Name(d.Kind, d.Namespace, d.Name) }

// transition is one change of a watched object. Before is nil if it is new, and after if it is gone.
type transition struct {
	resource      schema.GroupResource
	before, after *digest
}

// object returns the object's latest state.
func (t transition) object() *digest {
	if t.after != nil {
		return t.after
	}
	return t.before
}

func (t transition) key() inventory.Key {
	return inventory.Key{Resource: t.resource, Namespace: t.object().Namespace, Name: t.object().Name}
}

// isDeletion reports that the object has gone, or has begun to.
func (t transition) isDeletion() bool {
	return t.after == nil || t.before != nil && t.before.DeletionTimestamp == nil && t.after.DeletionTimestamp != nil
}

// isSpent reports a step in the removal of a Job or a Pod that has finished.
func (t transition) isSpent() bool {
	return t.object().outcome != nil && (t.after == nil || t.after.DeletionTimestamp != nil)
}

func (t transition) isStatusOnly() bool {
	return t.before != nil && !t.isDeletion() && t.before.content == t.after.content
}

func (t transition) isStatusOnlyFor(owner inventory.Owner) bool {
	return t.isStatusOnly() && !t.hasLost(owner)
}

// hasLost reports a child from which someone has taken an owner or a user. Its content does not show that.
func (t transition) hasLost(owner inventory.Owner) bool {
	names := func(d *digest) bool { return owner.Owns(&d.ObjectMeta) || owner.IsUserOf(&d.ObjectMeta) }
	return t.before != nil && t.after != nil && names(t.before) && !names(t.after) &&
		!inventory.IsCrowded(&t.after.ObjectMeta)
}

// version is what a run would have noted, had it made this change.
func (t transition) version() fingerprint.Sum {
	if t.isDeletion() {
		return fingerprint.Deletion(t.object().UID)
	}
	return fingerprint.Version(t.after.UID, t.after.ResourceVersion)
}

func (t transition) isCoveredBy(q inventory.Query) bool {
	return t.before != nil && q.Covers(t.key(), t.before.Labels) || t.after != nil && q.Covers(t.key(), t.after.Labels)
}
