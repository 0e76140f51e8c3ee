package drift

import (
	"context"
	"slices"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/playloop-io/playloop/reconciler/internal/inventory"
	"github.com/playloop-io/playloop/reconciler/internal/schedule"
	"github.com/playloop-io/playloop/runner"
)

// isWatching reports whether the watch that an owner needs for an address is up, or was refused not long ago.
func (t *Tracker) isWatching(owner types.NamespacedName, at inventory.Address) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	i := t.informers[t.need(owner, at)]
	return i != nil && !i.expired()
}

// need returns the scope that serves an address, and keeps the watches of
// its namespace for as long as the owner. The caller holds the lock.
func (t *Tracker) need(owner types.NamespacedName, at inventory.Address) scope {
	where := scope{resource: at.Resource}
	if t.index.rules.ByNamespace || t.forbidden[at.Resource] {
		where.namespace = at.Namespace
	}
	if where.namespace != "" && !slices.Contains(t.needs[owner], where.namespace) {
		t.needs[owner] = append(t.needs[owner], where.namespace)
		t.users[where.namespace]++
	}
	return where
}

func (t *Tracker) leaveNamespaces(owner types.NamespacedName) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, namespace := range t.needs[owner] {
		t.users[namespace]--
		if t.users[namespace] > 0 {
			continue
		}
		delete(t.users, namespace)
		for where := range t.informers {
			if where.namespace == namespace {
				delete(t.informers, where)
				t.watches.leave(t, where)
			}
		}
	}
	delete(t.needs, owner)
}

// watch starts the watch for an address and waits for it. It reports whether there is one.
func (t *Tracker) watch(ctx context.Context, log logr.Logger, owner types.NamespacedName, at inventory.Address) bool {
	t.mu.Lock()
	where := t.need(owner, at)
	t.mu.Unlock()
	i := t.watches.join(t, log, where, at.Version)
	err := i.await(ctx)

	// Also if ctx has ended, since the tracker has joined the informer, and must know that to leave it.
	narrow := apierrors.IsForbidden(err) && where.namespace != at.Namespace
	t.mu.Lock()
	first := t.informers[where] != i
	t.informers[where] = i
	t.forbidden[where.resource] = t.forbidden[where.resource] || narrow
	t.mu.Unlock()
	switch {
	case narrow: // many operators hold only a Role
		return t.watch(ctx, log, owner, at)
	case apierrors.IsForbidden(err):
		t.watches.warn(log, where)
	case err == nil && first && !i.hasSynced():
		go t.catchUp(i)
	}
	return err == nil && ctx.Err() == nil
}

// catchUp has all owners run again once a slow watch is up, since it missed whatever changed before.
func (t *Tracker) catchUp(i *informer) {
	select {
	case <-i.ctx.Done():
		return
	case <-i.synced:
	}
	cause := runner.Cause{Reason: runner.Drift, Object: "any of the " + i.resource.Resource}
	for _, key := range t.index.owners() {
		t.listener.Changed(Change{Owner: key, Event: schedule.Event{Cause: cause}})
	}
}
