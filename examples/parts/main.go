// Command parts is an operator with a hand-written Reconcile, which takes the parts of Playloop one by one.
package main

import (
	"cmp"
	"context"
	"embed"
	"os"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/playloop-io/playloop/events"
	"github.com/playloop-io/playloop/reconciler/gateway"
	"github.com/playloop-io/playloop/runner/ansible"
)

//go:embed all:roles
var roles embed.FS

func main() {
	ctrl.SetLogger(zap.New())
	if err := run(ctrl.SetupSignalHandler()); err != nil {
		ctrl.Log.Error(err, "The operator has stopped")
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	project, err := ansible.Open(
		ctx,
		ansible.Config{FS: roles, Imports: []string{"kubernetes"}, Collections: []string{"kubernetes.core"}},
	)
	if err != nil {
		return err
	}
	defer project.Close()
	mgr, err := ctrl.NewManager(
		ctrl.GetConfigOrDie(),
		ctrl.Options{Metrics: server.Options{BindAddress: cmp.Or(os.Getenv("METRICS_ADDRESS"), "0")}},
	)
	if err != nil {
		return err
	}
	gate, err := gateway.New(mgr, gateway.Options{})
	if err != nil {
		return err
	}
	defer gate.Close()
	if _, err := setup(mgr, gate, project, events.HandlerFunc(logChanges)); err != nil {
		return err
	}
	return mgr.Start(ctx)
}
