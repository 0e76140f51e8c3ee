package watches_test

import (
	"context"
	"fmt"
	"testing/fstest"

	"github.com/playloop-io/playloop/reconciler/watches"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/runner/ansible"
)

func ExampleLoad() {
	ctx := context.Background()
	project, err := ansible.Open(ctx, ansible.Config{FS: fstest.MapFS{"roles/site/tasks/main.yml": {}}})
	if err != nil {
		return
	}
	defer project.Close()
	all, err := watches.Load(ctx, "testdata/watches.yaml", project, watches.Defaults{})
	if err != nil {
		return
	}

	checkQuota := runner.Func(func(context.Context, runner.Request) (runner.Result, error) { return runner.Result{}, nil })
	for _, w := range all {
		w.Runner = runner.Sequence(checkQuota, w.Runner)
		fmt.Println(w.Kind.Kind, w.Finalizer) // and then w.Register(mgr)
	}
	// Output: Site web.example.com/cleanup
}
