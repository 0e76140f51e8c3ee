package reconcilertest_test

import (
	"context"
	"fmt"

	"github.com/playloop-io/playloop/events"
	"github.com/playloop-io/playloop/reconciler/reconcilertest"
)

func ExampleRecorder() {
	var seen reconcilertest.Recorder // give it to a reconciler as its Observer
	seen.Handle(context.Background(), events.TaskFinished{Task: events.Task{Name: "Publish"}, Outcome: events.Changed})
	fmt.Println(seen.Tasks())
	// Output: [Publish: changed]
}
