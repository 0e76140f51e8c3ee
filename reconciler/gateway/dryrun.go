package gateway

import (
	"cmp"
	"context"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/playloop-io/playloop/internal/live"
	"github.com/playloop-io/playloop/reconciler/internal/dryrun"
	"github.com/playloop-io/playloop/reconciler/internal/inventory"
	"github.com/playloop-io/playloop/reconciler/internal/kubehttp"
)

// Diff is what a dry run would do to one object. The objects are whole, with the values of Secrets: do not log one.
type Diff struct {
	// Before is nil for an object that would be created, and After for one that would be deleted.
	Before, After *unstructured.Unstructured
	// Pruned means that pruning would delete it, and not the runner.
	Pruned bool
}

// IsDryRun reports a session that was opened with [SessionOptions.DryRun].
func (s *Session) IsDryRun() bool { return s.stage != nil }

// Diffs returns what a dry run would have changed so far, in the order of its first writes. A status, an Event
// and Playloop's own labels and annotations are no change. Any other session has none.
func (s *Session) Diffs() (diffs []Diff) {
	if s.stage == nil {
		return nil
	}
	for _, change := range s.stage.Changes() {
		diffs = append(diffs, Diff(change))
	}
	return diffs
}

// stageFor begins a dry run in which obj is as it is given, whether it is stored so, otherwise, or not at all.
func (g *Gateway) stageFor(ctx context.Context, obj client.Object, kind schema.GroupVersionKind) (*dryrun.Stage, error) {
	mapping, err := g.mapper.RESTMapping(kind.GroupKind(), kind.Version)
	if err != nil {
		return nil, err
	}
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(obj.DeepCopyObject())
	if err != nil {
		return nil, err
	}
	given := &unstructured.Unstructured{Object: fields}
	given.SetGroupVersionKind(kind)

	ctx, cancel := context.WithTimeout(ctx, live.Timeout)
	defer cancel()
	stored := &unstructured.Unstructured{}
	stored.SetGroupVersionKind(kind)
	err = g.reader.Get(ctx, client.ObjectKeyFromObject(obj), stored)
	if apierrors.IsNotFound(err) {
		stored = nil
	} else if err != nil {
		return nil, err
	}

	stage := &dryrun.Stage{SpareNamespace: cmp.Or(obj.GetNamespace(), metav1.NamespaceDefault)}
	key := inventory.Key{Resource: mapping.Resource.GroupResource(), Namespace: obj.GetNamespace(), Name: obj.GetName()}
	stage.Pretend(key, stored, given)
	return stage, nil
}

// changesNothing reports a write that the run itself means as a dry run.
func (s *Session) changesNothing(req *http.Request, body []byte) bool {
	if s.stage != nil && dryrun.IsCheckMode(req) {
		return false
	}
	return kubehttp.IsDryRun(req, body)
}
