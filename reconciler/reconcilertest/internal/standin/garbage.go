package standin

import (
	"context"
	"encoding/json"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/playloop-io/playloop/reconciler/reconcilertest/internal/apicall"
)

// hasLostItsOwners reports an object that the garbage collector would delete.
func (p *pass) hasLostItsOwners(ctx context.Context, obj Object) (bool, error) {
	for _, ref := range obj.GetOwnerReferences() {
		if slices.ContainsFunc(p.objects, func(o Object) bool { return o.GetUID() == ref.UID && !awaitsDependents(o) }) {
			return false, nil
		}
	}
	for _, ref := range obj.GetOwnerReferences() { // an owner may be older than the ledger
		owner, known, err := p.findOwner(ctx, obj.GetNamespace(), ref)
		if err != nil || !known || owner != nil && owner.GetUID() == ref.UID && !awaitsDependents(owner) {
			return false, err
		}
	}
	return len(obj.GetOwnerReferences()) > 0, nil
}

// findOwner reads what a reference names. As for the real collector, an owner of an unknown kind counts as there.
func (p *pass) findOwner(
	ctx context.Context, namespace string, ref metav1.OwnerReference,
) (owner *unstructured.Unstructured, known bool, err error) {
	kind := schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind)
	mapping, err := p.Mapper.RESTMapping(kind.GroupKind(), kind.Version)
	if err != nil {
		return nil, false, nil
	}
	if mapping.Scope.Name() == meta.RESTScopeNameRoot {
		namespace = ""
	} else if namespace == "" { // what is cluster-scoped cannot have such an owner, and is never collected
		return nil, false, nil
	}
	owner, err = p.Get(ctx, apicall.Call{Resource: mapping.Resource, Namespace: namespace, Name: ref.Name})
	return owner, true, err
}

func awaitsDependents(obj metav1.Object) bool {
	return obj.GetDeletionTimestamp() != nil && slices.Contains(obj.GetFinalizers(), metav1.FinalizerDeleteDependents)
}

func (p *pass) dependents(owner Object) (all []Object) {
	for _, obj := range p.objects {
		if slices.ContainsFunc(obj.GetOwnerReferences(), refersTo(owner)) {
			all = append(all, obj)
		}
	}
	return all
}

func refersTo(owner Object) func(metav1.OwnerReference) bool {
	return func(ref metav1.OwnerReference) bool { return ref.UID == owner.GetUID() }
}

// finishDeletion does the work of Kubernetes' own finalizers.
func (p *pass) finishDeletion(ctx context.Context, obj Object) error {
	finalizers := obj.GetFinalizers()
	if slices.Contains(finalizers, metav1.FinalizerOrphanDependents) {
		for _, dependent := range p.dependents(obj) {
			others := slices.DeleteFunc(dependent.GetOwnerReferences(), refersTo(obj))
			if err := p.patchMetadata(ctx, dependent, "ownerReferences", others); err != nil {
				return err
			}
		}
	}
	left := slices.DeleteFunc(obj.GetFinalizers(), func(name string) bool {
		switch name {
		case metav1.FinalizerOrphanDependents, "kubernetes.io/pvc-protection", "kubernetes.io/pv-protection":
			return true
		case metav1.FinalizerDeleteDependents:
			return !slices.ContainsFunc(p.dependents(obj), func(o Object) bool { return len(o.GetOwnerReferences()) == 1 })
		}
		return false
	})
	switch {
	case len(left) < len(finalizers):
		return p.setFinalizers(ctx, obj, left)
	case obj.Resource == namespaces:
		return p.emptyNamespace(ctx, obj)
	case obj.Resource == pods && len(left) == 0: // it waits for a kubelet
		return p.delete(ctx, obj)
	}
	return nil
}

func (p *pass) emptyNamespace(ctx context.Context, namespace Object) error {
	empty := true
	for _, obj := range p.objects {
		if obj.GetNamespace() != namespace.GetName() {
			continue
		}
		empty = false
		if obj.GetDeletionTimestamp() == nil {
			if err := p.delete(ctx, obj); err != nil {
				return err
			}
		}
	}
	held, _, _ := unstructured.NestedSlice(namespace.Object, "spec", "finalizers")
	if !empty || len(held) == 0 {
		return nil
	}
	p.wrote = true
	released := namespace.DeepCopy()
	unstructured.RemoveNestedField(released.Object, "spec", "finalizers")
	_, err := p.at(namespace).Update(ctx, released, metav1.UpdateOptions{}, "finalize")
	return err
}

func (p *pass) delete(ctx context.Context, obj Object) error {
	p.wrote = true
	return p.at(obj).Delete(ctx, obj.GetName(), metav1.DeleteOptions{
		Preconditions:      &metav1.Preconditions{UID: new(obj.GetUID())},
		PropagationPolicy:  new(metav1.DeletePropagationBackground),
		GracePeriodSeconds: new(int64(0)),
	})
}

func (p *pass) setFinalizers(ctx context.Context, obj Object, finalizers []string) error {
	return p.patchMetadata(ctx, obj, "finalizers", finalizers)
}

func (p *pass) patchMetadata(ctx context.Context, obj Object, field string, value any) error {
	p.wrote = true
	patch, err := json.Marshal(fields{"metadata": fields{"resourceVersion": obj.GetResourceVersion(), field: value}})
	if err != nil {
		return err
	}
	_, err = p.at(obj).Patch(ctx, obj.GetName(), types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}
