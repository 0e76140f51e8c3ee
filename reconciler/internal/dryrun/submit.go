package dryrun

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	k8slabels "k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/playloop-io/playloop/internal/live"
)

// Submit returns what the API server would make of an object: of a new one, or of an edit of the one that has its name.
// Where the server cannot be trusted with a dry run, it is not asked.
func Submit(ctx context.Context, c client.Client, given *object, trusted bool) (*object, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*live.Timeout)
	defer cancel()
	judged, err := submit(ctx, c, given, trusted)
	// The server's words on an unknown field follow a dump of the object.
	if _, unknown, found := strings.Cut(fmt.Sprint(err), "strict decoding error: "); found {
		err = errors.New(unknown)
	}
	return judged, err
}

func submit(ctx context.Context, c client.Client, given *object, trusted bool) (*object, error) {
	wasRead := given.GetResourceVersion() != ""
	given.SetUID("")
	given.SetResourceVersion("")
	strict := client.FieldValidation(metav1.FieldValidationStrict)
	stored, err := live.Get(ctx, c, given)
	switch {
	case apierrors.IsNotFound(err) && trusted:
		return given, c.Create(ctx, given, client.DryRunAll, strict)
	case apierrors.IsNotFound(err):
		given.SetUID(uuid.NewUUID())
		return given, nil
	case err != nil:
		return nil, err
	case !trusted:
		return edited(stored, given, wasRead), nil
	}
	patch, err := difference(stored, edited(stored, given, wasRead))
	if err != nil || string(patch) == "{}" {
		return stored, err
	}
	return stored, c.Patch(ctx, stored, client.RawPatch(types.MergePatchType, patch), client.DryRunAll, strict)
}

// edited returns stored with all the content of given. Labels and annotations are replaced
// by those of an object that was read, and added to by those of a manifest, which has only some.
func edited(stored, given *unstructured.Unstructured, wasRead bool) *unstructured.Unstructured {
	next := &unstructured.Unstructured{Object: maps.Clone(given.Object)}
	next.Object["metadata"] = stored.DeepCopy().Object["metadata"]
	next.Object["status"] = stored.Object["status"]
	if stored.Object["status"] == nil {
		delete(next.Object, "status")
	}
	labels, annotations := given.GetLabels(), given.GetAnnotations()
	if !wasRead {
		labels = k8slabels.Merge(stored.GetLabels(), labels)
		annotations = k8slabels.Merge(stored.GetAnnotations(), annotations)
	}
	for field, values := range map[string]map[string]string{"labels": labels, "annotations": annotations} {
		unstructured.RemoveNestedField(next.Object, "metadata", field)
		if len(values) > 0 {
			_ = unstructured.SetNestedStringMap(next.Object, values, "metadata", field) // the metadata is a map
		}
	}
	return next
}
