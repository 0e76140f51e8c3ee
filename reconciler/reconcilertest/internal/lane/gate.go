package lane

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/playloop-io/playloop/reconciler/reconcilertest/internal/compare"
	"github.com/playloop-io/playloop/reconciler/reconcilertest/internal/standin"
	"github.com/playloop-io/playloop/status"
)

const (
	// glance is how often the lane looks for what no event tells it.
	glance = 100 * time.Millisecond
	// startLimit is how long a reconciler may take to begin a run.
	startLimit = time.Minute
	// maxTries is how often in a row an object other than the subject may run in vain.
	maxTries = 5
)

// arrival is a run that waits to be admitted.
type arrival struct {
	object client.Object
	admit  chan *Run
}

// progress is where the runs of one object stand.
type progress struct {
	waiting *arrival
	running *Run
	last    *Run
	// vain counts the runs in a row that did not succeed.
	vain int
}

func (l *Lane) progressOf(uid types.UID) *progress {
	if l.objects[uid] == nil {
		l.objects[uid] = &progress{}
	}
	return l.objects[uid]
}

// Turn says how the next run of an object goes.
type Turn struct {
	Fault Fault
	// Timeout, unless zero, takes the place of the lane's.
	Timeout time.Duration
	// Expected means that the reconciler has a cause of its own for the run, such as an edit.
	Expected bool
}

// Run has obj run once, in the version that is given or a later one. It returns nil if the object is gone instead.
func (l *Lane) Run(ctx context.Context, obj *unstructured.Unstructured, turn Turn) (*Outcome, error) {
	l.subject = obj.GetUID()
	p := l.progressOf(l.subject)
	if err := l.awaitArrival(ctx, obj, turn.Expected); err != nil || p.waiting == nil {
		return nil, err
	}
	run := l.admit(p, turn)
	for p.running != nil {
		idle, err := l.serve(ctx)
		if err != nil {
			return nil, err
		}
		if idle {
			if err := l.endIfGone(ctx, p); err != nil {
				return nil, err
			}
		}
	}
	for _, other := range l.objects { // the subject may have made what they lacked
		other.vain = 0
	}
	return run.outcome(), nil
}

func (l *Lane) awaitArrival(ctx context.Context, obj *unstructured.Unstructured, expected bool) error {
	p, began := l.progressOf(obj.GetUID()), time.Now()
	askAt := began
	if expected {
		askAt = began.Add(5 * glance)
	}
	for {
		if p.waiting != nil && !isOlder(p.waiting.object, obj) {
			return nil
		} else if p.waiting != nil {
			l.skip(*p.waiting)
			p.waiting = nil
		}
		if !time.Now().Before(askAt) {
			for _, w := range l.WatchesOf(obj) {
				w.trigger(obj)
			}
			askAt = time.Now().Add(10 * glance)
		}
		idle, err := l.serve(ctx)
		if err != nil {
			return err
		}
		if !idle {
			continue
		}
		if current, err := l.Current(ctx, obj); current == nil {
			return err
		}
		if time.Since(began) > startLimit {
			return fmt.Errorf("no run of %s has begun in %v: the operator's log may say why", compare.KeyOf(obj), startLimit)
		}
	}
}

// isOlder reports a run that read its object before the last write to it.
func isOlder(read, written client.Object) bool {
	order, err := resourceversion.CompareResourceVersion(read.GetResourceVersion(), written.GetResourceVersion())
	return err == nil && order < 0
}

// Current reads an object again. It returns nil if that is gone.
func (l *Lane) Current(ctx context.Context, obj client.Object) (*unstructured.Unstructured, error) {
	current := &unstructured.Unstructured{}
	current.SetGroupVersionKind(obj.GetObjectKind().GroupVersionKind())
	err := l.Client.Get(ctx, client.ObjectKeyFromObject(obj), current)
	if apierrors.IsNotFound(err) || err == nil && current.GetUID() != obj.GetUID() {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return current, nil
}

// endIfGone is for the run whose object has vanished under it, since that one has no outcome.
func (l *Lane) endIfGone(ctx context.Context, p *progress) error {
	if p.running == nil || p.running.isWorking() {
		return nil
	}
	current, err := l.Current(ctx, p.running.object)
	if err == nil && current == nil {
		p.last, p.running = p.running, nil
	}
	return err
}

// serve admits the runs of all objects but the subject, and waits for one thing to happen. It is idle if none does.
func (l *Lane) serve(ctx context.Context) (idle bool, err error) {
	for uid, p := range l.objects {
		if uid != l.subject && p.waiting != nil && p.vain < maxTries {
			l.admit(p, Turn{})
		}
	}
	select {
	case a := <-l.arrivals:
		if l.ignored[a.object.GetUID()] {
			l.skip(a)
		} else {
			l.progressOf(a.object.GetUID()).waiting = &a
		}
	case run := <-l.endings:
		l.noteEnding(run)
	case <-time.After(glance):
		return true, nil
	case <-l.stopped:
		return false, errors.Join(errors.New("the manager has stopped"), l.failure)
	case <-ctx.Done():
		return false, context.Cause(ctx)
	}
	return false, nil
}

func (l *Lane) noteEnding(run *Run) {
	p := l.objects[run.object.GetUID()]
	if p == nil || p.running != run {
		return
	}
	p.last, p.running = run, nil
	p.vain++
	if run.outcome().Phase == status.Succeeded {
		p.vain = 0
	}
}

func (l *Lane) admit(p *progress, turn Turn) *Run {
	run := newRun(l, p.waiting.object, turn, p.last)
	p.waiting.admit <- run
	p.waiting, p.running = nil, run
	return run
}

func (l *Lane) skip(a arrival) { a.admit <- &Run{skipped: true} }

// Settle lets the other objects of watched kinds have their runs, and returns all objects.
func (l *Lane) Settle(ctx context.Context) (compare.Snapshot, error) {
	for deadline := time.Now().Add(l.Timeout + startLimit); time.Now().Before(deadline); {
		for _, p := range l.objects {
			if err := l.endIfGone(ctx, p); err != nil {
				return nil, err
			}
		}
		busy := l.isBusy()
		if !busy {
			objects, err := l.standIn.Sync(ctx)
			if err != nil {
				return nil, err
			}
			if !slices.ContainsFunc(objects, l.awaitsRun) {
				return l.snapshot(objects), nil
			}
		}
		if _, err := l.serve(ctx); err != nil {
			return nil, err
		}
	}
	return nil, errors.New("the objects of watched kinds that the runs have made never come to rest")
}

func (l *Lane) isBusy() bool {
	for uid, p := range l.objects {
		if p.running != nil || uid != l.subject && p.waiting != nil && p.vain < maxTries {
			return true
		}
	}
	return false
}

// awaitsRun reports an object whose reconciler has yet to deal with it as it is now.
func (l *Lane) awaitsRun(obj standin.Object) bool {
	uid := obj.GetUID()
	if uid == l.subject || l.ignored[uid] || len(l.WatchesOf(obj)) == 0 {
		return false
	}
	p := l.progressOf(uid)
	switch {
	case p.vain >= maxTries:
		return false
	case obj.GetDeletionTimestamp() != nil:
		return l.AwaitsCleanup(obj)
	case p.last == nil || p.last.object.GetGeneration() < obj.GetGeneration():
		return true
	}
	return p.vain > 0 && p.last.outcome().Phase != status.Stalled
}

// AwaitsCleanup reports an object with a finalizer that its reconciler will take off.
func (l *Lane) AwaitsCleanup(obj client.Object) bool {
	return slices.ContainsFunc(obj.GetFinalizers(), func(name string) bool {
		for _, w := range l.WatchesOf(obj) {
			for _, f := range w.Finalizers {
				if f.Name() == name {
					return true
				}
			}
		}
		return strings.HasPrefix(name, "playloop.io/")
	})
}

func (l *Lane) snapshot(objects []standin.Object) (all compare.Snapshot) {
	pods := map[types.UID][]types.UID{}
	for _, obj := range objects {
		if obj.Own {
			for _, owner := range obj.GetOwnerReferences() {
				pods[owner.UID] = append(pods[owner.UID], obj.GetUID())
			}
		}
	}
	for _, obj := range objects {
		if !obj.Own {
			read := l.read(obj.Unstructured, obj.GetUID() == l.subject)
			read.Pods, read.Existed = pods[obj.GetUID()], obj.Existed
			all = append(all, read)
		}
	}
	return all
}

// read also learns the values of a Secret, to hide them.
func (l *Lane) read(raw *unstructured.Unstructured, withStatus bool) *compare.Object {
	if raw == nil {
		return nil
	}
	obj := compare.NewObject(raw, withStatus)
	for path, value := range obj.Fields {
		if obj.IsSecret(path) {
			l.Secrets.Add([]byte(value))
		}
	}
	return obj
}
