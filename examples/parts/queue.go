package main

import (
	"context"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
)

// bannerQueue lets the monitor have a banner reconciled when the health of its children changes.
type bannerQueue struct {
	queue atomic.Pointer[workqueue.TypedRateLimitingInterface[ctrl.Request]]
}

// start is the source's, and comes before the first reconcile.
func (q *bannerQueue) start(_ context.Context, queue workqueue.TypedRateLimitingInterface[ctrl.Request]) error {
	q.queue.Store(&queue)
	return nil
}

func (q *bannerQueue) add(name types.NamespacedName) {
	(*q.queue.Load()).Add(ctrl.Request{NamespacedName: name})
}
