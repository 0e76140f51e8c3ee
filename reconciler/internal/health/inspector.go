package health

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/playloop-io/playloop/internal/failure"
	"github.com/playloop-io/playloop/reconciler/internal/inventory"
	"github.com/playloop-io/playloop/reconciler/internal/kinds"
)

const (
	inspectTimeout = 15 * time.Second
	// podSample is how many of a workload's Pods are searched for a cause.
	podSample = 200
)

// Inspector reads children as the operator, and judges them. A watch keeps only a digest, so it tells when to look.
type Inspector struct {
	Client    dynamic.Interface
	Discovery rest.Interface
	Mapper    meta.RESTMapper
	// Overrule is the author's function, or nil.
	Overrule func(*unstructured.Unstructured) (problem string, judged bool)

	hasStatus sync.Map // of schema.GroupVersionResource
}

// Child is something that a run wrote, and whose health counts.
type Child struct {
	inventory.Address
	Kind string
}

func (c Child) String() string { return inventory.Name(c.Kind, c.Namespace, c.Name) }

// Finding is what an inspection has shown.
type Finding struct {
	// Problem is empty for a healthy child.
	Problem string
	Missing bool
	// Unknown means that the child could not be read, for a reason that may pass.
	Unknown bool
}

// ChildrenOf returns what a run wrote, leaving out kinds such as ConfigMap that are healthy by being there.
func (i *Inspector) ChildrenOf(ctx context.Context, run inventory.Inventory) (children []Child) {
	for _, e := range run.Entries {
		if run.IsIncidental(e) || e.Deleted || !e.Existed && run.InterestIn(e) != inventory.Content {
			continue
		}
		kind, err := i.Mapper.KindFor(e.GroupVersionResource())
		isThere := !e.Absent && (e.Last == nil || e.Last.DeletionTimestamp == nil)
		if err != nil || !isThere || i.Overrule != nil || !kinds.IsBuiltIn(kind) || i.servesStatus(ctx, e.Address) {
			children = append(children, Child{e.Address, cmp.Or(kind.Kind, e.Kind, e.Resource.Resource)})
		}
	}
	return children
}

// servesStatus reports a resource with a status subresource. In doubt, it has one.
func (i *Inspector) servesStatus(ctx context.Context, at inventory.Address) bool {
	resource := at.GroupVersionResource()
	if known, ok := i.hasStatus.Load(resource); ok {
		return known.(bool)
	}
	ctx, cancel := context.WithTimeout(ctx, inspectTimeout)
	defer cancel()
	served, err := kinds.Served(ctx, i.Discovery, resource.GroupVersion())
	if err != nil {
		return true
	}
	has := slices.ContainsFunc(
		served,
		func(r metav1.APIResource) bool { return r.Name == resource.Resource+"/status" },
	)
	i.hasStatus.Store(resource, has)
	return has
}

// Inspect reads a child, and judges it.
func (i *Inspector) Inspect(ctx context.Context, c Child) (found Finding) {
	ctx, cancel := context.WithTimeout(ctx, inspectTimeout)
	defer cancel()
	defer func() {
		if value := recover(); value != nil {
			found = Finding{Problem: fmt.Sprint("judging its health panicked: ", value)}
		}
	}()
	child, err := i.read(ctx, c.Address)
	switch {
	case apierrors.IsNotFound(err):
		return Finding{Problem: "it is missing", Missing: true}
	case err != nil:
		return Finding{Problem: "it cannot be read: " + failure.Explain(err).Error(), Unknown: !apierrors.IsForbidden(err)}
	}
	if i.Overrule != nil {
		if problem, judged := i.Overrule(child.DeepCopy()); judged {
			return Finding{Problem: problem}
		}
	}
	kind := child.GroupVersionKind()
	problem := problemOf(child, !kinds.IsBuiltIn(kind) && i.servesStatus(ctx, c.Address))
	switch {
	case problem == "", child.GetDeletionTimestamp() != nil:
	case kind.GroupKind() == claim:
		problem = i.claimProblem(ctx, child, problem)
	case kind.GroupKind() == pod:
		problem = sentence(problem, troubleOf(child.Object))
	default:
		problem = sentence(problem, i.troubleBelow(ctx, child))
	}
	return Finding{Problem: problem}
}

// read makes do with the right to list, which the watches need in any case.
func (i *Inspector) read(ctx context.Context, at inventory.Address) (*unstructured.Unstructured, error) {
	objects := i.Client.Resource(at.GroupVersionResource()).Namespace(at.Namespace)
	object, err := objects.Get(ctx, at.Name, metav1.GetOptions{})
	if !apierrors.IsForbidden(err) {
		return object, err
	}
	byName := fields.OneTermEqualSelector("metadata.name", at.Name)
	all, listErr := objects.List(ctx, metav1.ListOptions{FieldSelector: byName.String()})
	switch {
	case listErr != nil:
		return nil, err
	case len(all.Items) == 0:
		return nil, apierrors.NewNotFound(at.Resource, at.Name)
	default:
		return &all.Items[0], nil
	}
}

// claimProblem lets a claim pass that is bound only once a Pod uses it.
func (i *Inspector) claimProblem(ctx context.Context, claim *unstructured.Unstructured, problem string) string {
	name := text(claim.Object, "spec", "storageClassName")
	hasConsumer := claim.GetAnnotations()["volume.kubernetes.io/selected-node"] != ""
	if name == "" || hasConsumer || text(claim.Object, "status", "phase") != "Pending" {
		return problem
	}
	classes := schema.GroupResource{Group: "storage.k8s.io", Resource: "storageclasses"}
	class, err := i.read(ctx, inventory.Address{Key: inventory.Key{Resource: classes, Name: name}, Version: "v1"})
	switch {
	case err != nil:
		return sentence(problem, failure.Explain(err).Error())
	case text(class.Object, "volumeBindingMode") == "WaitForFirstConsumer":
		return ""
	}
	return problem
}

// troubleBelow names the first of a workload's Pods that knows a cause. Without the right to list them, there is none.
func (i *Inspector) troubleBelow(ctx context.Context, workload *unstructured.Unstructured) string {
	var selector metav1.LabelSelector
	given, _, _ := unstructured.NestedMap(workload.Object, "spec", "selector")
	if workload.GetNamespace() == "" || runtime.DefaultUnstructuredConverter.FromUnstructured(given, &selector) != nil {
		return ""
	}
	selected, err := metav1.LabelSelectorAsSelector(&selector)
	if err != nil || selected.Empty() {
		return ""
	}
	pods, err := i.Client.Resource(schema.GroupVersionResource{Version: "v1", Resource: "pods"}).
		Namespace(workload.GetNamespace()).
		List(ctx, metav1.ListOptions{LabelSelector: selected.String(), Limit: podSample})
	if err != nil {
		return ""
	}
	slices.SortFunc(
		pods.Items,
		func(a, b unstructured.Unstructured) int { return strings.Compare(a.GetName(), b.GetName()) },
	)
	for _, pod := range pods.Items {
		if trouble := troubleOf(pod.Object); trouble != "" && pod.GetDeletionTimestamp() == nil {
			return sentence("Pod "+pod.GetName(), trouble)
		}
	}
	return ""
}
