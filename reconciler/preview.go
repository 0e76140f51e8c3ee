package reconciler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	k8slabels "k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	eventrecord "k8s.io/client-go/tools/record"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/playloop-io/playloop/events"
	"github.com/playloop-io/playloop/internal/failure"
	"github.com/playloop-io/playloop/internal/live"
	"github.com/playloop-io/playloop/reconciler/internal/children"
	"github.com/playloop-io/playloop/reconciler/internal/inventory"
	"github.com/playloop-io/playloop/reconciler/internal/preview"
	"github.com/playloop-io/playloop/runner"
)

// Change is what a run would do to one object. The objects are whole, with the values of Secrets: do not log one.
type Change struct {
	// Before is nil for an object that would be created, and After for one that would be deleted.
	Before, After *unstructured.Unstructured
	// Pruned means that pruning would delete it, and not the runner.
	Pruned bool
}

// Preview runs obj once, and returns what that would change in the cluster. It needs no started manager.
//
// Nothing is written: the gateway makes each write of the run a dry run, and
// refuses exec, attach, port-forward and proxy. It cannot stop what a runner does
// by other ways, for which there is [runner.Request.Preview].
//
// The object may be new, or an edited copy, and is first defaulted and validated by the
// server. If the run fails or is pending, the error comes with the changes up to there.
// The run's events go to [Options.Observer]. To show pruning, r needs the [Options.Name] of the operator.
func (r *Reconciler) Preview(ctx context.Context, obj client.Object) ([]Change, error) {
	stored, given, err := r.asItWouldBe(ctx, obj)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", inventory.Name(r.kind.Kind, obj.GetNamespace(), obj.GetName()), failure.Explain(err))
	}
	stage := &preview.Stage{SpareNamespace: cmp.Or(given.GetNamespace(), metav1.NamespaceDefault)}
	key := inventory.Key{Resource: r.resource, Namespace: given.GetNamespace(), Name: given.GetName()}
	stage.Pretend(key, stored, given.DeepCopy())
	req := runner.Request{ID: rand.String(10), Attempt: 1, Cause: runner.Cause{Reason: runner.Spec}, Preview: true}
	if isDeleting(given) {
		req.Cause.Reason = runner.Deletion
	}

	end := r.rehearsal().execute(preview.With(ctx, stage), given, req)
	var changes []Change
	for _, change := range stage.Changes() {
		changes = append(changes, Change(change))
	}
	if end.err == nil && end.result.Pending {
		return changes, errors.New(
			"the run is pending, and would go on later: " + cmp.Or(end.result.Message, "it does not say what for"),
		)
	}
	return changes, end.err
}

// rehearsal returns a Reconciler that can execute as r does. It remembers nothing of r's, and has no way to write.
func (r *Reconciler) rehearsal() *Reconciler {
	twin := &Reconciler{
		options: r.options, runner: r.runner, kind: r.kind, resource: r.resource, prototype: r.prototype,
		httpClient: r.httpClient, gateway: r.gateway, client: unwritten{r.client}, recorder: &eventrecord.FakeRecorder{},
	}
	if r.pruner != nil {
		twin.pruner = r.pruner.ForPreview(twin.client)
	}
	return twin
}

// unwritten drops the patches of finalizers and places, which are the only writes of execute's own.
type unwritten struct{ client.Client }

func (unwritten) Patch(context.Context, client.Object, client.Patch, ...client.PatchOption) error {
	return nil
}

// asItWouldBe returns the stored object of obj's name, if there is one, and what a dry run of obj makes of that.
func (r *Reconciler) asItWouldBe(
	ctx context.Context,
	obj client.Object,
) (stored, given *unstructured.Unstructured, err error) {
	if kind, err := r.client.GroupVersionKindFor(obj); err != nil || kind != r.kind {
		return nil, nil, fmt.Errorf("this reconciler is for %s, and was given %s", r.kind, kind)
	}
	raw, err := r.raw(obj.DeepCopyObject().(client.Object))
	if err != nil {
		return nil, nil, err
	}
	given = raw.(*unstructured.Unstructured)
	wasRead := given.GetResourceVersion() != ""
	given.SetUID("")
	given.SetResourceVersion("")

	ctx, cancel := context.WithTimeout(ctx, 2*live.Timeout)
	defer cancel()
	strict := client.FieldValidation(metav1.FieldValidationStrict)
	if stored, err = live.Get(ctx, r.client, given); apierrors.IsNotFound(err) {
		err = r.client.Create(ctx, given, client.DryRunAll, strict)
	} else if err == nil {
		var patch []byte
		patch, err = preview.Difference(stored, edited(stored, given, wasRead))
		if given = stored.DeepCopy(); err == nil && string(patch) != "{}" {
			err = r.client.Patch(ctx, given, client.RawPatch(types.MergePatchType, patch), client.DryRunAll, strict)
		}
	}
	// The server's words on an unknown field follow a dump of the object.
	if _, unknown, found := strings.Cut(fmt.Sprint(err), "strict decoding error: "); found {
		err = errors.New(unknown)
	}
	if err == nil && !r.options.covers(given) {
		err = errors.New("it would not run, since the selector or the namespaces leave it out")
	}
	return stored, given, err
}

// edited returns stored with all the content of given. Labels and annotations are replaced
// by those of an object that was read, and added to by those of a manifest, which has only some.
func edited(stored, given *unstructured.Unstructured, wasRead bool) *unstructured.Unstructured {
	next := &unstructured.Unstructured{Object: maps.Clone(given.Object)}
	next.Object["metadata"] = stored.DeepCopy().Object["metadata"]
	if next.Object["status"] = stored.Object["status"]; stored.Object["status"] == nil {
		delete(next.Object, "status")
	}
	labels, annotations := given.GetLabels(), given.GetAnnotations()
	if !wasRead {
		labels = k8slabels.Merge(stored.GetLabels(), labels)
		annotations = k8slabels.Merge(stored.GetAnnotations(), annotations)
	}
	for field, values := range map[string]map[string]string{"labels": labels, "annotations": annotations} {
		if unstructured.RemoveNestedField(next.Object, "metadata", field); len(values) > 0 {
			_ = unstructured.SetNestedStringMap(next.Object, values, "metadata", field) // the metadata is a map
		}
	}
	return next
}

// tellPreview hands the observer what a real run would say in Events.
func (r *Reconciler) tellPreview(ctx context.Context, outcome children.Outcome) {
	for _, message := range slices.Concat(outcome.Kept, outcome.Refused) {
		r.options.Observer.Handle(ctx, events.Warning{Header: events.Header{Time: time.Now()}, Message: message})
	}
}
