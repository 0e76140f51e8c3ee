// Package live reads and patches an object as the API server holds it, whatever its Go type.
package live

import (
	"context"
	"reflect"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Get reads obj as raw data, which a manager's client takes from the API
// server and not from its cache. A namesake with another UID is NotFound.
func Get(ctx context.Context, c client.Client, obj client.Object) (*unstructured.Unstructured, error) {
	kind, err := c.GroupVersionKindFor(obj)
	if err != nil {
		return nil, err
	}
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
func Edit(ctx context.Context, c client.Client, obj client.Object, try func(raw *unstructured.Unstructured, fresh bool) error) (*unstructured.Unstructured, error) {
	raw, given := obj.(*unstructured.Unstructured)
	raw = raw.DeepCopy()
	patience := wait.Backoff{Steps: 10, Duration: 2 * time.Millisecond, Factor: 2, Jitter: 0.5}
	err := retry.RetryOnConflict(patience, func() (err error) {
		if given {
			given = false
			if err = try(raw, false); !apierrors.IsConflict(err) {
				return err
			}
		}
		if raw, err = Get(ctx, c, obj); err != nil {
			return err
		}
		return try(raw, true)
	})
	return raw, err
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
