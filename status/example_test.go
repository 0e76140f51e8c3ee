package status_test

import (
	"errors"
	"fmt"

	"github.com/playloop-io/playloop/status"
)

func ExampleStandard() {
	fields := map[string]any{}
	status.Standard().Apply(fields, status.Report{Generation: 3, Phase: status.Failed, Err: errors.New("the disk is full")})

	for _, condition := range fields["conditions"].([]any) {
		condition := condition.(map[string]any)
		fmt.Println(condition["type"], condition["status"], condition["message"])
	}
	// Output:
	// Ready False the disk is full
	// Reconciling True the disk is full
}
