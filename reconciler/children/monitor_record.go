package children

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/playloop-io/playloop/internal/failure"
	"github.com/playloop-io/playloop/internal/live"
	"github.com/playloop-io/playloop/reconciler/internal/health"
	"github.com/playloop-io/playloop/reconciler/internal/inventory"
)

// runAnnotation is reconciler.RunAnnotation.
const runAnnotation = "playloop.io/run"

func (o *monitored) record() health.Record { return o.ToRecord(o.stamp, o.owner.Key.Namespace) }

// recall begins with what is stored on an object, unless it is known already.
func (m *Monitor) recall(obj client.Object) error {
	kind, err := m.client.GroupVersionKindFor(obj)
	if err != nil {
		return err
	}
	owner := inventory.Owner{Kind: kind, Key: client.ObjectKeyFromObject(obj), UID: obj.GetUID()}
	m.mu.Lock()
	defer m.mu.Unlock()
	if o := m.objects[owner.Key]; o != nil && o.owner.UID == owner.UID {
		return nil
	}
	record, _ := health.RecordOn(obj)
	o := &monitored{owner: owner, stamp: record.Stamp, request: obj.GetAnnotations()[runAnnotation]}
	o.Recall(record, owner, time.Now())
	m.objects[owner.Key] = o
	return nil
}

// renew takes the children of another run.
func (m *Monitor) renew(ctx context.Context, obj client.Object, inv inventory.Inventory) error {
	key := client.ObjectKeyFromObject(obj)
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(obj)
	if err != nil {
		return err
	}
	var (
		stamp health.Stamp
		known []health.Child
	)
	m.with(key, func(o *monitored) { stamp, known = o.stamp, o.Children() })
	run := m.inspector.RunOf(ctx, inv)
	known = append(known, run.Children...)
	_, hasRecord := health.RecordOn(obj)
	if inv.Owner.UID != "" { // or else the run has not begun
		clues := health.Clues{Ready: health.ReadyOf(fields), Started: m.started, Known: known, HasRecord: hasRecord}
		run.Found = m.inspector.Search(ctx, inv, clues)
	}
	if len(known)+len(run.Found) == 0 { // which spares a large spec its hash
		return nil
	}
	stamp, run.Edited = stamp.Advance(obj, fields)
	request := obj.GetAnnotations()[runAnnotation]
	m.with(key, func(o *monitored) {
		run.Requested = request != "" && request != o.request
		o.Renew(run, time.Now())
		o.stamp, o.request, o.followed = stamp, request, false
		o.checks++
	})
	return nil
}

// store brings the record on an object up to date. Only once that is done is an object without children forgotten.
func (m *Monitor) store(ctx context.Context, obj client.Object) error {
	key := client.ObjectKeyFromObject(obj)
	var (
		record   health.Record
		counting int
	)
	m.with(key, func(o *monitored) { record, counting = o.record(), len(o.Children()) })
	stored, _ := health.RecordOn(obj)
	if len(record.Children)+len(stored.Children) > 0 {
		if err := m.annotate(ctx, obj, record); err != nil {
			return err
		}
	}
	if counting == 0 {
		m.Forget(key)
	}
	return nil
}

// annotate writes only if the record differs.
func (m *Monitor) annotate(ctx context.Context, obj client.Object, record health.Record) error {
	value := record.String()
	if obj.GetAnnotations()[health.Annotation] == value {
		return nil
	}
	raw, err := live.EditMetadata(context.WithoutCancel(ctx), m.client, obj, func(raw *unstructured.Unstructured) {
		raw.SetAnnotations(labels.Merge(raw.GetAnnotations(), labels.Set{health.Annotation: value}))
	})
	if client.IgnoreNotFound(err) != nil {
		return failure.Explain(fmt.Errorf("storing the children in the annotation %s: %w", health.Annotation, err))
	}
	if err != nil || raw.GetGeneration() != obj.GetGeneration() { // or the status would speak of a spec that has not run
		return nil
	}
	return live.Store(raw, obj)
}
