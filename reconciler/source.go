package reconciler

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/playloop-io/playloop/reconciler/internal/fingerprint"
	"github.com/playloop-io/playloop/reconciler/internal/health"
	"github.com/playloop-io/playloop/reconciler/internal/inventory"
	"github.com/playloop-io/playloop/reconciler/internal/metrics"
	"github.com/playloop-io/playloop/reconciler/internal/schedule"
	"github.com/playloop-io/playloop/runner"
)

type workQueue = workqueue.TypedRateLimitingInterface[reconcile.Request]

// Source returns every trigger, the kind itself included, for one controller of your own.
// Put further sources in [Triggers.Sources], not on that controller.
func (r *Reconciler) Source() source.SyncingSource {
	if r.pruner != nil { // not in New, since a reconciler that only previews answers for no finalizer
		r.siblings.addPruning(r)
	}
	return triggers{r, source.Kind(r.cache, r.newObject(), &objectHandler{r})}
}

type triggers struct {
	*Reconciler
	objects source.SyncingSource
}

func (t triggers) String() string { return "playloop triggers of " + t.kind.Kind }

func (t triggers) Start(ctx context.Context, q workQueue) error {
	t.queue.attach(q)
	if t.monitor != nil {
		t.followHealth()
	}
	if err := metrics.CountObjects(t.siblings.lifetime, t.options.Name, t.countObjects); err != nil {
		return err
	}
	for _, own := range t.options.Triggers.Sources {
		if err := own.Start(ctx, externalQueue{q, t.Reconciler}); err != nil {
			return fmt.Errorf("starting the source %v: %w", own, err)
		}
	}
	return t.objects.Start(ctx, q)
}

func (t triggers) WaitForSync(ctx context.Context) error {
	for _, each := range append([]source.Source{t.objects}, t.options.Triggers.Sources...) {
		if syncing, ok := each.(source.SyncingSource); ok {
			if err := syncing.WaitForSync(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

// sourcePatience is how long after the manager's start a controller should have started the source.
var sourcePatience = 5 * time.Second

// complainIfUnwatched is for the author who has called New, and has forgotten Source.
func (r *Reconciler) complainIfUnwatched(ctx context.Context) error {
	select {
	case <-ctx.Done():
	case <-time.After(sourcePatience):
		if r.queue.attached.Load() == nil {
			r.log.Error(
				errors.New("no controller watches the reconciler's Source: add WatchesRawSource(r.Source()), or use Register"),
				"Objects do not run as they should, unless this reconciler is only for previews",
			)
		}
	}
	return nil
}

// objectHandler follows the objects themselves.
type objectHandler struct{ *Reconciler }

func (h *objectHandler) Create(_ context.Context, e event.CreateEvent, _ workQueue) {
	if !h.options.covers(e.Object) {
		return
	}
	h.showPruner(e.Object)
	h.showGate(e.Object, e.IsInInitialList)
	h.memory.ifKnown(client.ObjectKeyFromObject(e.Object), func(rec *record) {
		rec.gone = rec.gone && rec.uid != e.Object.GetUID() // it had only left a shard's cache
	})
	priority := 0
	if e.IsInInitialList {
		priority = h.resume(e.Object)
	}
	h.queue.add(client.ObjectKeyFromObject(e.Object), priority)
	h.judgeWithoutRun(e.Object)
}

func (h *objectHandler) Update(_ context.Context, e event.UpdateEvent, _ workQueue) {
	old, obj := e.ObjectOld, e.ObjectNew
	h.showPruner(obj)
	h.showGate(obj, false)
	if obj.GetAnnotations()[health.Annotation] == "" { // if it had one, a kubectl replace has taken it off
		h.judgeWithoutRun(old)
	}
	if old.GetUID() != obj.GetUID() { // a new list hid the deletion
		h.noteGone(old)
	}
	if h.options.Triggers.Interrupt && (old.GetGeneration() != obj.GetGeneration() || isDeleting(obj)) {
		h.ifForeign(obj, func() {
			h.noteForRun(obj, func(rec *record) { rec.editedTo, rec.deleting = obj.GetGeneration(), isDeleting(obj) })
		})
	}
	switch {
	case old.GetResourceVersion() == obj.GetResourceVersion():
		return
	case !h.options.covers(obj):
		if !h.options.covers(old) {
			return
		}
		h.interruptIfMoved(obj)
	case h.edited(old, obj):
		h.ifForeign(obj, func() {
			h.noteForRun(obj, func(rec *record) { rec.schedule.Observe(edit, time.Now()) })
			h.queue.add(client.ObjectKeyFromObject(obj), 0)
		})
	case !mayMatter(old, obj):
		return
	}
	h.queue.add(client.ObjectKeyFromObject(obj), 0)
}

var edit = schedule.Event{Cause: runner.Cause{Reason: runner.Spec}}

// ifForeign calls f unless a run of obj has written this version of it.
func (h *objectHandler) ifForeign(obj client.Object, f func()) {
	key := inventory.Key{Resource: h.resource, Namespace: obj.GetNamespace(), Name: obj.GetName()}
	h.tracker.IfForeign(key, obj.GetResourceVersion(), f)
}

func (h *objectHandler) noteGone(obj client.Object) {
	h.noteForRun(obj, func(rec *record) { rec.gone = true })
	if h.pruner != nil {
		h.pruner.Forget(obj.GetUID())
	}
}

// edited reports a change that brings a run although no generation shows it.
func (h *objectHandler) edited(old, obj client.Object) bool {
	if old.GetUID() != obj.GetUID() {
		return false
	}
	if obj.GetGeneration() == 0 { // such as a Secret
		return contentOf(old) != contentOf(obj)
	}
	return h.options.Triggers.Annotations && !sameButForBookkeeping(old.GetAnnotations(), obj.GetAnnotations()) ||
		h.options.Triggers.Labels && !sameButForBookkeeping(old.GetLabels(), obj.GetLabels())
}

func sameButForBookkeeping(a, b map[string]string) bool {
	a, b = maps.Clone(a), maps.Clone(b)
	isBookkeeping := func(key, _ string) bool { return fingerprint.IsBookkeeping(key) }
	maps.DeleteFunc(a, isBookkeeping)
	maps.DeleteFunc(b, isBookkeeping)
	return maps.Equal(a, b)
}

func (h *objectHandler) showPruner(obj client.Object) {
	if h.pruner != nil && h.options.covers(obj) {
		h.pruner.Observe(obj)
	}
}

func contentOf(obj client.Object) fingerprint.Sum {
	fields, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(obj) // it was decoded from the same
	return fingerprint.Content(fields)
}

// mayMatter is false for a change to the status alone, and for a finalizer that was added.
func mayMatter(old, obj client.Object) bool {
	lost := func(name string) bool { return !slices.Contains(obj.GetFinalizers(), name) }
	return old.GetUID() != obj.GetUID() || old.GetGeneration() != obj.GetGeneration() ||
		isDeleting(old) != isDeleting(obj) ||
		!maps.Equal(old.GetAnnotations(), obj.GetAnnotations()) ||
		!maps.Equal(old.GetLabels(), obj.GetLabels()) ||
		slices.ContainsFunc(old.GetFinalizers(), lost)
}

func (h *objectHandler) Delete(_ context.Context, e event.DeleteEvent, _ workQueue) {
	h.noteGone(e.Object)
	if !h.options.Selector.Empty() { // to a shard's cache, relabelling looks like deletion
		h.interruptIfMoved(e.Object)
	}
	h.queue.add(client.ObjectKeyFromObject(e.Object), 0)
}

func (*objectHandler) Generic(context.Context, event.GenericEvent, workQueue) {}
