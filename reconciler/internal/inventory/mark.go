package inventory

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/playloop-io/playloop/reconciler/internal/fingerprint"
)

const (
	// PlacesAnnotation says where an owner's children are: "ConfigMap,Deployment.apps,Secret/other".
	// Whoever edits the owner can forge it, so it never decides a deletion.
	PlacesAnnotation = "playloop.io/children"
	// Finalizer is on an owner while it may have children that the garbage collector does not know of.
	Finalizer = "playloop.io/children"
	// MarkLabel has the owner's UID. It only finds a child: controllers and people copy labels.
	MarkLabel = "playloop.io/owner"
	// MarkAnnotation proves that a run of that owner made this very object. It is "HASH:MANAGER".
	MarkAnnotation = "playloop.io/mark"
	// OriginAnnotation is "GENERATION:CONTROLLER". The generation is that of the owner when a run made the child,
	// and zero for a child that got its mark later.
	OriginAnnotation = "playloop.io/origin"
	// HistoryLabel says whether runs ask for the child regularly. It is a label because a change of
	// a Deployment's annotations gives it a new generation.
	HistoryLabel = "playloop.io/history"
)

// Mark is what a controller puts on the children of one owner.
//
// It goes into the request that creates a child, so that no kill can come between, and the child has no UID then.
// So it names the child's resource, namespace and name, which a copy elsewhere does not share, and the field
// manager that wrote it, which a copy in the same place does not have: whoever creates an object manages all of it.
type Mark struct {
	Owner      Owner
	Controller string
	Generation int64
}

// Proof is what a child's mark shows.
type Proof uint8

const (
	// Unproven is for no mark, another owner's, or a copy.
	Unproven Proof = iota
	// Provisional was put on before the server had chosen the name or the labels.
	Provisional
	// Proven needs no further write.
	Proven
)

func (m Mark) value(key Key, manager string) string {
	sum := fingerprint.Of(string(m.Owner.UID), m.Controller, key.Resource.String(), key.Namespace, key.Name, manager)
	return fmt.Sprintf("%016x:%s", uint64(sum), manager)
}

func withPrefix(key Key, generateName string) Key {
	key.Name = generateName + "*"
	return key
}

// Put marks the object in a request that creates it, under that request's field manager.
func (m Mark) Put(child *metav1.ObjectMeta, key Key, manager string) {
	if key.Name == "" {
		key = withPrefix(key, child.GenerateName)
	}
	metav1.SetMetaDataAnnotation(child, MarkAnnotation, m.value(key, manager))
	metav1.SetMetaDataAnnotation(child, OriginAnnotation, m.origin())
	// These two take the labels of their Pods if they have none, which a label of ours would prevent.
	inheritsLabels := key.Resource.String() == "jobs.batch" || key.Resource.String() == "replicationcontrollers"
	if len(child.Labels) > 0 || !inheritsLabels {
		metav1.SetMetaDataLabel(child, MarkLabel, string(m.Owner.UID))
	}
}

func (m Mark) origin() string { return fmt.Sprintf("%d:%s", m.Generation, m.Controller) }

// OriginOf returns what [OriginAnnotation] says. The controller is empty without it.
func OriginOf(child *metav1.ObjectMeta) (generation int64, controller string) {
	number, controller, _ := strings.Cut(child.Annotations[OriginAnnotation], ":")
	generation, _ = strconv.ParseInt(number, 10, 64)
	return generation, controller
}

// Patch returns the merge patch, for [OwnerManager], that completes a [Provisional] mark. Its UID refuses a namesake.
func (m Mark) Patch(child *metav1.ObjectMeta, key Key) []byte {
	patch, _ := json.Marshal(map[string]any{"metadata": map[string]any{ // plain fields
		"uid":         child.UID,
		"labels":      map[string]string{MarkLabel: string(m.Owner.UID)},
		"annotations": map[string]string{MarkAnnotation: m.value(key, OwnerManager)},
	}})
	return patch
}

// Renew marks a stored object, for a patch under [OwnerManager].
func (m Mark) Renew(child *metav1.ObjectMeta, key Key) {
	proof := m.ProofOn(child, key)
	if proof == Proven {
		return
	}
	if proof == Unproven {
		m.Generation = 0
		metav1.SetMetaDataAnnotation(child, OriginAnnotation, m.origin())
	}
	metav1.SetMetaDataLabel(child, MarkLabel, string(m.Owner.UID))
	metav1.SetMetaDataAnnotation(child, MarkAnnotation, m.value(key, OwnerManager))
}

// ProofOn says what the mark on a stored object shows.
func (m Mark) ProofOn(child *metav1.ObjectMeta, key Key) Proof {
	found := child.Annotations[MarkAnnotation]
	_, manager, _ := strings.Cut(found, ":")
	switch {
	case len(child.ManagedFields) > 0 && !HasManager(child, manager): // not every server keeps them
		return Unproven
	case found == m.value(key, manager) && child.Labels[MarkLabel] == string(m.Owner.UID):
		return Proven
	case found == m.value(key, manager), found == m.value(withPrefix(key, child.GenerateName), manager):
		return Provisional
	}
	return Unproven
}

// Fits reports an object of the owner's that has the mark, or may be given it for having been named by a run. To have
// read it is not enough where it has the mark of another address, as a copy does, or a reference that no run puts on.
func (m Mark) Fits(e *Entry) bool {
	child := e.Last
	if !m.Owner.IsOnlyOwnerOf(child) {
		return false
	}
	found := child.Annotations[MarkAnnotation]
	_, manager, _ := strings.Cut(found, ":")
	if e.Written || found == m.value(e.Key, manager) || m.ProofOn(child, e.Key) != Unproven {
		return true
	}
	isCopy := child.Labels[MarkLabel] == string(m.Owner.UID) && found != ""
	return !isCopy && (len(child.OwnerReferences) == 0 || isPlain(child.OwnerReferences[0]))
}

// KeepMark has a PUT or an apply leave the mark, whoever's it is.
func KeepMark(next, stored *metav1.ObjectMeta) {
	for _, key := range []string{MarkAnnotation, OriginAnnotation} {
		if value, ok := stored.Annotations[key]; ok {
			metav1.SetMetaDataAnnotation(next, key, value)
		}
	}
	for _, key := range []string{MarkLabel, HistoryLabel} {
		if value, ok := stored.Labels[key]; ok {
			metav1.SetMetaDataLabel(next, key, value)
		}
	}
}

// RemoveMark takes the mark off a child, whoever's it is.
func RemoveMark(child *metav1.ObjectMeta) {
	delete(child.Annotations, MarkAnnotation)
	delete(child.Annotations, OriginAnnotation)
	delete(child.Labels, MarkLabel)
	delete(child.Labels, HistoryLabel)
}
