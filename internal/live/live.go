// Package live reads and patches an object as the API server holds it, whatever its Go type.
package live

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"reflect"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Timeout bounds each request of Playloop's own, so that a reply that never comes holds no worker.
const Timeout = 15 * time.Second

// Get reads obj as raw data, which a manager's client takes from the API
// server and not from its cache. A namesake with another UID is NotFound.
func Get(ctx context.Context, c client.Client, obj client.Object) (*unstructured.Unstructured, error) {
	kind, err := c.GroupVersionKindFor(obj)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	raw := &unstructured.Unstructured{}
	raw.SetGroupVersionKind(kind)
	if err := c.Get(ctx, client.ObjectKeyFromObject(obj), raw); err != nil {
		return nil, err
	}
	if obj.GetUID() != "" && raw.GetUID() != obj.GetUID() {
		return nil, apierrors.NewNotFound(schema.GroupResource{Group: kind.Group, Resource: kind.Kind}, obj.GetName())
	}
	return raw, nil
}

// Edit calls try with raw data until it ends in no conflict, and returns that data.
// The first call gets a copy of obj if that is raw already: a typed one may have dropped fields.
func Edit(
	ctx context.Context, c client.Client, obj client.Object, try func(raw *unstructured.Unstructured, fresh bool) error,
) (*unstructured.Unstructured, error) {
	raw, given := obj.(*unstructured.Unstructured)
	if given {
		raw = ShareSpec(raw)
	}
	patience := wait.Backoff{Steps: 10, Duration: 2 * time.Millisecond, Factor: 2, Jitter: 0.5}
	err := retry.RetryOnConflict(patience, func() (err error) {
		if given {
			given = false
			err = try(raw, false)
			if !apierrors.IsConflict(err) {
				return err
			}
		}
		raw, err = Get(ctx, c, obj)
		if err != nil {
			return err
		}
		return try(raw, true)
	})
	return raw, err
}

// ShareSpec returns a copy of raw that has its own metadata and status, and shares the rest, which may be
// megabytes. Playloop itself changes only those two, and reads the rest of an object only before its run.
func ShareSpec(raw *unstructured.Unstructured) *unstructured.Unstructured {
	fields := maps.Clone(raw.Object)
	for _, own := range []string{"metadata", "status"} {
		if value, ok := fields[own]; ok {
			fields[own] = runtime.DeepCopyJSONValue(value)
		}
	}
	return &unstructured.Unstructured{Object: fields}
}

// Store overwrites obj with raw, which it may keep.
func Store(raw *unstructured.Unstructured, obj client.Object) error {
	if obj, ok := obj.(*unstructured.Unstructured); ok {
		obj.Object = raw.Object
		return nil
	}
	reflect.ValueOf(obj).Elem().SetZero()
	return runtime.DefaultUnstructuredConverter.FromUnstructured(raw.Object, obj)
}

// EditInPlace is [EditMetadata], and refreshes obj.
func EditInPlace(
	ctx context.Context, c client.Client, obj client.Object, change func(*unstructured.Unstructured),
) error {
	raw, err := EditMetadata(ctx, c, obj, change)
	if err != nil {
		return err
	}
	return Store(raw, obj)
}

// EditMetadata patches in what change does to the finalizers and annotations, if anything.
// The patch is under a lock, since it replaces the whole list.
func EditMetadata(
	ctx context.Context, c client.Client, obj client.Object, change func(*unstructured.Unstructured),
) (*unstructured.Unstructured, error) {
	return Edit(ctx, c, obj, func(raw *unstructured.Unstructured, _ bool) error {
		finalizers, annotations := raw.GetFinalizers(), raw.GetAnnotations()
		change(raw)
		metadata, changed := map[string]any{}, map[string]any{}
		for key := range annotations {
			changed[key] = nil
		}
		for key, value := range raw.GetAnnotations() {
			if old, had := annotations[key]; had && old == value {
				delete(changed, key)
			} else {
				changed[key] = value
			}
		}
		if len(changed) > 0 {
			metadata["annotations"] = changed
		}
		if !slices.Equal(finalizers, raw.GetFinalizers()) {
			metadata["finalizers"] = raw.GetFinalizers()
		}
		if len(metadata) == 0 {
			return nil
		}
		metadata["resourceVersion"] = raw.GetResourceVersion()
		patch, _ := json.Marshal(map[string]any{"metadata": metadata}) // plain fields
		ctx, cancel := context.WithTimeout(ctx, Timeout)
		defer cancel()
		return c.Patch(ctx, raw, client.RawPatch(types.MergePatchType, patch))
	})
}

// IsGone reports that no object of that kind and name exists or, given a UID, that it is another. In doubt, it is there.
func IsGone(
	ctx context.Context, reader client.Reader, mapper meta.RESTMapper,
	kind schema.GroupKind, key client.ObjectKey, uid types.UID,
) bool {
	mapping, err := mapper.RESTMapping(kind)
	if err != nil {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	found := &metav1.PartialObjectMetadata{}
	found.SetGroupVersionKind(mapping.GroupVersionKind)
	err = reader.Get(ctx, key, found)
	if err != nil {
		// A version that is not served is NotFound too, but names no object.
		status, _ := errors.AsType[*apierrors.StatusError](err)
		return apierrors.IsNotFound(err) && status != nil && !apierrors.IsUnexpectedServerError(status)
	}
	return uid != "" && found.UID != uid
}

// Client returns a client that writes through c, and gets from the API server however c is set up.
func Client(c client.Client, reader client.Reader) client.Client { return liveClient{c, reader} }

type liveClient struct {
	client.Client
	reader client.Reader
}

func (c liveClient) Get(ctx context.Context, key client.ObjectKey, obj client.Object, opts ...client.GetOption) error {
	return c.reader.Get(ctx, key, obj, opts...)
}
