package reconciler

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/playloop-io/playloop/internal/failure"
	"github.com/playloop-io/playloop/internal/live"
	"github.com/playloop-io/playloop/reconciler/internal/inventory"
)

// finalizersOn counts the author's finalizers on obj.
func (r *Reconciler) finalizersOn(obj client.Object) (count int) {
	for _, f := range r.options.Finalizers {
		if controllerutil.ContainsFinalizer(obj, f.Name()) {
			count++
		}
	}
	return count
}

func (r *Reconciler) hasCleanups(obj client.Object) bool {
	return r.finalizersOn(obj) > 0 || r.pruner != nil && controllerutil.ContainsFinalizer(obj, inventory.Finalizer)
}

func (r *Reconciler) lacksFinalizers(obj client.Object) bool {
	return !isDeleting(obj) && r.finalizersOn(obj) < len(r.options.Finalizers)
}

// hasStaleFinalizer reports the finalizer of pruning where nobody prunes any more. If it has come back
// after its removal, another operator prunes for this object, and it is left alone until the deletion.
func (r *Reconciler) hasStaleFinalizer(obj client.Object) (stale bool) {
	if r.pruner != nil || !controllerutil.ContainsFinalizer(obj, inventory.Finalizer) {
		return false
	}
	r.memory.of(obj, func(rec *record) { stale = !rec.droppedFinalizer || isDeleting(obj) })
	return stale && !r.siblings.pruneFor(r.kind.GroupKind(), obj)
}

// setFinalizers puts the finalizers on obj before any work, and takes that of pruning off when it is not needed.
func (r *Reconciler) setFinalizers(ctx context.Context, obj client.Object) error {
	if r.hasStaleFinalizer(obj) {
		drop := func(raw *unstructured.Unstructured) { controllerutil.RemoveFinalizer(raw, inventory.Finalizer) }
		if err := live.EditInPlace(ctx, r.client, obj, drop); err != nil {
			return failure.Explain(fmt.Errorf("removing the finalizer %s: %w", inventory.Finalizer, err))
		}
		r.memory.of(obj, func(rec *record) { rec.droppedFinalizer = true })
	}
	if r.pruner != nil {
		var missing []string
		if r.lacksFinalizers(obj) {
			for _, f := range r.options.Finalizers {
				missing = append(missing, f.Name())
			}
		}
		if err := r.pruner.Prepare(ctx, obj, missing...); err != nil {
			return err
		}
	}
	return r.options.Finalizers.Add(ctx, r.client, obj)
}
