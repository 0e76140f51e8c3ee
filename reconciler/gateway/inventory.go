package gateway

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/playloop-io/playloop/reconciler/internal/inventory"
	"github.com/playloop-io/playloop/reconciler/internal/sealed"
)

// Inventory is what a run has read and written. It is a plain value, which later requests do not change.
type Inventory struct{ sealedInventory }

type sealedInventory = sealed.Value[inventory.Inventory]

// Inventory returns what the run has touched so far. It can be called after Close.
func (s *Session) Inventory() Inventory { return Inventory{sealed.Seal(s.recorder.Inventory())} }

// Written returns the objects that the run has created, replaced or patched, and has not deleted again,
// whether or not that changed them. Its own object and Events are left out.
func (i Inventory) Written() (objects []corev1.ObjectReference) {
	run := sealed.Open(i)
	for _, e := range run.Entries {
		if e.Written && !e.Deleted && !run.IsIncidental(e) {
			objects = append(objects, corev1.ObjectReference{
				APIVersion: e.GroupVersionResource().GroupVersion().String(),
				Kind:       e.Kind,
				Namespace:  e.Namespace,
				Name:       e.Name,
			})
		}
	}
	slices.SortFunc(objects, func(a, b corev1.ObjectReference) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return objects
}
