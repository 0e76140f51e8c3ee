package fakeapi

import (
	"errors"
	"reflect"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/client-go/applyconfigurations"
	"k8s.io/client-go/kubernetes"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

// kind is one that is served.
type kind struct {
	schema.GroupVersionKind
	resource schema.GroupVersionResource
	// goType is nil for a kind that is known only as unstructured.
	goType                         reflect.Type
	builtIn, namespaced, hasStatus bool
}

// kindsOf returns the kinds that can be stored and listed.
func kindsOf(scheme *runtime.Scheme) map[schema.GroupVersionResource]*kind {
	kinds := map[schema.GroupVersionResource]*kind{}
	for gvk, goType := range scheme.AllKnownTypes() {
		if gvk.Version == runtime.APIVersionInternal || !scheme.Recognizes(gvk.GroupVersion().WithKind(gvk.Kind+"List")) {
			continue
		}
		if _, err := meta.Accessor(reflect.New(goType).Interface()); err != nil {
			continue
		}
		k := &kind{GroupVersionKind: gvk, goType: goType, builtIn: clientgoscheme.Scheme.Recognizes(gvk)}
		k.resource, _ = meta.UnsafeGuessKindToResource(gvk)
		k.namespaced = !clusterScoped()[goType] && gvk.Kind != "CustomResourceDefinition" && gvk.Kind != "APIService"
		_, k.hasStatus = goType.FieldByName("Status")
		if goType == reflect.TypeFor[unstructured.Unstructured]() {
			k.goType, k.hasStatus = nil, true
		}
		kinds[k.resource] = k
	}
	return kinds
}

// clusterScoped has the built-in types whose client takes no namespace. A scheme does not know, and a list would age.
var clusterScoped = sync.OnceValue(func() map[reflect.Type]bool {
	types := map[reflect.Type]bool{}
	for group := range reflect.TypeFor[kubernetes.Interface]().Methods() {
		for resource := range group.Type.Out(0).Methods() {
			if resource.Type.NumIn() > 0 || resource.Type.NumOut() != 1 {
				continue
			}
			if get, found := resource.Type.Out(0).MethodByName("Get"); found && get.Type.NumOut() == 2 {
				types[get.Type.Out(0).Elem()] = true
			}
		}
	}
	return types
})

// hasGeneration reports a kind that counts the edits of its spec.
func (k *kind) hasGeneration() bool {
	if !k.builtIn {
		return true
	}
	_, hasSpec := k.goType.FieldByName("Spec")
	if k.Group == "" {
		return k.Kind == "Pod" || k.Kind == "ReplicationController"
	}
	return hasSpec && k.Kind != "Lease" && !strings.HasPrefix(k.Group, "certificates.")
}

func (k *kind) empty() *unstructured.Unstructured {
	obj := &unstructured.Unstructured{}
	obj.SetGroupVersionKind(k.GroupVersionKind)
	return obj
}

// normalize drops what the kind's Go type has no field for, and refuses what has the wrong type, as a server does.
func (k *kind) normalize(obj *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	if k.goType == nil {
		return obj, nil
	}
	typed := reflect.New(k.goType).Interface()
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, typed); err != nil {
		return nil, err
	}
	if !k.builtIn { // a CRD's objects are stored as they are sent, with no zero values added
		return obj, nil
	}
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(typed)
	return &unstructured.Unstructured{Object: content}, err
}

var builtInSchemas = sync.OnceValue(func() managedfields.TypeConverter {
	return applyconfigurations.NewTypeConverter(clientgoscheme.Scheme)
})

// fieldManager is the API server's own, for the object or for its status.
func (k *kind) fieldManager(subresource string) (*managedfields.FieldManager, error) {
	types := managedfields.NewDeducedTypeConverter()
	if k.builtIn {
		types = builtInSchemas()
	}
	ignored := fieldpath.NewSet()
	if subresource == "status" {
		ignored = fieldpath.NewSet(fieldpath.MakePathOrDie("spec"), fieldpath.MakePathOrDie("metadata"))
	} else if k.hasStatus {
		ignored = fieldpath.NewSet(fieldpath.MakePathOrDie("status"))
	}
	filters := fieldpath.NewExcludeFilterSetMap(map[fieldpath.APIVersion]*fieldpath.Set{
		fieldpath.APIVersion(k.GroupVersion().String()): ignored,
	})
	only := oneVersion{k}
	return managedfields.NewDefaultCRDFieldManager(
		types, only, only, only, k.GroupVersionKind, k.GroupVersion(), subresource, filters)
}

// oneVersion stands for the conversion and the defaults of a kind, of which there are none here.
type oneVersion struct{ *kind }

func (oneVersion) Default(runtime.Object) {}

func (o oneVersion) New(schema.GroupVersionKind) (runtime.Object, error) { return o.empty(), nil }

func (oneVersion) ConvertToVersion(in runtime.Object, _ runtime.GroupVersioner) (runtime.Object, error) {
	return in, nil
}

func (oneVersion) Convert(_, _, _ any) error { return errors.ErrUnsupported }

func (oneVersion) ConvertFieldLabel(schema.GroupVersionKind, string, string) (string, string, error) {
	return "", "", errors.ErrUnsupported
}
