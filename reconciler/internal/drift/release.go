package drift

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"

	"github.com/playloop-io/playloop/internal/failure"
	"github.com/playloop-io/playloop/reconciler/internal/fingerprint"
	"github.com/playloop-io/playloop/reconciler/internal/inventory"
)

type release struct {
	child inventory.Key
	owner types.UID
}

// release swaps the ownerReference of a child that someone has marked
// to be kept for the annotations. It tries until that works or is moot.
func (t *Tracker) release(owner inventory.Owner, at inventory.Address, kind string) {
	job := release{at.Key, owner.UID}
	if _, busy := t.releasing.LoadOrStore(job, nil); busy {
		return
	}
	go func() {
		defer t.releasing.Delete(job)
		waits := wait.Backoff{Duration: time.Second, Factor: 2, Steps: 10, Cap: 30 * time.Second}
		_ = waits.DelayFunc().Until(t.watches.ctx, true, true, func(ctx context.Context) (done bool, _ error) {
			err := retry.RetryOnConflict(retry.DefaultRetry, func() error { return t.tryRelease(ctx, owner, at) })
			done = err == nil || apierrors.IsNotFound(err) || ctx.Err() != nil
			if !done {
				t.listener.NotReleased(owner, fmt.Errorf("%s has %s, but would still be deleted with its owner: %w",
					inventory.Name(kind, at.Namespace, at.Name), inventory.KeepAnnotation, failure.Explain(err)))
			}
			return done, nil
		})
	}()
}

func (t *Tracker) tryRelease(ctx context.Context, owner inventory.Owner, at inventory.Address) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	patch := func(body []byte, dryRun ...string) (*metav1.PartialObjectMetadata, error) {
		return t.watches.metadata.Resource(at.GroupVersionResource()).Namespace(at.Namespace).Patch(
			ctx, at.Name, types.MergePatchType, body, metav1.PatchOptions{FieldManager: inventory.OwnerManager, DryRun: dryRun})
	}
	child, err := patch([]byte("{}"), metav1.DryRunAll) // a read that needs no right besides patch
	if err != nil || !owner.MustRelease(&child.ObjectMeta) {
		return err
	}
	defer t.index.journal.begin(at.Key)()
	child, err = patch(owner.ReleasePatch(&child.ObjectMeta))
	if err == nil {
		t.index.journal.record(fingerprint.Version(child.UID, child.ResourceVersion), owner.UID)
	}
	return err
}
