package fakeapi

import (
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/testing"
)

// store keeps the UID and the generation, which the fake client leaves alone.
type store struct{ testing.ObjectTracker }

func newStore(scheme *runtime.Scheme) store {
	return store{
		testing.NewFieldManagedObjectTracker(
			scheme, serializer.NewCodecFactory(scheme).UniversalDecoder(), managedfields.NewDeducedTypeConverter(),
		),
	}
}

func (s store) Create(
	resource schema.GroupVersionResource, obj runtime.Object, namespace string, opts ...metav1.CreateOptions,
) error {
	return s.ObjectTracker.Create(resource, s.stamp(resource, obj, namespace), namespace, opts...)
}

func (s store) Update(
	resource schema.GroupVersionResource, obj runtime.Object, namespace string, opts ...metav1.UpdateOptions,
) error {
	return s.ObjectTracker.Update(resource, s.stamp(resource, obj, namespace), namespace, opts...)
}

func (s store) Patch(
	resource schema.GroupVersionResource, obj runtime.Object, namespace string, opts ...metav1.PatchOptions,
) error {
	return s.ObjectTracker.Patch(resource, s.stamp(resource, obj, namespace), namespace, opts...)
}

func (s store) Apply(
	resource schema.GroupVersionResource, obj runtime.Object, namespace string, opts ...metav1.PatchOptions,
) error {
	if err := s.ObjectTracker.Apply(resource, obj, namespace, opts...); err != nil {
		return err
	}
	applied, err := s.Get(resource, namespace, obj.(metav1.Object).GetName())
	if err != nil || applied.(metav1.Object).GetUID() != "" {
		return err
	}
	return s.Update(resource, applied, namespace)
}

func (s store) stamp(resource schema.GroupVersionResource, obj runtime.Object, namespace string) runtime.Object {
	next := obj.(metav1.Object)
	stored, err := s.Get(resource, namespace, next.GetName())
	if err != nil || stored.(metav1.Object).GetUID() == "" {
		if next.SetUID(uuid.NewUUID()); specOf(obj) != nil {
			next.SetGeneration(1)
		}
		return obj
	}
	last := stored.(metav1.Object)
	next.SetUID(last.GetUID())
	next.SetGeneration(last.GetGeneration())
	if last.GetGeneration() > 0 &&
		(!reflect.DeepEqual(specOf(obj), specOf(stored)) || last.GetDeletionTimestamp() == nil && next.GetDeletionTimestamp() != nil) {
		next.SetGeneration(last.GetGeneration() + 1)
	}
	return obj
}

func specOf(obj runtime.Object) any {
	fields, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(obj)
	return fields["spec"]
}
