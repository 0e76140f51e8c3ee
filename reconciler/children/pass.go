package children

import (
	"context"
	"slices"
	"sync"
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
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/playloop-io/playloop/internal/live"
	"github.com/playloop-io/playloop/reconciler/internal/inventory"
	"github.com/playloop-io/playloop/runner"
)

// pass is the pruning that goes with one run. It is the session's [inventory.Marker], and keeps the owner's places.
type pass struct {
	pruner *Pruner
	memory *memory
	mark   inventory.Mark
	cause  runner.Reason
	status map[string]any // the owner's, as the run was given it
	born   time.Time      // the owner's creationTimestamp
	dryRun bool

	mu       sync.Mutex
	owner    *unstructured.Unstructured // only its metadata
	declared places
	// superseded leads from the owner's version before a write of ours to the one after it.
	superseded map[string]string
}

func (p *Pruner) newPass(req runner.Request, m *memory) *pass {
	obj := req.Object
	kind, _ := p.client.GroupVersionKindFor(obj) // the gateway refuses an object whose kind is unknown
	owner := &unstructured.Unstructured{}
	owner.SetGroupVersionKind(kind)
	owner.SetNamespace(obj.GetNamespace())
	owner.SetName(obj.GetName())
	owner.SetUID(obj.GetUID())
	owner.SetResourceVersion(obj.GetResourceVersion())
	owner.SetDeletionTimestamp(obj.GetDeletionTimestamp())
	owner.SetAnnotations(obj.GetAnnotations())
	owner.SetFinalizers(obj.GetFinalizers())

	m.deletion.note(obj)
	declared := placesOn(obj).with(m.declared...)
	if len(declared) == 0 && len(m.children) == 0 {
		m.complete = true
	}
	return &pass{
		pruner: p,
		memory: m,
		mark: inventory.Mark{
			Owner:      inventory.Owner{Kind: kind, Key: client.ObjectKeyFromObject(obj), UID: obj.GetUID()},
			Controller: p.controller,
			Generation: obj.GetGeneration(),
		},
		cause:    req.Cause.Reason,
		status:   runtime.DeepCopyJSON(statusOf(obj)),
		born:     obj.GetCreationTimestamp().Time,
		owner:    owner,
		declared: declared,
	}
}

func (p *pass) Mark() inventory.Mark { return p.mark }

func (p *pass) ForDryRun() inventory.Marker {
	m := &memory{killed: p.memory.killed, askedSince: p.memory.askedSince}
	m.editedWhileDown = followsEdit(p.status, p.mark.Generation) // a real run would follow the edit, or a restart
	m.deletion.witnessed, m.deletion.orphaning = p.memory.deletion.seen()
	return &pass{
		pruner: p.pruner, memory: m, mark: p.mark, cause: p.cause, status: p.status, born: p.born,
		dryRun: true, owner: p.owner, declared: p.declared,
	}
}

// Current follows the pass's own writes to the owner.
func (p *pass) Current(resourceVersion string) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.superseded[resourceVersion] != "" {
		resourceVersion = p.superseded[resourceVersion]
	}
	return resourceVersion
}

// Declare has the owner name a child's place before the child is marked, so that a killed run leaks nothing.
func (p *pass) Declare(ctx context.Context, at inventory.Address) error {
	return p.declare(ctx, at, "", false)
}

// Enlist does the same for a child that the owner joins, and gives it the label to be found by.
func (p *pass) Enlist(ctx context.Context, at inventory.Address, child *metav1.ObjectMeta) error {
	key := p.mark.Owner.UserKey()
	if !metav1.HasLabel(*child, key) {
		metav1.SetMetaDataLabel(child, key, history{state: named}.encode(p.mark, at.Key, child.UID))
	}
	return p.declare(ctx, at, child.UID, true)
}

func (p *pass) declare(ctx context.Context, at inventory.Address, uid types.UID, shared bool) error {
	where, err := p.placeOf(at)
	if meta.IsNoMatchError(err) { // the API server will say so
		return nil
	} else if err != nil {
		return err
	}
	where.shared = shared
	p.mu.Lock()
	defer p.mu.Unlock()
	p.memory.remember(at.Key, uid) // without a name, no run names it, and so it brings a list
	isFar := !p.mark.Owner.CanBeReferencedFrom(at.Namespace)
	if slices.Contains(p.declared, where) && (!isFar || controllerutil.ContainsFinalizer(p.owner, inventory.Finalizer)) {
		return nil
	}
	return p.editPlaces(ctx, func(declared places) places { return declared.with(where) })
}

// redeclare adds places to the owner and takes others off.
func (p *pass) redeclare(ctx context.Context, added, removed places) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.editPlaces(ctx, func(declared places) places { return declared.without(removed).with(added...) })
}

// editPlaces writes only if something changes. The finalizer is there while a place is far. The caller holds the lock.
func (p *pass) editPlaces(ctx context.Context, change func(places) places) error {
	if p.dryRun {
		p.declared = change(p.declared)
		return nil
	}
	var before string
	edit := func(raw *unstructured.Unstructured) {
		before = raw.GetResourceVersion()
		declared := change(placesOn(raw).with(p.declared...))
		setPlaces(raw, declared)
		if !slices.ContainsFunc(declared, p.isFar) {
			controllerutil.RemoveFinalizer(raw, inventory.Finalizer)
		} else if raw.GetDeletionTimestamp() == nil {
			controllerutil.AddFinalizer(raw, inventory.Finalizer)
		}
	}
	var after *unstructured.Unstructured
	err := insist(ctx, func() (err error) {
		after, err = live.EditMetadata(ctx, p.pruner.client, p.owner, edit)
		return err
	})
	if err != nil {
		return err
	}
	if before != after.GetResourceVersion() {
		if p.superseded == nil {
			p.superseded = map[string]string{}
		}
		p.superseded[before] = after.GetResourceVersion()
	}
	p.owner, p.declared = after, placesOn(after)
	p.memory.declared, p.memory.far = p.declared, slices.ContainsFunc(p.declared, p.isFar)
	return nil
}

func (p *pass) placeOf(at inventory.Address) (place, error) {
	kind, err := p.pruner.client.RESTMapper().KindFor(at.GroupVersionResource())
	return p.placeIn(kind.GroupKind(), at.Namespace), err
}

func (p *pass) placeIn(kind schema.GroupKind, namespace string) place {
	if namespace == p.mark.Owner.Key.Namespace {
		return place{kind: kind}
	}
	return place{kind: kind, namespace: namespace}
}

// isFar reports a place whose objects can have no ownerReference to the owner. In doubt, it is one.
func (p *pass) isFar(where place) bool {
	if p.mark.Owner.Key.Namespace == "" {
		return false
	}
	mapping, err := p.pruner.client.RESTMapper().RESTMapping(where.kind)
	return err != nil || where.namespace != "" || mapping.Scope.Name() == meta.RESTScopeNameRoot
}

// insist repeats a request of Playloop's own that has failed for a reason that may pass at once.
func insist(ctx context.Context, request func() error) error {
	mayPass := func(err error) bool {
		isAnswer := apierrors.IsForbidden(err) || apierrors.IsNotFound(err) || apierrors.IsConflict(err)
		return !isAnswer && ctx.Err() == nil
	}
	return retry.OnError(wait.Backoff{Steps: 3, Duration: 20 * time.Millisecond, Factor: 5}, mayPass, request)
}
