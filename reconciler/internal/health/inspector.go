package health

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"github.com/playloop-io/playloop/internal/failure"
	"github.com/playloop-io/playloop/reconciler/internal/finished"
	"github.com/playloop-io/playloop/reconciler/internal/inventory"
	"github.com/playloop-io/playloop/reconciler/internal/kinds"
)

const inspectTimeout = 15 * time.Second

// Inspector reads children as the operator, and judges them. A watch keeps only a digest, so it tells when to look.
type Inspector struct {
	Client    dynamic.Interface
	Metadata  metadata.Interface
	Discovery rest.Interface
	Mapper    meta.RESTMapper
	// Overrule is the author's function, or nil.
	Overrule func(*unstructured.Unstructured) (problem string, judged bool)
	Watches  Watches

	hasStatus sync.Map // of schema.GroupVersionResource
}

// Watches is what the watches know, and a read cannot tell.
type Watches interface {
	Outcome(inventory.Key) (outcome *finished.Outcome, seen bool)
	IsRefused(inventory.Key) bool
}

// Child is something that a run wrote, and whose health counts.
type Child struct {
	inventory.Address
	Kind string
	// Helm means that it belongs to a Helm release.
	Helm bool

	// A record can be forged, and must not show how things stand in another namespace. So a child there
	// that is known only from a record has to bear the mark of its claimant, and one that is unmarked is not recorded.
	claimant *inventory.Owner
	unmarked bool
}

func (c Child) String() string { return inventory.Name(c.Kind, c.Namespace, c.Name) }

// Finding is what an inspection has shown.
type Finding struct {
	// Problem is empty for a healthy child.
	Problem string
	// Gone means that it is missing, or is being deleted. Existed means that it is known to have been there.
	Gone, Existed bool
	// Unknown means that the child could not be read, for a reason that may pass.
	Unknown bool
	// Outcome is nil unless it is a Job or a Pod that has finished.
	Outcome *finished.Outcome
}

// RunOf returns what a run has done with children. It leaves out kinds such as
// ConfigMap that are healthy by being there, as long as a watch would see them go.
func (i *Inspector) RunOf(ctx context.Context, inv inventory.Inventory) (run Run) {
	for _, e := range inv.Entries {
		if e.Deleted || e.Last != nil && isExempt(e.Last) {
			run.Dropped = append(run.Dropped, e.Key)
			continue
		}
		if inv.IsIncidental(e) || !e.Existed && inv.InterestIn(e) != inventory.Content {
			continue
		}
		kind, err := i.Mapper.KindFor(e.GroupVersionResource())
		isThere := !e.Absent && (e.Last == nil || e.Last.DeletionTimestamp == nil)
		if err == nil && isThere && i.isHealthyByBeingThere(ctx, e.Address) && !i.Watches.IsRefused(e.Key) {
			continue
		}
		run.Children = append(run.Children, Child{
			Address:  e.Address,
			Kind:     cmp.Or(kind.Kind, e.Kind, e.Resource.Resource),
			Helm:     e.Last != nil && isHelms(e.Last),
			unmarked: !inv.Owner.CanBeReferencedFrom(e.Namespace) && (e.Last == nil || !bearsMark(e.Last, inv.Owner)),
		})
		if e.Changed {
			run.Changed = append(run.Changed, e.Key)
		}
	}
	return run
}

func isExempt(child metav1.Object) bool { return child.GetAnnotations()[WaitAnnotation] == "false" }

// bearsMark reports a child that shows by itself that a run of owner has written it.
func bearsMark(child metav1.Object, owner inventory.Owner) bool {
	meta := &metav1.ObjectMeta{
		Labels:        child.GetLabels(),
		Annotations:   child.GetAnnotations(),
		ManagedFields: child.GetManagedFields(),
	}
	return owner.Owns(meta) || owner.IsUserOf(meta) || inventory.HasManager(meta, owner.Manager())
}

func (i *Inspector) isHealthyByBeingThere(ctx context.Context, at inventory.Address) bool {
	kind, err := i.Mapper.KindFor(at.GroupVersionResource())
	return err == nil && i.Overrule == nil && kinds.IsBuiltIn(kind) && !i.servesStatus(ctx, at)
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
		outcome, seen := i.outcomeSeen(c)
		return Finding{Problem: "it is missing", Gone: true, Existed: seen, Outcome: outcome}
	case apierrors.IsForbidden(err) && i.isHealthyByBeingThere(ctx, c.Address): // Ready's warning names the rule
		return Finding{}
	case err != nil:
		return Finding{Problem: "it cannot be read: " + failure.Explain(err).Error(), Unknown: !apierrors.IsForbidden(err)}
	case c.claimant != nil && !bearsMark(child, *c.claimant):
		return Finding{Problem: "it is missing", Gone: true}
	}

	problem, overruled := i.overrule(child)
	outcome := finished.Of(child)
	if child.GetDeletionTimestamp() != nil && !overruled {
		if !c.IsJob() { // only a watch knows whether a Pod had finished before it was stopped
			outcome, _ = i.outcomeSeen(c)
		}
		return Finding{Problem: "it is being deleted", Gone: true, Existed: true, Outcome: outcome}
	}
	if !overruled {
		problem = i.judge(ctx, c, child)
	}
	if outcome != nil {
		outcome.Failed = problem != ""
	}
	return Finding{Problem: problem, Existed: true, Outcome: outcome}
}

func (i *Inspector) outcomeSeen(c Child) (_ *finished.Outcome, seen bool) {
	if c.claimant != nil {
		return nil, false
	}
	return i.Watches.Outcome(c.Key)
}

func (i *Inspector) overrule(child *unstructured.Unstructured) (problem string, overruled bool) {
	if isExempt(child) {
		return "", true
	}
	if i.Overrule == nil {
		return "", false
	}
	return i.Overrule(child.DeepCopy())
}

// judge says what is wrong with a child, with the cause that other objects know.
func (i *Inspector) judge(ctx context.Context, c Child, child *unstructured.Unstructured) string {
	kind := child.GroupVersionKind()
	problem := problemOf(child, !kinds.IsBuiltIn(kind) && i.servesStatus(ctx, c.Address))
	switch {
	case problem == "":
		return ""
	case kind.GroupKind() == claim:
		return i.claimProblem(ctx, child, problem)
	case kind.GroupKind() == pod:
		return sentence(problem, troubleOf(child.Object))
	}
	return sentence(problem, i.troubleBelow(ctx, child))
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
