package reconciler

import (
	"context"
	"errors"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/playloop-io/playloop/reconciler/gateway"
	"github.com/playloop-io/playloop/reconciler/internal/turns"
)

// siblings is what the reconcilers of one manager share. Another manager has its own.
type siblings struct {
	locks turns.Locks
	// lifetime ends once the manager waits for no run any more.
	lifetime context.Context

	mu      sync.Mutex
	gateway *gateway.Gateway // for those that are given none
	pruning []*Reconciler    // those of them that prune, and that a controller watches
}

// A manager has no place for a library's own values. The nearest is its registry
// of converters, so the siblings stand there, under a kind that no API server has.
var siblingsKind = schema.GroupKind{Group: "playloop.io", Kind: "reconcilers of this manager"}

// registering guards those registries, which have no lock of their own.
var registering sync.Mutex

func (*siblings) ConvertObject(context.Context, runtime.Object, runtime.Object) error {
	return errors.ErrUnsupported
}

func siblingsIn(mgr manager.Manager) (*siblings, error) {
	registering.Lock()
	defer registering.Unlock()
	if found, ok := mgr.GetConverterRegistry().GetConverter(siblingsKind); ok {
		return found.(*siblings), nil
	}
	lifetime, end := context.WithCancel(context.Background())
	s := &siblings{lifetime: lifetime}
	stop := func() {
		end()
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.gateway != nil {
			s.gateway.Close()
		}
	}
	if err := mgr.Add(afterControllers{mgr.GetCache(), stop}); err != nil {
		end()
		return nil, err
	}
	return s, mgr.GetConverterRegistry().RegisterConverter(siblingsKind, s)
}

// defaultGateway is one for all, so that they share their watches, and none takes another's write for an edit.
func (s *siblings) defaultGateway(mgr manager.Manager) (_ *gateway.Gateway, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.gateway == nil {
		s.gateway, err = gateway.New(mgr, gateway.Options{})
	}
	return s.gateway, err
}

func (s *siblings) addPruning(r *Reconciler) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pruning = append(s.pruning, r)
}

// pruneFor reports whether any of them prunes for an object.
func (s *siblings) pruneFor(kind schema.GroupKind, obj client.Object) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.ContainsFunc(
		s.pruning,
		func(r *Reconciler) bool { return r.kind.GroupKind() == kind && r.options.covers(obj) },
	)
}

// afterControllers calls stop when the manager stops its caches: once the
// controllers have drained, or at once if the leader lease was lost. An
// ordinary runnable would be stopped before them, or along with them.
type afterControllers struct {
	cache cache.Cache
	stop  func()
}

func (a afterControllers) GetCache() cache.Cache { return a.cache }

func (a afterControllers) Start(ctx context.Context) error {
	<-ctx.Done()
	a.stop()
	return nil
}
