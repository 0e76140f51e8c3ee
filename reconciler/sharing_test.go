package reconciler_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler"
	"github.com/playloop-io/playloop/reconciler/gateway"
	"github.com/playloop-io/playloop/runner"
)

// expectToStay looks at the UID, since a user's run would make a deleted child again.
func (o *operator) expectToStay(child string, during func()) {
	o.t.Helper()
	before, after := o.manifest(child), o.manifest(child)
	o.Read(before)
	during()
	tc.Must(o.t, client.IgnoreNotFound(o.Get(o.t.Context(), client.ObjectKeyFromObject(after), after)))
	tc.Equal(o.t, after.GetUID(), before.GetUID())
}

// awaitCollection waits until the garbage collector has dealt with the end of an owner, as a child shows.
func (o *operator) awaitCollection(name string, owner client.Object) {
	o.t.Helper()
	o.Eventually(func() error {
		child := o.manifest(name)
		tc.Must(o.t, client.IgnoreNotFound(o.Get(o.t.Context(), client.ObjectKeyFromObject(child), child)))
		if strings.Contains(fmt.Sprint(child.GetOwnerReferences()), string(owner.GetUID())) {
			return fmt.Errorf("%s still names %s", name, owner.GetName())
		}
		return nil
	})
}

func TestASharedPasswordStaysUntilItsLastUserIsGone(t *testing.T) {
	create := func(o *operator) runner.Func {
		return func(ctx context.Context, req runner.Request) (runner.Result, error) {
			c, _ := req.Cluster.Client()
			if spec(req, "want") == nil {
				return runner.Result{}, nil
			}
			return runner.Result{}, client.IgnoreAlreadyExists(c.Create(ctx, o.manifest("secret")))
		}
	}
	build := func(o *operator) runner.Func { return o.build }
	for name, c := range map[string]struct {
		work  func(*operator) runner.Func
		apply bool
	}{"read": {work: build}, "applied": {build, true}, "created again": {work: create}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			o := newOperatorOn(t, &collecting)
			o.start(c.work(o), reconciler.Options{})
			wanted := fields{"want": "secret", "apply": c.apply}
			maker, second, third := o.ready("maker", wanted), o.ready("second", wanted), o.ready("third", wanted)
			o.expectToStay("secret", func() {
				o.Rerun(maker) // its write must not drop the others
				for _, owner := range []client.Object{maker, third} {
					o.Remove(owner)
					o.awaitCollection("secret", owner)
				}
			})
			o.settle()
			o.expect("second", "spec")
			o.Remove(second)
			o.AwaitGone(o.manifest("secret"))
		})
	}
}

func TestAUserInAnotherNamespaceKeepsAChildFromTheCollector(t *testing.T) {
	t.Parallel()
	here, there := newOperatorOn(t, &collecting), newOperatorOn(t, &collecting)
	here.start(here.build, pruning)
	there.start(here.build, pruning)
	maker := here.ready("maker", fields{"want": "main secret"})
	user := there.ready("user", fields{"want": "secret"})
	here.expectToStay("secret", func() {
		here.Remove(maker)
		here.AwaitGone(here.manifest("main"))
	})
	there.Remove(user)
	tc.Equal(t, here.existing("secret"), "")
}

func TestAChildStaysForAUserThatCannotRun(t *testing.T) {
	for name, hinder := range map[string]func(*operator, *unstructured.Unstructured){
		"paused": func(o *operator, user *unstructured.Unstructured) {
			o.annotateAlso(user, reconciler.PausedAnnotation, "true")
		},
		"failing": func(o *operator, user *unstructured.Unstructured) { o.setSpec(user, fields{"end": "failed"}) },
		"in another shard": func(o *operator, user *unstructured.Unstructured) {
			o.Edit(user, func() { user.SetLabels(map[string]string{"shard": "b"}) })
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			o, opts := newOperator(t), pruning
			opts.Selector, _ = labels.Parse("shard!=b")
			stop := o.start(o.build, opts)
			maker := o.ready("maker", fields{"want": "main a b c extra near web far global"})
			user := o.ready("user", fields{"want": "near web far global"})
			stop()
			hinder(o, user)
			o.setSpec(maker, fields{"want": "main a b c global"})
			o.start(o.build, opts)
			o.awaitReady(maker)
			o.awaitNotice("NotPruned", "/near", "/user uses it")
			o.Remove(maker)
			tc.Equal(t, o.existing("extra near web far global"), "near web far global")
		})
	}
}

func TestAChildStaysForAUserOfAnotherKindAndOperator(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	o.start(o.build, pruning)
	maker := o.ready("maker", fields{"want": "main extra near"})
	gadget := tc.Object("Gadget", "", o.Namespace, fields{"want": "near"})
	gadget.SetLabels(map[string]string{"test": o.Namespace})
	stop := o.Start(func(mgr ctrl.Manager) error {
		opts := reconciler.Options{Selector: labels.SelectorFromSet(gadget.GetLabels())}
		return reconciler.Register(mgr, tc.Object("Gadget", "", "", nil), runner.Func(o.build), opts)
	})
	o.Put(gadget)
	o.awaitReady(gadget)
	stop()
	o.want(maker, fields{"want": "main"})
	tc.Equal(t, o.existing("extra near"), "near")
	o.Remove(gadget)
}

func TestASharedChildGoesWithItsLastUser(t *testing.T) {
	const children = "near web far"
	drop := func(o *operator, w *unstructured.Unstructured) { o.want(w, fields{"want": w.GetName()}) }
	remove := func(o *operator, w *unstructured.Unstructured) { o.Remove(w) }
	for name, c := range map[string]struct {
		makerFirst  bool
		first, last func(*operator, *unstructured.Unstructured)
	}{
		"the maker drops it, then the user":     {true, drop, drop},
		"the maker drops it, and the user goes": {true, drop, remove},
		"the maker goes, and the user drops it": {true, remove, drop},
		"the maker goes, then the user":         {true, remove, remove},
		"the user drops it, then the maker":     {false, drop, drop},
		"the user goes, and the maker drops it": {false, remove, drop},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			o := newOperatorOn(t, &collecting)
			o.start(o.build, pruning)
			first := o.ready("maker", fields{"want": "maker " + children, "apply": true})
			last := o.ready("user", fields{"want": "user " + children, "apply": true})
			if !c.makerFirst {
				first, last = last, first
			}
			o.forgetRuns(last.GetName())
			o.expectToStay("near", func() {
				o.expectToStay("far", func() {
					c.first(o, first)
					o.awaitCollection("near", first)
				})
			})
			o.settle()
			tc.Equal(t, o.causes(last.GetName()), nil)
			c.last(o, last)
			for child := range strings.FieldsSeq(children) {
				o.AwaitGone(o.manifest(child))
			}
		})
	}
}

func TestManyObjectsNeitherGrowASharedChildNorRunEachOther(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	o.start(o.build, reconciler.Options{Workers: 4})
	o.ready("maker", fields{"want": "secret"})
	const users = 130
	for i := range users {
		o.widget(fmt.Sprint("w", i), fields{"want": "secret"})
	}
	for i := range users {
		o.awaitReady(tc.Widget(o.Namespace, fmt.Sprint("w", i), nil))
	}
	o.awaitNotice("NotShared", "/secret", "kept for good")
	o.settle()
	o.expect("maker", "spec")
	for i := range users {
		o.expect(fmt.Sprint("w", i), "spec")
	}
	secret := o.manifest("secret")
	o.Read(secret)
	tc.Equal(t, []int{len(secret.GetAnnotations()), len(secret.GetOwnerReferences())}, []int{101, 0})
	o.Remove(secret) // their watch does work
	o.expect(fmt.Sprint("w", users-1), "drift of Secret secret")
}

func TestAUserThatMayNotSaySoIsTold(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	o.restrict(rule("", "secrets", "get", "create"))
	o.start(o.build, reconciler.Options{})
	o.ready("maker", fields{"want": "secret"})
	o.ready("user", fields{"want": "secret"})
	o.awaitNotice("NotShared", "/secret", `resources: ["secrets"], verbs: ["patch"]`)
}

func TestAPatchWithTheOwnersInItsTemplateLeavesTheUsers(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	o.start(func(ctx context.Context, req runner.Request) (runner.Result, error) {
		res, err := o.build(ctx, req)
		if c, _ := req.Cluster.Client(); req.Object.GetName() == "maker" {
			owners := fmt.Sprintf(`{"metadata":{"ownerReferences":[{"apiVersion":"test.playloop.io/v1","kind":"Widget","name":"maker","uid":%q}]}}`, req.Object.GetUID())
			err = errors.Join(err, c.Patch(ctx, o.child("c"), client.RawPatch(types.MergePatchType, []byte(owners))))
		}
		return res, err
	}, reconciler.Options{Triggers: reconciler.Triggers{Tracking: gateway.Tracking{IgnoreChildren: true}}})
	maker, user := o.ready("maker", fields{"want": "c"}), o.ready("user", fields{"want": "c"})
	o.Rerun(maker)
	o.awaitChild("", maker, user)
}

func TestKeepReleasesAChildFromAUserWhoseOperatorIsDown(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	o.start(o.build, reconciler.Options{})
	maker, gadget := o.ready("maker", fields{"want": "c"}), tc.Object("Gadget", "", o.Namespace, fields{"want": "c", "apply": true})
	gadget.SetLabels(map[string]string{"test": o.Namespace})
	stop := o.Start(func(mgr ctrl.Manager) error {
		opts := reconciler.Options{Selector: labels.SelectorFromSet(gadget.GetLabels())}
		return reconciler.Register(mgr, tc.Object("Gadget", "", "", nil), runner.Func(o.build), opts)
	})
	o.Put(gadget)
	o.awaitReady(gadget)
	o.awaitChild("", maker, gadget)
	stop()
	o.annotateAlso(o.manifest("c"), gateway.KeepAnnotation, "true")
	o.awaitChild("")
	o.Remove(gadget)
}

func TestAPatchFromAfarLeavesAStrangersReferences(t *testing.T) {
	t.Parallel()
	o, there := newOperator(t), newOperator(t)
	stranger, child := tc.Object("Gadget", "", o.Namespace, nil), o.child("c")
	o.Put(stranger)
	tc.Must(t, controllerutil.SetOwnerReference(stranger, child, o.Scheme()))
	o.Put(child)
	there.start(o.build, reconciler.Options{})
	there.ready("user", fields{"want": "c", "apply": true})
	o.awaitChild("", stranger)
	o.Remove(stranger)
}

func TestACopyOfASharedChildHasNoneOfItsUsers(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	o.start(func(ctx context.Context, req runner.Request) (runner.Result, error) {
		res, err := o.build(ctx, req)
		if c, _ := req.Cluster.Client(); req.Object.GetName() == "user" {
			original := o.manifest("near")
			tc.Must(t, c.Get(ctx, client.ObjectKeyFromObject(original), original))
			twin := o.manifest("far")
			twin.SetLabels(original.GetLabels())
			twin.SetAnnotations(original.GetAnnotations())
			err = errors.Join(err, client.IgnoreAlreadyExists(c.Create(ctx, twin)))
		}
		return res, err
	}, pruning)
	o.ready("maker", fields{"want": "near"})
	o.Remove(o.ready("user", fields{"want": "near"}))
	tc.Equal(t, o.existing("near far"), "near")
}
