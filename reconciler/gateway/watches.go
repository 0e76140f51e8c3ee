package gateway

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"
)

const (
	// syncPatience is how long a request waits for a watch that it started.
	syncPatience = 10 * time.Second
	// retryRefused is when a watch that was refused is tried again.
	retryRefused = time.Minute
	listPage     = 100
)

// scope is what one informer covers. An empty namespace is all of them.
type scope struct {
	resource  schema.GroupResource
	namespace string
}

// watches holds a gateway's informers. They are private: in the manager's
// cache, one that is forbidden would block every controller of the host.
type watches struct {
	ctx    context.Context
	client dynamic.Interface

	mu        sync.Mutex
	informers map[scope]*informer
	warned    sync.Map // of schema.GroupResource
}

type informer struct {
	resource schema.GroupVersionResource
	started  time.Time
	synced   chan struct{}
	// ctx ends, with the API server's answer as its cause, when the watch is refused.
	ctx      context.Context
	stop     context.CancelCauseFunc
	trackers sync.Map // of *Tracker
}

func newWatches(ctx context.Context, client dynamic.Interface) *watches {
	// A refusal gets one warning of our own, and the manager's informers report an outage.
	return &watches{ctx: logr.NewContext(ctx, logr.Discard()), client: client, informers: map[scope]*informer{}}
}

// join subscribes a tracker to the informer for a resource in any version, starting one if there is none that works.
func (w *watches) join(t *Tracker, log logr.Logger, resource schema.GroupVersionResource, namespace string) *informer {
	w.mu.Lock()
	defer w.mu.Unlock()
	key := scope{resource.GroupResource(), namespace}
	if existing := w.informers[key]; existing == nil || existing.expired() {
		w.informers[key] = w.start(log, resource, namespace)
	}
	w.informers[key].trackers.Store(t, nil)
	return w.informers[key]
}

// leave stops an informer when its last tracker has gone.
func (w *watches) leave(t *Tracker, key scope) {
	w.mu.Lock()
	defer w.mu.Unlock()
	i := w.informers[key]
	if i == nil {
		return
	}
	i.trackers.Delete(t)
	for range i.trackers.Range {
		return
	}
	i.stop(nil)
	delete(w.informers, key)
}

func (w *watches) warn(log logr.Logger, where scope) {
	if _, warned := w.warned.LoadOrStore(where.resource, nil); !warned {
		log.Info("Changes to this kind bring no run, since the operator may not watch it: add the RBAC rule",
			"rule", fmt.Sprintf(`{apiGroups: [%q], resources: [%q], verbs: ["list", "watch"]}`, where.resource.Group, where.resource.Resource),
			"inNamespace", where.namespace)
	}
}

func (i *informer) hasSynced() bool {
	select {
	case <-i.synced:
		return true
	default:
		return false
	}
}

// expired reports a refusal that is worth testing again. A kind that was missing may be there by now.
func (i *informer) expired() bool {
	return i.ctx.Err() != nil && (time.Since(i.started) > retryRefused || apierrors.IsNotFound(context.Cause(i.ctx)))
}

func (w *watches) start(log logr.Logger, resource schema.GroupVersionResource, namespace string) *informer {
	ctx, stop := context.WithCancelCause(w.ctx)
	i := &informer{resource: resource, started: time.Now(), synced: make(chan struct{}), ctx: ctx, stop: stop}
	checked := func(err error) error {
		switch {
		case i.hasSynced(): // it has worked, so it keeps trying, and catches up when it is let in again
			if apierrors.IsForbidden(err) {
				w.warn(log, scope{resource.GroupResource(), namespace})
			}
		case apierrors.IsForbidden(err), apierrors.IsNotFound(err), apierrors.IsMethodNotSupported(err):
			stop(err)
		}
		return err
	}
	client := w.client.Resource(resource).Namespace(namespace)
	_, controller := cache.NewInformerWithOptions(cache.InformerOptions{
		ObjectType: &unstructured.Unstructured{},
		Transform:  toDigest,
		ListerWatcher: &cache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
				list, err := listDigests(ctx, client)
				return list, checked(err)
			},
			WatchFuncWithContext: func(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
				stream, err := client.Watch(ctx, opts)
				return stream, checked(err)
			},
		},
		Handler: cache.ResourceEventHandlerDetailedFuncs{
			AddFunc:    func(obj any, initial bool) { i.notify(transition{after: obj.(*digest), initial: initial}) },
			UpdateFunc: func(old, obj any) { i.notify(transition{before: old.(*digest), after: obj.(*digest)}) },
			DeleteFunc: func(obj any) {
				if missed, ok := obj.(cache.DeletedFinalStateUnknown); ok {
					obj = missed.Obj
				}
				if last, ok := obj.(*digest); ok {
					i.notify(transition{before: last})
				}
			},
		},
	})
	go controller.RunWithContext(ctx)
	go func() {
		if cache.WaitFor(ctx, "", controller.HasSyncedChecker()) {
			close(i.synced)
		}
	}()
	return i
}

// listDigests shrinks each page as it comes, where an informer would hold the whole list first.
func listDigests(ctx context.Context, client dynamic.ResourceInterface) (runtime.Object, error) {
	all := &metav1.List{}
	for opts := (metav1.ListOptions{Limit: listPage}); ; {
		page, err := client.List(ctx, opts)
		if err != nil {
			return nil, err
		}
		for i := range page.Items {
			d, _ := toDigest(&page.Items[i])
			all.Items = append(all.Items, runtime.RawExtension{Object: d.(*digest)})
		}
		if all.ResourceVersion, opts.Continue = page.GetResourceVersion(), page.GetContinue(); opts.Continue == "" {
			return all, nil
		}
	}
}

// await returns once the informer has listed, or has taken too long. It returns the API server's refusal.
func (i *informer) await(ctx context.Context) error {
	select {
	case <-i.synced:
	case <-i.ctx.Done():
	case <-ctx.Done():
	case <-time.After(time.Until(i.started.Add(syncPatience))):
	}
	if err := context.Cause(i.ctx); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

// transition is one change of a watched object. Before is nil if it is new, and after if it is gone.
type transition struct {
	before, after *digest
	initial       bool
}

func (i *informer) notify(t transition) {
	for tracker := range i.trackers.Range {
		tracker.(*Tracker).observe(i.resource, t)
	}
}
