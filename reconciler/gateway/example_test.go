package gateway_test

import (
	"context"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/playloop-io/playloop/reconciler/gateway"
	"github.com/playloop-io/playloop/runner"
)

// Each run acts as a ServiceAccount in its object's namespace, and what it creates is owned by the object.
func Example() {
	var (
		mgr  manager.Manager
		obj  client.Object
		work runner.Runner
	)
	gate, err := gateway.New(mgr, gateway.Options{
		Impersonate: func(_ context.Context, obj client.Object) (rest.ImpersonationConfig, error) {
			return rest.ImpersonationConfig{UserName: "system:serviceaccount:" + obj.GetNamespace() + ":deployer"}, nil
		},
	})
	if err != nil {
		return
	}
	defer gate.Close()

	// A reconciler does this for each run, given the gateway in its options.
	ctx := context.Background()
	session, err := gate.Open(ctx, obj)
	if err != nil {
		return
	}
	defer session.Close()
	_, _ = work.Run(ctx, runner.Request{Object: obj, Cluster: session})
}
