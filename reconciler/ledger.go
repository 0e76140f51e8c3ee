package reconciler

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/playloop-io/playloop/internal/failure"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/status"
)

// ledger decides when each object runs. controller-runtime cannot: it forgets
// why a name was enqueued, retries after 5 ms, and skips only one requeue for
// a terminal error.
type ledger struct {
	options Options
	// ownEdit reports whether a run wrote this version of its own object.
	ownEdit func(key types.NamespacedName, resourceVersion string) bool

	mu      sync.Mutex
	entries map[types.NamespacedName]*entry
}

// turn is a run that has been granted.
type turn struct {
	cause   runner.Cause
	attempt int
	// healthy means that this generation has succeeded, so its status need not show the run.
	healthy bool
}

// with calls f on the entry of a key, under the lock.
func (l *ledger) with(key types.NamespacedName, f func(*entry)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.entries[key] == nil {
		l.entries[key] = &entry{}
	}
	f(l.entries[key])
}

// of is [ledger.with] for an object, which starts afresh if it has taken over a name.
func (l *ledger) of(obj client.Object, f func(*entry)) {
	l.with(client.ObjectKeyFromObject(obj), func(e *entry) {
		if e.uid != obj.GetUID() {
			*e = entry{uid: obj.GetUID()}
		}
		f(e)
	})
}

func (l *ledger) forget(key types.NamespacedName) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.entries, key)
}

// finalizersOn counts our finalizers on obj.
func (l *ledger) finalizersOn(obj client.Object) (count int) {
	for _, f := range l.options.Finalizers {
		if controllerutil.ContainsFinalizer(obj, f.Name()) {
			count++
		}
	}
	return count
}

func (l *ledger) lacksFinalizers(obj client.Object) bool {
	return !isDeleting(obj) && l.finalizersOn(obj) < len(l.options.Finalizers)
}

func (l *ledger) due(e *entry, obj client.Object, resync time.Duration) (runner.Cause, bool) {
	if isDeleting(obj) && l.finalizersOn(obj) == 0 {
		return runner.Cause{}, false
	}
	e.edits = slices.DeleteFunc(e.edits, func(version string) bool { return l.ownEdit(client.ObjectKeyFromObject(obj), version) })
	next := e.nextRun(resync)
	return e.due(obj, len(e.edits) > 0, !next.IsZero() && !time.Now().Before(next))
}

// wants reports whether there may be something to do: a run, a pause to show, or a finalizer to put back.
func (l *ledger) wants(obj client.Object) (wants bool) {
	resync := l.options.Triggers.Resync(obj)
	l.of(obj, func(e *entry) {
		if isPaused(obj) {
			wants = !e.paused
			return
		}
		_, wants = l.due(e, obj, resync)
		wants = wants || l.lacksFinalizers(obj)
	})
	return wants
}

// start grants a run if one is due, and uses up its causes.
func (l *ledger) start(obj client.Object) (t turn, due bool) {
	resync := l.options.Triggers.Resync(obj)
	l.of(obj, func(e *entry) {
		if t.cause, due = l.due(e, obj, resync); !due {
			return
		}
		switch reason := t.cause.Reason; {
		case reason == runner.Spec, reason == runner.Deletion:
			e.troubles().failures = 0
			fallthrough
		case e.phase == status.Stalled:
			e.trouble.retries, e.trouble.polls = steps{}, steps{}
		}
		t.attempt = e.troubles().failures + 1
		t.healthy = e.phase == status.Succeeded && e.generation == obj.GetGeneration() && !e.paused && !isDeleting(obj)
		if isDeleting(obj) {
			t.cause = runner.Cause{Reason: runner.Deletion}
		}
		e.noted, e.progress, e.edits, e.paused = runner.Cause{}, "", nil, false
		e.generation, e.deleting, e.request = obj.GetGeneration(), isDeleting(obj), obj.GetAnnotations()[RunAnnotation]
		e.trouble.unwritten = nil
	})
	return t, due
}

// fail counts a failure and sets the wait. It returns err, marked terminal if there will be no retry.
func (l *ledger) fail(obj client.Object, err error) error {
	l.of(obj, func(e *entry) {
		var stopped bool
		e.troubles().failures++
		e.wait, stopped = e.trouble.retries.next(l.options.Backoff)
		switch {
		case e.deleting:
			err = failure.Retryable(err)
		case stopped && !failure.IsTerminal(err):
			err = reconcile.TerminalError(fmt.Errorf("%w (no retries left after %d attempts)", err, e.trouble.failures))
		}
	})
	return err
}

// finish records an outcome that, if a failure, [ledger.fail] has counted. It reports whether that ends a failure.
func (l *ledger) finish(obj client.Object, res runner.Result, err error) (phase status.Phase, recovered bool) {
	l.of(obj, func(e *entry) {
		t := e.troubles()
		wasFailing := t.failures > 0 || e.phase == status.Failed || e.phase == status.Stalled
		switch {
		case failure.IsTerminal(err):
			phase = status.Stalled
		case err != nil:
			phase = status.Failed
		case res.Pending && res.RequeueAfter <= 0:
			phase = status.Pending
			e.wait, _ = t.polls.next(l.options.Backoff)
		case res.Pending:
			phase, e.wait = status.Pending, res.RequeueAfter
		default:
			phase, e.wait, e.trouble, recovered = status.Succeeded, max(res.RequeueAfter, 0), nil, wasFailing
		}
		e.phase, e.endedAt, e.jitter = phase, time.Now(), rand.Float32()/10
	})
	return phase, recovered
}

// keepUnwritten has write called again later. A nil write means that there is nothing left to write.
func (l *ledger) keepUnwritten(obj client.Object, write func(context.Context) error) {
	l.of(obj, func(e *entry) {
		if write == nil && e.phase == status.Succeeded {
			e.trouble = nil
			return
		}
		wait, _ := e.troubles().rewrites.next(DefaultBackoff)
		e.trouble.unwritten, e.trouble.rewriteAt = write, time.Now().Add(wait)
	})
}

// unwritten returns the write that is due for another try, or nil.
func (l *ledger) unwritten(obj client.Object) (write func(context.Context) error) {
	l.of(obj, func(e *entry) {
		if e.trouble != nil && !time.Now().Before(e.trouble.rewriteAt) {
			write = e.trouble.unwritten
		}
	})
	return write
}

// requeue returns the remaining wait. The queue keeps only the earliest time of a key, so every reconcile must.
func (l *ledger) requeue(obj client.Object) (result reconcile.Result) {
	resync := l.options.Triggers.Resync(obj)
	l.of(obj, func(e *entry) {
		next, priority := e.nextRun(resync), 0
		if isDeleting(obj) && (l.finalizersOn(obj) == 0 || e.deleting && e.phase == status.Succeeded) {
			next = time.Time{}
		}
		if t := e.trouble; t != nil && t.unwritten != nil && (next.IsZero() || t.rewriteAt.Before(next)) {
			next = t.rewriteAt
		} else if e.wait == 0 {
			priority = handler.LowPriority
		}
		if result.Priority = &priority; !next.IsZero() {
			result.RequeueAfter = max(time.Until(next), time.Millisecond)
		}
	})
	return result
}

// retrySoon goes with an error. Without a priority of its own, the retry of a resync would stay behind all others.
func retrySoon() reconcile.Result { return reconcile.Result{Priority: new(0)} }
