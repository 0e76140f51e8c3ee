package children

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta/testrestmapper"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/playloop-io/playloop/internal/redact"
	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler/internal/inventory"
	"github.com/playloop-io/playloop/runner"
)

// bench is a Pruner with a clock, and with objects in memory. Its owner is a ServiceAccount, and its children are ConfigMaps.
type bench struct {
	t       *testing.T
	pruner  *Pruner
	client  client.Client
	owner   *corev1.ServiceAccount
	now     time.Time
	refused error // for each deletion
}

func newBench(t *testing.T) *bench {
	b := &bench{t: t, now: time.Unix(1e9, 0)}
	b.owner = &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web", UID: "uid", Generation: 1}}
	b.client = fake.NewClientBuilder().WithObjects(b.owner).
		WithRESTMapper(testrestmapper.TestOnlyStaticRESTMapper(clientgoscheme.Scheme)).
		WithInterceptorFuncs(interceptor.Funcs{
			Delete: func(ctx context.Context, c client.WithWatch, obj client.Object, opts ...client.DeleteOption) error {
				if b.refused != nil {
					return b.refused
				}
				return c.Delete(ctx, obj, opts...)
			},
		}).Build()
	b.restart()
	return b
}

func (b *bench) restart() {
	b.pruner = &Pruner{
		controller: "site", client: b.client, reader: b.client,
		now: func() time.Time { return b.now }, objects: map[types.UID]*memory{},
	}
}

// begin does what a session does for a run that asks for these children.
func (b *bench) begin(cause runner.Reason, names string) *sweep {
	ctx := b.t.Context()
	tc.Must(b.t, b.client.Get(ctx, client.ObjectKeyFromObject(b.owner), b.owner))
	p := b.pruner.newPass(runner.Request{Object: b.owner, Cause: runner.Cause{Reason: cause}}, b.pruner.memoryOf(b.owner))
	run := inventory.Inventory{Owner: p.mark.Owner, Generation: b.owner.Generation}
	for name := range strings.FieldsSeq(names) {
		at := inventory.Address{Key: keyOf("configmaps", "shop", name), Version: "v1"}
		child := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name, UID: types.UID(name)}}
		if apierrors.IsNotFound(b.client.Get(ctx, client.ObjectKeyFromObject(child), child)) {
			tc.Must(b.t, p.Declare(ctx, at))
			p.mark.Owner.Claim(&child.ObjectMeta, "shop")
			p.mark.Put(&child.ObjectMeta, at.Key, "role")
			tc.Must(b.t, b.client.Create(ctx, child))
		}
		run.Read(at, &metav1.PartialObjectMetadata{ObjectMeta: child.ObjectMeta})
	}
	return &sweep{pass: p, asRun: b.client, evidence: evidence{run: run, mask: redact.None}}
}

func (b *bench) run(cause runner.Reason, names string) Outcome {
	return b.begin(cause, names).afterSuccess(b.t.Context(), runner.Result{})
}

func (b *bench) settle(names string) {
	tc.Equal(b.t, b.run(runner.Spec, names).RunNow, true)
	tc.Equal(b.t, b.run(runner.Confirmation, names), Outcome{})
}

func TestAnEditPrunesWithTheSecondRun(t *testing.T) {
	b := newBench(t)
	b.settle("main extra")
	tc.Equal(t, b.run(runner.Spec, "main"), Outcome{RunNow: true})
	tc.Equal(t, b.run(runner.Confirmation, "main"), Outcome{Pruned: []string{"ConfigMap shop/extra"}})
	tc.Equal(t, b.run(runner.Resync, "main"), Outcome{})
}

func TestWithoutAnEditTheSecondRunComesMinutesLater(t *testing.T) {
	b := newBench(t)
	b.settle("main extra")
	b.restart()
	tc.Equal(t, b.run(runner.Startup, "main"), Outcome{RunAfter: secondRunAfter})
	b.now = b.now.Add(time.Minute)
	tc.Equal(t, b.run(runner.Drift, "main"), Outcome{RunAfter: secondRunAfter - time.Minute})
	b.now = b.now.Add(secondRunAfter)
	tc.Equal(t, b.run(runner.Confirmation, "main").Pruned, []string{"ConfigMap shop/extra"})
}

func TestARunThatNamesAChildAgainStartsTheCountAnew(t *testing.T) {
	for name, between := range map[string]func(*bench){
		"a success": func(b *bench) { b.run(runner.Resync, "main extra") },
		"a failure": func(b *bench) { b.begin(runner.Resync, "extra").afterFailure(t.Context()) },
		"a restart": (*bench).restart,
	} {
		b := newBench(t)
		b.settle("main extra")
		b.run(runner.Resync, "main")
		between(b)
		b.now = b.now.Add(time.Hour)
		if got := b.run(runner.Resync, "main"); got.Pruned != nil || got.RunAfter != secondRunAfter {
			t.Errorf("after %s: %+v", name, got)
		}
	}
}

func TestTheExtraRunNeverBringsAThird(t *testing.T) {
	b := newBench(t)
	tc.Equal(t, b.run(runner.Spec, "main first").RunNow, true)
	second := b.run(runner.Confirmation, "main second")
	tc.Equal(t, []any{second.RunNow, second.RunAfter, len(second.Kept)}, []any{false, time.Duration(0), 1})
}

func TestTwoRepairsInARowConfirmNothing(t *testing.T) {
	b := newBench(t)
	b.run(runner.Spec, "main handled")
	b.run(runner.Confirmation, "main")
	for range 2 {
		tc.Equal(t, b.run(runner.Drift, "main handled"), Outcome{})
	}
	b.run(runner.Spec, "main")
	tc.Equal(t, b.run(runner.Spec, "main"), Outcome{})
}

func TestAStatusThatWasNotStoredConfirmsNothing(t *testing.T) {
	b := newBench(t)
	flag := runner.Result{Status: map[string]any{"done": true}}
	b.begin(runner.Spec, "main once").afterSuccess(t.Context(), flag)
	b.begin(runner.Drift, "main once").afterSuccess(t.Context(), flag)
	kept := b.run(runner.Spec, "main").Kept
	if len(kept) != 1 || !strings.Contains(kept[0], "no two runs") {
		t.Errorf("it says %q", kept)
	}
}

func TestADeletionThatFailsIsTriedAgainWithNoRun(t *testing.T) {
	b := newBench(t)
	b.settle("main extra")
	b.run(runner.Spec, "main")
	b.refused = errors.New("not now")
	failed := b.run(runner.Confirmation, "main")
	tc.Contains(t, failed.Failed, "shop/extra", "not now")
	retry := func() Outcome { return b.begin("", "").again(t.Context(), &inventory.Recorder{}) }
	if again := retry(); again.Failed != nil || again.Err == nil || again.RetryAfter == 0 {
		t.Errorf("the second try gives %+v", again)
	}
	b.refused = nil
	tc.Equal(t, retry(), Outcome{Pruned: []string{"ConfigMap shop/extra"}})
	tc.Equal(t, retry(), Outcome{})
}

func TestTheChildOfAKilledRunGoesUnlessALaterRunHasAskedForItOnce(t *testing.T) {
	for name, c := range map[string]struct {
		between func(*bench)
		pruned  []string
	}{
		"no run":            {func(*bench) {}, []string{"ConfigMap shop/made"}},
		"a run that failed": {func(b *bench) { b.begin(runner.Spec, "made").afterFailure(t.Context()) }, nil},
		"a run whose confirmation an edit overtook": {func(b *bench) { b.run(runner.Spec, "main made") }, nil},
	} {
		b := newBench(t)
		b.begin(runner.Spec, "made")
		b.restart()
		tc.Must(t, b.client.Get(t.Context(), client.ObjectKeyFromObject(b.owner), b.owner))
		b.owner.Generation = 2
		tc.Must(t, b.client.Update(t.Context(), b.owner))
		b.pruner.memoryOf(b.owner).killed = 1
		c.between(b)
		b.run(runner.Spec, "main")
		if got := b.run(runner.Confirmation, "main").Pruned; !slices.Equal(got, c.pruned) {
			t.Errorf("after %s, it prunes %q", name, got)
		}
	}
}

func TestAHandlerThatRunsTwiceInARowConfirmsNothing(t *testing.T) {
	for _, cause := range []runner.Reason{runner.Reference, runner.Resync, runner.External} {
		b := newBench(t)
		b.run(runner.Spec, "main handled")
		b.run(runner.Confirmation, "main")
		for range 2 {
			s := b.begin(cause, "main handled")
			s.run.Entries[keyOf("configmaps", "shop", "main")].Changed = true
			s.afterSuccess(t.Context(), runner.Result{})
		}
		b.run(runner.Spec, "main")
		if got := b.run(runner.Confirmation, "main").Pruned; got != nil {
			t.Errorf("after two runs for %s, it prunes %q", cause, got)
		}

		// Runs that change nothing notify no handler.
		b.run(cause, "main handled")
		b.run(cause, "main handled")
		b.run(runner.Spec, "main")
		tc.Equal(t, b.run(runner.Confirmation, "main").Pruned, []string{"ConfigMap shop/handled"})
	}
}

func TestARoleThatMakesANewChildInEachRunSettles(t *testing.T) {
	b := newBench(t)
	tc.Equal(t, b.run(runner.Spec, "main n1").RunNow, true)
	b.run(runner.Confirmation, "main n2")
	tc.Equal(t, b.run(runner.Resync, "main n3").RunNow, false)
	tc.Equal(t, b.run(runner.Resync, "main n4").RunNow, false)
	tc.Equal(t, b.run(runner.Spec, "main n5").RunNow, true)

	// Once it has stopped, a new child is worth a run again.
	b.run(runner.Confirmation, "main")
	tc.Equal(t, b.run(runner.Resync, "main late").RunNow, true)
}

func TestWhatIsOlderThanTheOwnerIsNoReplacedChild(t *testing.T) {
	b := newBench(t)
	b.owner.CreationTimestamp = metav1.NewTime(b.now)
	s := &sweep{pass: b.pruner.newPass(runner.Request{Object: b.owner}, &memory{})}
	where := place{kind: schema.GroupKind{Kind: "Secret"}}
	s.declared = places{where}
	isTakenBack := func(age time.Duration) bool {
		return s.hasLostOwner(&inventory.Entry{Last: &metav1.ObjectMeta{
			CreationTimestamp: metav1.NewTime(b.now.Add(age)),
			ManagedFields:     []metav1.ManagedFieldsEntry{{Manager: inventory.OwnerManager}},
		}}, where)
	}
	tc.Equal(t, []bool{isTakenBack(-time.Hour), isTakenBack(0), isTakenBack(time.Hour)}, []bool{false, true, true})
}
