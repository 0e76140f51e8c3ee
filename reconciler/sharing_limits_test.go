package reconciler_test

// These tests are about what a user of a shared child may do to it, and what it may not.

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler"
	"github.com/playloop-io/playloop/runner"
)

// gadget runs an object of another kind, in an operator of its own.
func (o *operator) gadget(spec fields) {
	gadget := tc.Object("Gadget", "", o.Namespace, spec)
	gadget.SetLabels(map[string]string{"test": o.Namespace})
	o.Start(func(mgr ctrl.Manager) error {
		opts := reconciler.Options{Selector: labels.SelectorFromSet(gadget.GetLabels())}
		return reconciler.Register(mgr, tc.Object("Gadget", "", "", nil), runner.Func(o.build), opts)
	})
	o.Put(gadget)
	o.t.Cleanup(func() { _ = o.Delete(context.Background(), gadget) })
	o.awaitReady(gadget)
}

func (o *operator) ownersOf(name string) (owners []string) {
	child := o.manifest(name)
	o.Read(child)
	for _, ref := range child.GetOwnerReferences() {
		owners = append(owners, ref.Name)
	}
	return owners
}

func TestAReaderOfAnotherKindDoesNotBecomeAnOwnerByReadingAgain(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	o.start(o.build, pruning)
	o.ready("maker", fields{"want": "near"})
	o.gadget(fields{"want": "near near"})
	tc.Equal(t, o.ownersOf("near"), []string{"maker"})
}

func TestAUserDeletesNothingThatWasOrphanedOrReleased(t *testing.T) {
	const children = "near web far"
	for name, end := range map[string]func(*operator, *unstructured.Unstructured){
		"it drops them": func(o *operator, user *unstructured.Unstructured) { o.want(user, fields{"want": "a b c d"}) },
		"it is deleted": func(o *operator, user *unstructured.Unstructured) { o.Remove(user) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			o, opts := newOperator(t), pruning
			opts.Triggers.Tracking.IgnoreChildren = true
			o.start(o.build, opts)
			maker := o.ready("maker", fields{"want": children})
			first := o.ready("first", fields{"want": "a b c d " + children})
			second := o.ready("second", fields{"want": "a b c d " + children})

			tc.Must(t, o.Delete(t.Context(), maker, client.PropagationPolicy(metav1.DeletePropagationOrphan)))
			for _, child := range []client.Object{o.manifest("near"), o.manifest("web")} {
				o.Edit(child, func() { child.SetOwnerReferences(nil) })
			}
			o.endOrphaning(maker)
			o.AwaitGone(maker)

			end(o, first)
			tc.Equal(t, slices.Concat(o.ownersOf("near"), o.ownersOf("web")), nil)
			end(o, second)
			tc.Equal(t, o.existing(children), children)
		})
	}
}

func TestAMakerLetsGoOfAChildThatAFarUserHasJoinedSinceItsLastRun(t *testing.T) {
	t.Parallel()
	here, there := newOperator(t), newOperator(t)
	here.start(here.build, pruning)
	there.start(here.build, pruning)
	maker := here.ready("maker", fields{"want": "main near"})
	user := there.ready("user", fields{"want": "other near"})
	here.want(maker, fields{"want": "main"})
	tc.Equal(t, here.existing("near"), "near")
	there.want(user, fields{"want": "other"})
	tc.Equal(t, here.existing("near"), "")
}

func TestASharedChildGetsItsOwnersBackAfterARestore(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	stop := o.start(o.build, pruning)
	maker, user := o.ready("maker", fields{"want": "near"}), o.ready("user", fields{"want": "near"})
	stop()
	for _, obj := range []*unstructured.Unstructured{maker, user, o.manifest("near")} {
		o.Read(obj)
		o.Remove(obj)
		restored := copyOf(obj, obj.GetName())
		restored.SetOwnerReferences(nil)
		o.Put(restored)
		*obj = *restored
	}
	o.start(o.build, pruning)
	o.awaitReady(maker)
	o.awaitReady(user)
	tc.Equal(t, slices.Sorted(slices.Values(o.ownersOf("near"))), []string{"maker", "user"})
	o.want(maker, fields{"want": "a"})
	o.want(user, fields{"want": "b"})
	tc.Equal(t, o.existing("near"), "")
}

func TestWhatASharedWorkloadRefersToStaysWithIt(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	o.start(func(ctx context.Context, req runner.Request) (runner.Result, error) {
		if spec(req, "mount") != nil {
			return o.mounting(ctx, req)
		}
		return o.build(ctx, req)
	}, pruning)
	maker := o.ready("maker", fields{"want": "main extra config", "mount": "config"})
	user := o.ready("user", fields{"want": "other web"})
	o.want(maker, fields{"want": "main"})
	tc.Equal(t, o.existing("extra web config"), "web config")
	o.awaitNotice("NotPruned", "/config", "/web refers to it")

	o.want(user, fields{"want": "other"})
	o.AwaitGone(o.manifest("web"))
	o.AwaitGone(o.manifest("config"))
}

func TestChildrenThatOnlyUseEachOtherGoTogether(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	o.start(func(ctx context.Context, req runner.Request) (runner.Result, error) {
		c, _ := req.Cluster.Client()
		peers, _ := spec(req, "peers").(string)
		for name := range strings.FieldsSeq(peers) {
			if err := client.IgnoreAlreadyExists(c.Create(ctx, tc.Widget(o.Namespace, name, nil))); err != nil {
				return runner.Result{}, err
			}
		}
		return o.build(ctx, req)
	}, pruning)
	parent := o.ready("parent", fields{"want": "main", "peers": "left right"})

	// These are the annotations that their runs would leave after a look at each other.
	left, right := tc.Widget(o.Namespace, "left", nil), tc.Widget(o.Namespace, "right", nil)
	o.awaitReady(left)
	o.awaitReady(right)
	for used, user := range map[*unstructured.Unstructured]*unstructured.Unstructured{left: right, right: left} {
		value := fmt.Sprintf("%s Widget %s/%s uses", user.GetAPIVersion(), o.Namespace, user.GetName())
		o.annotateAlso(used, "users.playloop.io/"+string(user.GetUID()), value)
	}
	o.want(parent, fields{"want": "main"})
	o.AwaitGone(left)
	o.AwaitGone(right)
}

func TestAFarUserThatCannotKeepAChildFromTheCollectorIsTold(t *testing.T) {
	t.Parallel()
	here, there := newOperator(t), newOperator(t)
	there.start(here.build, reconciler.Options{})
	maker, secret := here.widget("maker", nil), here.manifest("secret")
	secret.SetOwnerReferences([]metav1.OwnerReference{*metav1.NewControllerRef(maker, maker.GroupVersionKind())})
	here.Put(secret)
	there.ready("user", fields{"want": "secret"})
	there.awaitNotice("NotShared", "/secret", "will be deleted with Widget maker")
}
