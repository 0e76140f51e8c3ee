// Command shell is an operator whose work is a shell script.
package main

import (
	"errors"
	"os"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/playloop-io/playloop/reconciler"
	"github.com/playloop-io/playloop/runner/command"
)

func main() {
	ctrl.SetLogger(zap.New())
	if err := run(); err != nil {
		ctrl.Log.Error(err, "The operator has stopped")
		os.Exit(1)
	}
}

func run() error {
	mgr, err := ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{Metrics: server.Options{BindAddress: "0"}})
	if err != nil {
		return err
	}
	if err := setup(mgr); err != nil {
		return err
	}
	return mgr.Start(ctrl.SetupSignalHandler())
}

func setup(mgr ctrl.Manager) error {
	once := reconciler.Options{Triggers: reconciler.Triggers{Once: true}}
	return errors.Join(
		reconciler.Register(mgr, newObject("Note"), command.New("./note.sh"), reconciler.Options{}),
		reconciler.Register(mgr, newObject("Backup"), command.New("./backup.sh"), once),
	)
}

func newObject(kind string) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{"apiVersion": "notes.example.com/v1", "kind": kind}}
}
