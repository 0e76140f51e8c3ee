package events_test

import (
	"fmt"
	"strings"

	"github.com/playloop-io/playloop/events"
)

func ExampleRead() {
	output := strings.NewReader(`{"event":"runner_on_failed","event_data":{"task":"Mount","host":"db1","res":{"msg":"no such disk"}}}
not JSON
{"event":"playbook_on_stats","event_data":{"failures":{"db1":1}}}`)

	for event, err := range events.Read(output, events.AnsibleRunner()) {
		switch event := event.(type) {
		case events.TaskFinished:
			fmt.Println(event.Task.Name, event.Outcome, "on", event.Host+":", event.Message)
		case events.Summary:
			fmt.Println("failures:", event.Hosts["db1"].Failed)
		case nil:
			fmt.Printf("%.23v\n", err)
		}
	}
	// Output:
	// Mount failed on db1: no such disk
	// line 2: not a job event
	// failures: 1
}
