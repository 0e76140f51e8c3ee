package reconciler

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/playloop-io/playloop/internal/failure"
	"github.com/playloop-io/playloop/internal/live"
)

// retryRecord is the wait before a record that could not be stored is tried again.
const retryRecord = 5 * time.Second

// annotate stores a record on obj unless it is there, and refreshes obj. An empty record takes the annotation off.
func (r *Reconciler) annotate(ctx context.Context, obj client.Object, key, record string) error {
	if obj.GetAnnotations()[key] == record {
		return nil
	}
	raw, err := live.EditMetadata(ctx, r.client, obj, func(raw *unstructured.Unstructured) {
		annotations := labels.Merge(raw.GetAnnotations(), labels.Set{key: record})
		if record == "" {
			delete(annotations, key)
		}
		raw.SetAnnotations(annotations)
	})
	switch {
	case err != nil:
		return failure.Explain(fmt.Errorf("writing the annotation %s: %w", key, err))
	case raw.GetGeneration() != obj.GetGeneration(): // the edit has a reconcile of its own
		return nil
	}
	return live.Store(raw, obj)
}
