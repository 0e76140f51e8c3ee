package reconciler

import (
	"context"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/playloop-io/playloop/internal/failure"
	"github.com/playloop-io/playloop/internal/live"
)

var (
	errNotOurs    = errors.New("the object is gone, or no longer matches")
	errNothingDue = errors.New("nothing is due")
)

// load returns the cached object with errNothingDue, or else the live one:
// the cache may lag behind our own writes, and a cleanup would then run twice.
func (r *Reconciler) load(ctx context.Context, key types.NamespacedName) (client.Object, error) {
	cached := r.newObject()
	if err := r.cache.Get(ctx, key, cached); err != nil || !r.options.covers(cached) {
		return nil, notOursUnless(err)
	}
	if !r.hasWork(cached) {
		return cached, errNothingDue
	}
	if !isPaused(cached) && r.lacksFinalizers(cached) {
		return r.raw(cached) // the patch that adds them is under a lock, and answers with the live object
	}
	obj, err := live.Get(ctx, r.client, cached)
	if err != nil || !r.options.covers(obj) {
		if apierrors.IsForbidden(err) {
			r.warn(cached, "CannotRun", failure.Explain(err))
		}
		return nil, notOursUnless(err)
	}
	return obj, nil
}

func notOursUnless(err error) error {
	if client.IgnoreNotFound(err) != nil {
		return failure.Explain(err)
	}
	return errNotOurs
}

func (r *Reconciler) newObject() client.Object {
	return r.prototype.DeepCopyObject().(client.Object)
}

func (r *Reconciler) raw(obj client.Object) (client.Object, error) {
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(obj)
	raw := &unstructured.Unstructured{Object: fields}
	raw.SetGroupVersionKind(r.kind)
	return raw, err
}

// privateCopy returns obj in the author's type.
func (r *Reconciler) privateCopy(obj client.Object) (client.Object, error) {
	own := r.newObject()
	return own, live.Store(live.ShareSpec(obj.(*unstructured.Unstructured)), own)
}

func (r *Reconciler) forget(key types.NamespacedName) {
	r.tracker.Forget(key)
	r.startAfresh(key)
	r.answerRollCall(key)
}

// startAfresh forgets all but what the object's runs have used, which another object must not prune.
func (r *Reconciler) startAfresh(key types.NamespacedName) {
	if r.memory.forget(key); r.monitor != nil {
		r.monitor.tracker.Forget(key)
	}
}

// liveClient reads from the API server, however the manager's client is set up.
type liveClient struct {
	client.Client
	reader client.Reader
}

func (c liveClient) Get(ctx context.Context, key client.ObjectKey, obj client.Object, opts ...client.GetOption) error {
	return c.reader.Get(ctx, key, obj, opts...)
}
