package runner_test

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/playloop-io/playloop/runner"
)

func ExampleSequence() {
	choose := runner.Typed(func(_ context.Context, service *corev1.Service, _ runner.Request) (runner.Result, error) {
		return runner.Result{Outputs: map[string]any{"host": service.Name + ".example.com"}}, nil
	})
	await := runner.Func(func(_ context.Context, req runner.Request) (runner.Result, error) {
		return runner.Result{Pending: true, Message: fmt.Sprint("waiting for DNS of ", req.Vars["host"])}, nil
	})

	service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: "shop"}}
	res, err := runner.Sequence(choose, await).Run(context.Background(), runner.Request{Object: service})
	next, err := runner.Requeue(res, err)
	fmt.Println(res.Message, next.RequeueAfter, err)
	// Output: waiting for DNS of shop.example.com 5s <nil>
}
