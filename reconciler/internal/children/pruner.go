package children

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/playloop-io/playloop/internal/live"
	"github.com/playloop-io/playloop/reconciler/internal/fingerprint"
	"github.com/playloop-io/playloop/reconciler/internal/inventory"
)

// Pruner prunes for the objects of one reconciler.
type Pruner struct {
	// Client is the operator's, for the owners. Children are listed and deleted as the run.
	Client client.Client
	// Controller is the reconciler's name.
	Controller string
	// UserOf names an object besides the given one whose run has asked for a child, or returns "".
	UserOf func(child inventory.Key, besides types.NamespacedName) string
	// RollCall has the objects of which UserOf knows nothing yet.
	RollCall RollCall

	usual atomic.Pointer[places] // of the object that was pruned last, near that object
}

// ForPreview returns a Pruner that writes through c, and that has no roll call to wait for.
func (p *Pruner) ForPreview(c client.Client) *Pruner {
	return &Pruner{Client: c, Controller: p.Controller, UserOf: p.UserOf}
}

// History is what earlier runs of an object have shown. It saves lists and repeated
// Events, and decides no deletion. The zero value is that of an object after a restart.
type History struct {
	// marked has every child that may carry the mark, if complete. While all of them are in use, no list is needed.
	marked   []fingerprint.Sum
	complete bool
	told     []fingerprint.Sum // the notices that the last pass gave
	// declared and far are what the owner was last left with. A kubectl replace takes them off.
	declared places
	far      bool
	guessed  places // by Prepare, until the first pass
}

// IsLostFrom reports an owner that lacks places, or the finalizer, that it was given.
func (h *History) IsLostFrom(owner client.Object) bool {
	if owner.GetDeletionTimestamp() != nil || len(h.declared) == 0 {
		return false
	}
	has := parsePlaces(owner.GetAnnotations()[PlacesAnnotation])
	return len(has.with(h.declared...)) > len(has) || h.far && !controllerutil.ContainsFinalizer(owner, Finalizer)
}

// Restore gives an owner back what [History.IsLostFrom] has missed.
func (p *Pruner) Restore(ctx context.Context, obj client.Object, h *History) error {
	return live.EditInPlace(ctx, p.Client, obj, func(raw *unstructured.Unstructured) {
		if !h.IsLostFrom(raw) {
			return
		}
		if setPlaces(raw, parsePlaces(raw.GetAnnotations()[PlacesAnnotation]).with(h.declared...)); h.far {
			controllerutil.AddFinalizer(raw, Finalizer)
		}
	})
}

func sumOf(key inventory.Key) fingerprint.Sum {
	return fingerprint.Of(key.Resource.String(), key.Namespace, key.Name)
}

// Prepare adds finalizers to a new object. The same write names the places that
// its siblings' children are in, so that as a rule its first run needs no other.
func (p *Pruner) Prepare(ctx context.Context, obj client.Object, h *History, finalizers []string) error {
	usual := p.usual.Load()
	if _, declared := obj.GetAnnotations()[PlacesAnnotation]; declared || usual == nil || len(*usual) == 0 {
		return nil
	}
	return live.EditInPlace(ctx, p.Client, obj, func(raw *unstructured.Unstructured) {
		if _, declared := raw.GetAnnotations()[PlacesAnnotation]; !declared && raw.GetDeletionTimestamp() == nil {
			for _, name := range finalizers {
				controllerutil.AddFinalizer(raw, name)
			}
			setPlaces(raw, *usual)
			h.complete, h.guessed = h.complete || len(h.marked) == 0, *usual
		} else {
			h.complete, h.guessed = false, nil
		}
	})
}

func setPlaces(owner client.Object, all places) {
	annotations := owner.GetAnnotations()
	if annotations == nil {
		annotations = map[string]string{}
	}
	if annotations[PlacesAnnotation] = all.String(); len(all) == 0 {
		delete(annotations, PlacesAnnotation)
	}
	owner.SetAnnotations(annotations)
}

// Pass is the pruning that goes with one run. It is the session's [inventory.Marker].
type Pass struct {
	pruner  *Pruner
	history *History
	mark    inventory.Mark

	mu       sync.Mutex
	owner    *unstructured.Unstructured
	declared places
	// superseded leads from the owner's version before a write of ours to the one after it.
	superseded map[string]string
}

// Begin starts the pass for a run of obj. The history is the pass's until the run has ended.
func (p *Pruner) Begin(obj *unstructured.Unstructured, h *History) *Pass {
	owner := inventory.Owner{Kind: obj.GroupVersionKind(), Key: client.ObjectKeyFromObject(obj), UID: obj.GetUID()}
	pass := &Pass{
		pruner: p, history: h, mark: inventory.Mark{Owner: owner, Controller: p.Controller},
		owner: obj, declared: parsePlaces(obj.GetAnnotations()[PlacesAnnotation]).with(h.declared...),
	}
	if len(pass.declared) == 0 && len(h.marked) == 0 {
		h.complete = true
	}
	return pass
}

// Controller returns the reconciler's name.
func (p *Pass) Controller() string { return p.mark.Controller }

// Current follows the pass's own writes to the owner.
func (p *Pass) Current(resourceVersion string) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.superseded[resourceVersion] != "" {
		resourceVersion = p.superseded[resourceVersion]
	}
	return resourceVersion
}

// Declare has the owner name a child's place before the child is marked, so that a killed run leaks nothing.
func (p *Pass) Declare(ctx context.Context, at inventory.Address) error {
	where, err := p.placeOf(at)
	if meta.IsNoMatchError(err) { // the API server will say so
		return nil
	} else if err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if sum := sumOf(at.Key); !slices.Contains(p.history.marked, sum) {
		p.history.marked = append(p.history.marked, sum) // without a name, it is never in use, and so brings a list
	}
	isFar := !p.mark.Owner.CanBeReferencedFrom(at.Namespace)
	if slices.Contains(p.declared, where) && (!isFar || controllerutil.ContainsFinalizer(p.owner, Finalizer)) {
		return nil
	}
	return p.editOwner(ctx, func(owner client.Object, declared places) {
		if setPlaces(owner, declared.with(where)); isFar {
			controllerutil.AddFinalizer(owner, Finalizer)
		}
	})
}

// withdraw takes places that hold no child off the owner, and the finalizer with the last far one.
func (p *Pass) withdraw(ctx context.Context, empty places) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	change := func(owner client.Object, declared places) {
		declared = slices.DeleteFunc(declared, func(where place) bool { return slices.Contains(empty, where) })
		if setPlaces(owner, declared); !slices.ContainsFunc(declared, p.isFar) {
			controllerutil.RemoveFinalizer(owner, Finalizer)
		}
	}
	if err := p.editOwner(ctx, change); err != nil {
		return err
	}
	p.pruner.usual.Store(new(slices.DeleteFunc(slices.Clone(p.declared), func(where place) bool {
		return where.namespace != "" || p.isFar(where)
	})))
	return nil
}

// editOwner writes only if change has changed something. The caller holds the lock.
func (p *Pass) editOwner(ctx context.Context, change func(client.Object, places)) error {
	var before string
	after, err := live.EditMetadata(ctx, p.pruner.Client, p.owner, func(raw *unstructured.Unstructured) {
		before = raw.GetResourceVersion()
		change(raw, parsePlaces(raw.GetAnnotations()[PlacesAnnotation]).with(p.declared...))
	})
	if err != nil {
		return err
	}
	if p.superseded == nil {
		p.superseded = map[string]string{}
	}
	if before != after.GetResourceVersion() {
		p.superseded[before] = after.GetResourceVersion()
	}
	p.owner, p.declared = after, parsePlaces(after.GetAnnotations()[PlacesAnnotation])
	p.history.declared, p.history.far = p.declared, slices.ContainsFunc(p.declared, p.isFar)
	return nil
}

func (p *Pass) placeOf(at inventory.Address) (place, error) {
	kind, err := p.pruner.Client.RESTMapper().KindFor(at.GroupVersionResource())
	if at.Namespace == p.mark.Owner.Key.Namespace {
		return place{kind: kind.GroupKind()}, err
	}
	return place{kind.GroupKind(), at.Namespace}, err
}

// isFar reports a place whose objects can have no ownerReference to the owner. In doubt, it is one.
func (p *Pass) isFar(where place) bool {
	if p.mark.Owner.Key.Namespace == "" {
		return false
	}
	mapping, err := p.pruner.Client.RESTMapper().RESTMapping(where.kind)
	return err != nil || where.namespace != "" || mapping.Scope.Name() == meta.RESTScopeNameRoot
}
