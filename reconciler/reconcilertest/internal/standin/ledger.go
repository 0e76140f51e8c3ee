package standin

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"

	"github.com/playloop-io/playloop/reconciler/reconcilertest/internal/apicall"
)

// Object is one that has been written, as it is now.
type Object struct {
	*unstructured.Unstructured
	Resource schema.GroupVersionResource
	// Own is true for a Pod or a claim that the stand-in has made for a workload.
	Own bool
	// Existed is true if it was there before the first write.
	Existed bool
}

// ledger has the address of each object that has been written.
type ledger struct {
	// writing is held for reading from the start of a write until it is in the ledger.
	writing sync.RWMutex
	mu      sync.Mutex
	entries []entry
	// places were written to while the stand-in was not at work.
	places map[place]bool
}

type place struct {
	resource  schema.GroupVersionResource
	namespace string
}

func (l *ledger) notePlace(call apicall.Call) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.places == nil {
		l.places = map[place]bool{}
	}
	l.places[place{call.Resource, call.Namespace}] = true
}

func (l *ledger) takePlaces() []place {
	l.mu.Lock()
	defer l.mu.Unlock()
	places := slices.Collect(maps.Keys(l.places))
	l.places = nil
	return places
}

type entry struct {
	resource        schema.GroupVersionResource
	namespace, name string
	own             bool
	// original is what the first write met, or nil if that made the object.
	original *unstructured.Unstructured
}

func (e entry) isAt(other entry) bool {
	return e.name == other.name && e.namespace == other.namespace &&
		e.resource.GroupResource() == other.resource.GroupResource()
}

func (l *ledger) add(e entry) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !slices.ContainsFunc(l.entries, e.isAt) {
		l.entries = append(l.entries, e)
	}
}

// forgetOriginal is for a new object that a second write has met before the first was answered, and has taken for
// an old one. The entries that were known before the first write are right.
func (l *ledger) forgetOriginal(made entry, known int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if at := slices.IndexFunc(l.entries, made.isAt); at >= known {
		l.entries[at].original = nil
	}
}

func (l *ledger) all() []entry {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.entries)
}

// noteOriginal keeps an object that is about to be changed, if that was there before.
func (s *StandIn) noteOriginal(ctx context.Context, call apicall.Call) error {
	e := entry{resource: call.Resource, namespace: call.Namespace, name: call.Name}
	if e.name == "" || slices.ContainsFunc(s.ledger.all(), e.isAt) {
		return nil
	}
	original, err := s.Get(ctx, call)
	if original != nil {
		e.original = original
		s.ledger.add(e)
	}
	return err
}

// Get returns the object that a call names, or nil if there is none.
func (s *StandIn) Get(ctx context.Context, call apicall.Call) (*unstructured.Unstructured, error) {
	if call.Name == "" {
		return nil, nil
	}
	obj, err := s.client.Resource(call.Resource).Namespace(call.Namespace).Get(ctx, call.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || apierrors.IsMethodNotSupported(err) {
		return nil, nil
	}
	return obj, err
}

// Adopt adds the workloads, Pods and claims in a namespace, or in all if that is empty, whoever has made them.
// It also adds all in the places that were written to before Start. Undo must not follow: it would delete them.
func (s *StandIn) Adopt(ctx context.Context, namespace string) error {
	places := s.ledger.takePlaces()
	for _, resource := range []schema.GroupVersionResource{
		deployments, statefulSets, daemonSets, replicaSets, jobs, pods, claims,
	} {
		places = append(places, place{resource, namespace})
	}
	for _, at := range places {
		list, err := s.client.Resource(at.resource).Namespace(at.namespace).List(ctx, metav1.ListOptions{})
		if apierrors.IsNotFound(err) || apierrors.IsMethodNotSupported(err) {
			continue
		} else if err != nil {
			return err
		}
		for _, obj := range list.Items {
			s.ledger.add(entry{resource: at.resource, namespace: obj.GetNamespace(), name: obj.GetName()})
		}
	}
	return nil
}

// objects reads those in the ledger that exist. A list would wait for the API server's cache to catch up.
func (s *StandIn) objects(ctx context.Context) (objects []Object, err error) {
	for _, e := range s.ledger.all() {
		obj, err := s.Get(ctx, apicall.Call{Resource: e.resource, Namespace: e.namespace, Name: e.name})
		if err != nil {
			return nil, err
		}
		if obj != nil {
			objects = append(objects, Object{obj, e.resource, e.own, e.original != nil})
		}
	}
	return objects, nil
}

func (s *StandIn) at(obj Object) dynamic.ResourceInterface {
	return s.client.Resource(obj.Resource).Namespace(obj.GetNamespace())
}

// Undo deletes all that has been made, finalizers or not, and puts back what has been changed.
// It calls doomed for each object before it goes.
func (s *StandIn) Undo(ctx context.Context, doomed func(Object)) error {
	s.ledger.writing.Lock()
	defer s.ledger.writing.Unlock()
	s.syncing.Lock()
	defer s.syncing.Unlock()
	var left []Object
	err := wait.PollUntilContextTimeout(ctx, 5*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
		objects, err := s.objects(ctx)
		if err != nil {
			return false, err
		}
		left = slices.DeleteFunc(objects, func(obj Object) bool { return obj.Existed })
		for _, obj := range slices.Backward(left) {
			doomed(obj)
			if err := s.destroy(ctx, obj); err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
				return false, err
			}
		}
		return len(left) == 0, nil
	})
	if err != nil && len(left) > 0 {
		return fmt.Errorf("deleting %s %s: %w", left[0].GetKind(), left[0].GetName(), err)
	} else if err != nil {
		return err
	}
	for _, e := range s.ledger.all() {
		if err := s.restore(ctx, e); err != nil {
			return fmt.Errorf("restoring %s %s: %w", e.resource.Resource, e.name, err)
		}
	}
	s.ledger.mu.Lock()
	defer s.ledger.mu.Unlock()
	s.ledger.entries = nil
	return nil
}

func (s *StandIn) destroy(ctx context.Context, obj Object) error {
	p := pass{StandIn: s}
	switch {
	case obj.GetDeletionTimestamp() == nil:
		return p.delete(ctx, obj)
	case obj.GetKind() == "CustomResourceDefinition": // the API server empties it, and then lets it go
		return nil
	case len(obj.GetFinalizers()) > 0:
		return p.setFinalizers(ctx, obj, nil)
	}
	return p.finishDeletion(ctx, obj)
}

func (s *StandIn) restore(ctx context.Context, e entry) error {
	if e.original == nil {
		return nil
	}
	at, original := s.client.Resource(e.resource).Namespace(e.namespace), e.original.DeepCopy()
	current, err := at.Get(ctx, e.name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		original.SetResourceVersion("")
		_, err = at.Create(ctx, original, metav1.CreateOptions{})
		return err
	} else if err != nil {
		return err
	}
	original.SetUID(current.GetUID())
	original.SetResourceVersion(current.GetResourceVersion())
	_, err = at.Update(ctx, original, metav1.UpdateOptions{})
	return err
}
