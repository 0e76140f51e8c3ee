package gateway

import (
	"context"
	"maps"
	"slices"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/playloop-io/playloop/runner"
)

func (t *Tracker) follows(c call) bool {
	if !c.stored() || c.resource.Resource == "events" || t.tracking.IgnoreClusterScoped && c.namespace == "" {
		return false
	}
	if len(t.tracking.IgnoreKinds) == 0 {
		return true
	}
	kind, err := t.gateway.mapper.KindFor(c.resource)
	return err != nil || !slices.Contains(t.tracking.IgnoreKinds, kind.GroupKind())
}

// scopeOf returns the scope of the informer that serves a call. The caller holds the lock.
func (t *Tracker) scopeOf(c call) scope {
	s := scope{resource: c.resource.GroupResource()}
	if t.tracking.ByNamespace || t.forbidden[s.resource] {
		s.namespace = c.namespace
	}
	return s
}

// settled reports whether the watch that an owner needs for a call is up, or was refused not long ago.
func (t *Tracker) settled(entry *tracked, c call) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	where := t.need(entry, c)
	return t.informers[where] != nil && !t.informers[where].expired()
}

// need is scopeOf, and keeps the watches of that namespace for as long as the owner. The caller holds the lock.
func (t *Tracker) need(entry *tracked, c call) scope {
	where := t.scopeOf(c)
	if where.namespace != "" && t.owners[entry.owner.key] == entry && !slices.Contains(entry.namespaces, where.namespace) {
		entry.namespaces = append(entry.namespaces, where.namespace)
		t.users[where.namespace]++
	}
	return where
}

func (t *Tracker) leaveNamespaces(entry *tracked) {
	for _, namespace := range entry.namespaces {
		if t.users[namespace]--; t.users[namespace] > 0 {
			continue
		}
		delete(t.users, namespace)
		for where := range t.informers {
			if where.namespace == namespace {
				delete(t.informers, where)
				t.gateway.watches.leave(t, where)
			}
		}
	}
}

// follow starts the watch for a call and waits for it. It reports whether there is one.
func (t *Tracker) follow(ctx context.Context, log logr.Logger, entry *tracked, c call) bool {
	t.mu.Lock()
	where := t.need(entry, c)
	t.mu.Unlock()
	i := t.gateway.watches.join(t, log, c.resource, where.namespace)
	err := i.await(ctx)
	if ctx.Err() != nil {
		return false
	}

	narrow := apierrors.IsForbidden(err) && where.namespace != c.namespace
	t.mu.Lock()
	first := t.informers[where] != i
	t.informers[where] = i
	t.forbidden[where.resource] = t.forbidden[where.resource] || narrow
	t.mu.Unlock()
	switch {
	case narrow: // many operators hold only a Role
		return t.follow(ctx, log, entry, c)
	case apierrors.IsForbidden(err):
		t.gateway.watches.warn(log, where)
	case err == nil && first && !i.hasSynced():
		go t.catchUp(i)
	}
	return err == nil
}

// catchUp has all owners run again once a slow watch is up, since it missed whatever changed before.
func (t *Tracker) catchUp(i *informer) {
	select {
	case <-i.ctx.Done():
		return
	case <-i.synced:
	}
	t.mu.Lock()
	owners := slices.Collect(maps.Keys(t.owners))
	t.mu.Unlock()
	for _, key := range owners {
		t.notify(Change{Owner: key, Cause: runner.Cause{Reason: runner.Drift, Object: "any of the " + i.resource.Resource}})
	}
}
