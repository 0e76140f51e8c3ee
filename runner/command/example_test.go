package command_test

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/runner/command"
)

func Example() {
	script := command.New("sh", "-c", `echo '{"type": "result", "pending": true, "message": "waiting for DNS"}' >&3`)

	res, err := script.Run(context.Background(), runner.Request{Object: &corev1.Service{}})
	fmt.Println(res.Pending, res.Message, err)
	// Output: true waiting for DNS <nil>
}
