package status

import (
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"regexp"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/playloop-io/playloop/internal/failure"
	"github.com/playloop-io/playloop/internal/live"
	"github.com/playloop-io/playloop/internal/phase"
	"github.com/playloop-io/playloop/internal/text"
	"github.com/playloop-io/playloop/runner"
)

// Writer patches a policy's conditions into objects of one kind. It writes
// only differences, under a resourceVersion lock, and keeps the conditions and
// fields of other writers. It is safe for concurrent use, and gives
// up on a write after 15 seconds.
//
// Each method refreshes obj with what it wrote, unless obj's generation is no
// longer the current one.
type Writer struct {
	client client.Client
	policy Policy
	pruned prunedFields
}

// NewWriter returns a Writer. A nil policy means [Standard].
func NewWriter(c client.Client, policy Policy) *Writer {
	if policy == nil {
		policy = Standard()
	}
	return &Writer{client: c, policy: policy}
}

// Begin says that a run of obj starts. It returns NotFound if obj is gone.
func (w *Writer) Begin(ctx context.Context, obj client.Object) error {
	return w.write(ctx, obj, Report{Phase: Running})
}

// Pause says that obj is paused.
func (w *Writer) Pause(ctx context.Context, obj client.Object) error {
	return client.IgnoreNotFound(w.write(ctx, obj, Report{Phase: Paused}))
}

// Hold says in the condition Held that obj waits for its turn in a roll-out. The policy's
// conditions stay as they are. Begin and Pause take the condition off.
func (w *Writer) Hold(ctx context.Context, obj client.Object, message string) error {
	return client.IgnoreNotFound(w.write(ctx, obj, Report{Phase: held, Result: runner.Result{Message: message}}))
}

// End writes what a run of obj returned, and returns an error only if it could
// not. It has a deadline of its own, so that a run's timeout can be reported.
func (w *Writer) End(ctx context.Context, obj client.Object, res runner.Result, runErr error) error {
	return w.EndWithHealth(ctx, obj, res, runErr, "")
}

// EndWithHealth is [Writer.End] for a controller that waits for its children. The
// last argument says which of them are not healthy, and counts only after a success.
func (w *Writer) EndWithHealth(
	ctx context.Context, obj client.Object, res runner.Result, runErr error, unhealthy string,
) error {
	report := Report{Phase: Phase(phase.Of(res, runErr)), Result: res, Err: failure.Explain(runErr)}
	if report.Phase == Succeeded {
		report.Unhealthy = text.Cut(unhealthy, text.MaxMessage)
	}
	return client.IgnoreNotFound(w.write(context.WithoutCancel(ctx), obj, report))
}

func (w *Writer) write(ctx context.Context, obj client.Object, r Report) error {
	ctx, cancel := context.WithTimeout(ctx, live.Timeout)
	defer cancel()
	r.Generation, r.Cleanup, r.Time = obj.GetGeneration(), obj.GetDeletionTimestamp() != nil, time.Now()
	raw, err := live.Edit(ctx, w.client, obj, func(raw *unstructured.Unstructured, fresh bool) error {
		have, _ := raw.Object["status"].(map[string]any)
		want, err := w.desired(have, r)
		if err == nil && r.Phase == Succeeded && raw.GetAnnotations()[pausedAnnotation] == "true" {
			keepPause(have, want) // the health of its children has changed
		}
		switch {
		case err != nil:
			return err
		case !w.pruned.equal(have, want):
			return w.patch(ctx, raw, have, want)
		case !fresh && r.Phase != Running && len(want) > 0:
			// The run may have written to the status itself: look again.
			return apierrors.NewConflict(schema.GroupResource{}, obj.GetName(), nil)
		}
		return nil
	})
	if err != nil || raw.GetGeneration() != obj.GetGeneration() {
		return err
	}
	return live.Store(raw, obj)
}

// The length is no part of the pattern, which would then take milliseconds to compile at each start.
var reasonPattern = regexp.MustCompile(`^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$`)

// isValidReason reports what the schema of a metav1.Condition takes.
func isValidReason(reason string) bool {
	return len(reason) <= 1000 && reasonPattern.MatchString(reason)
}

// desired applies the policy last, so that its condition types are its own.
func (w *Writer) desired(have map[string]any, r Report) (map[string]any, error) {
	want, err := withResult(have, r)
	if err != nil {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("the runner's status has no JSON form: %v", err))
	}
	if r.Result.Reason != "" && !isValidReason(r.Result.Reason) {
		return nil, apierrors.NewBadRequest(
			fmt.Sprintf(`the reason %.80q is not one word: write one such as "WaitingForDatabase"`, r.Result.Reason),
		)
	}
	if r.showHold(want) {
		return want, nil
	}
	owned := map[string]any{}
	w.policy.Apply(owned, r)
	for _, name := range r.Result.RemoveConditions {
		if find(owned, name) == nil && meta.FindStatusCondition(r.Result.Conditions, name) == nil {
			remove(want, name)
		}
	}
	for _, condition := range r.Result.Conditions {
		if find(owned, condition.Type) == nil {
			r.SetCondition(want, condition)
		}
	}
	w.policy.Apply(want, r)
	return normalized(want) // a policy may use any Go type
}

func withResult(have map[string]any, r Report) (map[string]any, error) {
	want := map[string]any{}
	if have != nil {
		want = runtime.DeepCopyJSON(have)
	}
	if len(r.Result.Status) == 0 {
		return want, nil
	}
	patch, err := normalized(r.Result.Status)
	if err != nil {
		return nil, err
	}
	// As a merge patch this list would replace everyone else's conditions.
	own := conditions(patch)
	delete(patch, "conditions")
	mergePatch(want, patch)
	for _, condition := range own {
		fields, _ := condition.(map[string]any)
		str := func(key string) string { s, _ := fields[key].(string); return s }
		r.set(want, str("type"), str("status"), str("reason"), str("message"))
	}
	return want, nil
}

func (w *Writer) patch(ctx context.Context, raw *unstructured.Unstructured, have, want map[string]any) error {
	before, _ := json.Marshal(map[string]any{"status": have}) // both came from JSON
	after, _ := json.Marshal(
		map[string]any{"status": want, "metadata": map[string]any{"resourceVersion": raw.GetResourceVersion()}},
	)
	patch, err := jsonpatch.CreateMergePatch(before, after)
	if err != nil {
		return err
	}
	// The API server would warn of a field that it drops at each write. We do so once.
	quietly := &client.SubResourcePatchOptions{PatchOptions: client.PatchOptions{FieldValidation: "Ignore"}}
	if err := w.client.Status().Patch(ctx, raw, client.RawPatch(types.MergePatchType, patch), quietly); err != nil {
		return w.explain(ctx, raw, err)
	}
	stored, _ := raw.Object["status"].(map[string]any)
	if !reflect.DeepEqual(stored, want) {
		w.pruned.learn(ctx, raw.GetKind(), want, stored)
	}
	return nil
}
