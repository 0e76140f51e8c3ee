package finalizer_test

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/playloop-io/playloop/reconciler/finalizer"
	"github.com/playloop-io/playloop/runner"
)

func ExampleChain() {
	cleanup := func(pending bool) runner.Func {
		return func(context.Context, runner.Request) (runner.Result, error) {
			return runner.Result{Pending: pending}, nil
		}
	}
	chain := finalizer.Chain{finalizer.New("example.com/dns", cleanup(false)), finalizer.New("example.com/disk", cleanup(true))}

	ctx, obj := context.Background(), &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: "shop"}}
	c := fake.NewClientBuilder().WithObjects(obj).Build()
	fmt.Println(chain.Add(ctx, c, obj), obj.Finalizers)

	_ = c.Delete(ctx, obj)
	_ = c.Get(ctx, client.ObjectKeyFromObject(obj), obj)
	res, err := chain.Finalize(ctx, c, runner.Request{Object: obj}, nil)
	fmt.Println(err, obj.Finalizers, res.Pending)
	// Output:
	// <nil> [example.com/dns example.com/disk]
	// <nil> [example.com/disk] true
}
