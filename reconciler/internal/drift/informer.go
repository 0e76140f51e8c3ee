package drift

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"github.com/playloop-io/playloop/reconciler/internal/inventory"
)

const (
	// syncPatience is how long a request waits for a watch that it started.
	syncPatience = 10 * time.Second
	// retryRefused is when a watch that was refused is tried again.
	retryRefused = time.Minute
	listPage     = 100
)

// informer watches one scope, through whichever version of the API is served.
type informer struct {
	scope
	watches *Watches
	log     logr.Logger
	version atomic.Pointer[string]
	started time.Time
	synced  chan struct{}
	// ctx ends, with the API server's answer as its cause, when the watch is refused.
	ctx      context.Context
	stop     context.CancelCauseFunc
	trackers sync.Map // of *Tracker
	store    cache.Store
	// missing means that it has worked, and that its kind has gone since.
	missing atomic.Bool
	// forbidden means that it has been refused, and has had no watch since.
	forbidden atomic.Bool
	// stopped has the UIDs of the Jobs and Pods whose deletion began before they had finished.
	stopped sync.Map
}

func (w *Watches) newInformer(log logr.Logger, where scope, version string) *informer {
	i := &informer{scope: where, watches: w, log: log, started: time.Now(), synced: make(chan struct{})}
	i.ctx, i.stop = context.WithCancelCause(w.ctx)
	i.version.Store(&version)
	return i
}

func (i *informer) start() {
	store, controller := cache.NewInformerWithOptions(cache.InformerOptions{
		ObjectType: &unstructured.Unstructured{},
		Transform:  toDigest,
		ListerWatcher: &cache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
				list, err := listDigests(ctx, i.client(*i.version.Load()))
				return list, i.checked(ctx, err)
			},
			WatchFuncWithContext: func(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
				stream, err := i.watch(ctx, opts)
				if err == nil {
					i.forbidden.Store(false)
				}
				return stream, i.checked(ctx, err)
			},
		},
		Handler: cache.ResourceEventHandlerDetailedFuncs{
			AddFunc:    func(obj any, firstList bool) { i.notify(nil, obj.(*digest), firstList) },
			UpdateFunc: func(old, obj any) { i.notify(old.(*digest), obj.(*digest), false) },
			DeleteFunc: func(obj any) {
				if missed, ok := obj.(cache.DeletedFinalStateUnknown); ok {
					obj = missed.Obj
				}
				if last, ok := obj.(*digest); ok {
					i.notify(last, nil, false)
				}
			},
		},
	})
	i.store = store
	go controller.RunWithContext(i.ctx)
	go func() {
		if cache.WaitFor(i.ctx, "", controller.HasSyncedChecker()) {
			close(i.synced)
		}
	}()
}

func (i *informer) client(version string) dynamic.ResourceInterface {
	return i.watches.client.Resource(i.resource.WithVersion(version)).Namespace(i.namespace)
}

// watch has a deadline a little after the one that the server is asked to keep, in case no reply ever comes.
func (i *informer) watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Duration(ptr.Deref(opts.TimeoutSeconds, 600))*time.Second+requestTimeout)
	stream, err := i.client(*i.version.Load()).Watch(ctx, opts)
	if err != nil {
		cancel()
		return nil, err
	}
	return cancellingWatch{stream, cancel}, nil
}

type cancellingWatch struct {
	watch.Interface
	cancel context.CancelFunc
}

func (w cancellingWatch) Stop() {
	w.Interface.Stop()
	w.cancel()
}

// checked acts on the API server's refusal. An informer that has worked keeps trying, and catches up once it is let in.
func (i *informer) checked(ctx context.Context, err error) error {
	if apierrors.IsForbidden(err) {
		i.forbidden.Store(true)
	}
	moved := apierrors.IsNotFound(err) && i.moveToServedVersion(ctx)
	switch worked := i.hasSynced(); {
	case err == nil, moved:
		i.missing.Store(false)
	case worked && apierrors.IsNotFound(err):
		i.missing.Store(true)
	case worked && apierrors.IsForbidden(err):
		i.watches.warn(i.log, i.scope)
	case !worked && (apierrors.IsForbidden(err) || apierrors.IsNotFound(err) || apierrors.IsMethodNotSupported(err)):
		i.stop(err)
	}
	return err
}

// moveToServedVersion looks for another version of the resource, and reports whether there is one.
func (i *informer) moveToServedVersion(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if i.resource.Group == "" {
		return false
	}
	var group metav1.APIGroup
	if err := i.watches.discovery.Get().AbsPath("apis", i.resource.Group).Do(ctx).Into(&group); err != nil {
		return false
	}
	for _, served := range group.Versions {
		if _, err := i.client(served.Version).List(ctx, metav1.ListOptions{Limit: 1}); err == nil {
			i.version.Store(&served.Version)
			return true
		}
	}
	return false
}

func (i *informer) notify(before, after *digest, firstList bool) {
	change := i.noteOutcome(transition{i.resource, before, after})
	for tracker := range i.trackers.Range {
		tracker.(*Tracker).observe(inventory.Address{Key: change.key(), Version: *i.version.Load()}, change, firstList)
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

// handOver ends an informer whose kind was missing. It would try again only after its
// back-off, and would never see a child that comes and goes before that.
func (i *informer) handOver(next *informer) {
	i.stop(apierrors.NewNotFound(i.resource, ""))
	for tracker := range i.trackers.Range {
		next.trackers.Store(tracker, nil)
	}
	go func() {
		for _, gone := range i.store.List() { // the watch may have broken before it told of these
			i.notify(gone.(*digest), nil, false)
		}
	}()
}

// expired reports a refusal that is worth testing again. A kind that was missing may be there by now.
func (i *informer) expired() bool {
	if i.missing.Load() {
		return true
	}
	return i.ctx.Err() != nil && (time.Since(i.started) > retryRefused || apierrors.IsNotFound(context.Cause(i.ctx)))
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

// listDigests shrinks each page as it comes, where an informer would hold the whole list first.
func listDigests(ctx context.Context, client dynamic.ResourceInterface) (runtime.Object, error) {
	all := &metav1.List{}
	for opts := (metav1.ListOptions{Limit: listPage}); ; {
		paged, cancel := context.WithTimeout(ctx, requestTimeout)
		page, err := client.List(paged, opts)
		cancel()
		if err != nil {
			return nil, err
		}
		for i := range page.Items {
			d, _ := toDigest(&page.Items[i])
			all.Items = append(all.Items, runtime.RawExtension{Object: d.(*digest)})
		}
		all.ResourceVersion, opts.Continue = page.GetResourceVersion(), page.GetContinue()
		if opts.Continue == "" {
			return all, nil
		}
	}
}
