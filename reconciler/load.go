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

// refresh brings obj up to date after a run, unless the write of its status has, which gives it another version.
// It reports whether obj is still the object that ran.
func (r *Reconciler) refresh(ctx context.Context, obj client.Object, versionOfRun string) bool {
	if obj.GetResourceVersion() != versionOfRun {
		return true
	}
	now, err := live.Get(ctx, r.client, obj)
	if err != nil || now.GetGeneration() != obj.GetGeneration() {
		return false
	}
	return live.Store(now, obj) == nil
}

// forget is for an object that is gone, or is no longer ours.
func (r *Reconciler) forget(key types.NamespacedName) {
	r.tracker.Forget(key)
	if r.monitor != nil {
		r.monitor.Forget(key)
	}
	if r.gate != nil {
		r.gate.Forget(key)
		r.wakeNext()
	}
	uid := r.memory.forget(key)
	if r.pruner != nil {
		r.pruner.Forget(uid)
	}
}
