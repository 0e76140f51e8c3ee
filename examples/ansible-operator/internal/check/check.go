// Package check is the command check.
package check

import (
	"context"
	"fmt"

	"github.com/playloop-io/playloop/examples/ansible-operator/internal/setup"
	"github.com/playloop-io/playloop/reconciler/watches"
)

// Run validates the watches file, its roles and its playbooks, with no cluster.
func Run(ctx context.Context, args []string) error {
	f, err := setup.ParseFlags("check", args, nil)
	if err != nil {
		return err
	}
	ctx = setup.WithPlainLog(ctx)
	project, err := f.OpenProject(ctx)
	if err != nil {
		return err
	}
	defer project.Close()
	if err := watches.Check(ctx, f.WatchesFile, project); err != nil {
		return err
	}
	fmt.Println(f.WatchesFile + ": no problems")
	return nil
}
