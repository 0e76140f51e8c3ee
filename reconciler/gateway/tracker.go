package gateway

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/playloop-io/playloop/reconciler/internal/drift"
	"github.com/playloop-io/playloop/reconciler/internal/inventory"
	"github.com/playloop-io/playloop/reconciler/internal/sealed"
	"github.com/playloop-io/playloop/runner"
)

// Tracking says what a [Tracker] follows. The zero value follows all children: whatever a run made or changed.
type Tracking struct {
	// References also follows the objects and lists that a run only read, missing ones included.
	References bool
	// IgnoreChildren follows no children.
	IgnoreChildren bool
	// IgnoreClusterScoped follows only namespaced objects.
	IgnoreClusterScoped bool
	// IgnoreKinds are not followed. Events never are.
	IgnoreKinds []schema.GroupKind
	// ByNamespace watches each namespace that a run touches on its own. By
	// default that happens only where a watch on the whole cluster is forbidden.
	ByNamespace bool
}

// Change is a change that someone else made to a child or a reference.
type Change struct {
	// Owner is the object whose run made the child, or read the reference.
	Owner types.NamespacedName
	Cause runner.Cause
	// StatusOnly is no drift, but may be what a pending run waits for.
	StatusOnly bool
}

// Tracker learns what to watch from the runs of one kind, and tells their own
// writes from the changes of others. It knows only the objects that it has
// opened a session for, so run each object once after a start.
type Tracker struct {
	sealedTracker
	gateway *Gateway
}

type sealedTracker = sealed.Value[*drift.Tracker]

// Track returns a Tracker that calls notify, which must not block, for each
// change. Changes during a run are reported when its session closes.
func (g *Gateway) Track(tracking Tracking, notify func(Change)) *Tracker {
	tracker := sealed.Open(g).Track(drift.Rules(tracking), drift.Listener{
		Changed: func(c drift.Change) { notify(Change{Owner: c.Owner, Cause: c.Cause, StatusOnly: c.StatusOnly}) },
		NotReleased: func(owner inventory.Owner, err error) {
			log.Log.Error(err, "A child that is to be kept is not released yet", "owner", owner.Key)
		},
	})
	return &Tracker{sealed.Seal(tracker), g}
}

// Open is [Gateway.OpenWith] with t as the only option.
func (t *Tracker) Open(ctx context.Context, obj client.Object) (*Session, error) {
	return t.gateway.OpenWith(ctx, obj, SessionOptions{Tracker: t})
}

// Forget drops all that t knows of an object that is gone, or is no longer ours.
func (t *Tracker) Forget(key types.NamespacedName) { sealed.Open(t).Forget(key) }

// Wrote reports whether a recent run of an object itself wrote this resourceVersion of it.
func (t *Tracker) Wrote(key types.NamespacedName, resourceVersion string) bool {
	return sealed.Open(t).Wrote(key, resourceVersion)
}
