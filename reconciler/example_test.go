package reconciler_test

import (
	"context"
	"errors"
	"fmt"
	"os"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/playloop-io/playloop/reconciler"
	"github.com/playloop-io/playloop/reconciler/diff"
	"github.com/playloop-io/playloop/runner"
)

// Every namespace with the label team gets a ServiceAccount, which comes back if someone deletes it.
func ExampleRegister() {
	mgr, err := ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{})
	if err != nil {
		return
	}
	equip := runner.Typed(func(ctx context.Context, namespace *corev1.Namespace, req runner.Request) (runner.Result, error) {
		c, err := req.Cluster.Client()
		if err != nil {
			return runner.Result{}, err
		}
		account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: namespace.Name, Name: "deployer"}}
		return runner.Result{}, client.IgnoreAlreadyExists(c.Create(ctx, account))
	})
	selector, _ := labels.Parse("team")
	if err := reconciler.Register(mgr, &corev1.Namespace{}, equip, reconciler.Options{Selector: selector}); err != nil {
		return
	}
	_ = mgr.Start(ctrl.SetupSignalHandler())
}

func ignoreMonitors(child *unstructured.Unstructured) (problem string, judged bool) {
	return "", child.GetKind() == "ServiceMonitor"
}

// Ready waits for every child but the ServiceMonitors, to which nothing ever writes a status.
func ExampleChildren() {
	var (
		mgr  ctrl.Manager
		kind client.Object
		work runner.Runner
	)
	_ = reconciler.Register(mgr, kind, work, reconciler.Options{
		Children: reconciler.Children{Prune: true, Wait: true, Health: ignoreMonitors},
	})
}

func ExampleReconciler_Preview() {
	var (
		ctx  context.Context
		r    *reconciler.Reconciler
		site client.Object
	)
	changes, err := r.Preview(ctx, site)
	for _, change := range changes {
		if change.Pruned {
			fmt.Println("would prune", change.Before.GetName())
		}
	}
	if err != nil {
		fmt.Println("and then:", err)
	}
}

func ExampleReconciler_Plan() {
	var (
		ctx  context.Context
		r    *reconciler.Reconciler
		site client.Object
		err  error
	)
	plan := r.Plan(ctx, site)
	if !plan.ChangesNothing() {
		err = diff.Print(os.Stdout, plan)
	}
	if err := errors.Join(plan.Err, err); err != nil {
		fmt.Println(err)
	}
}
