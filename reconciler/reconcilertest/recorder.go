package reconcilertest

import (
	"context"
	"slices"
	"sync"

	"github.com/playloop-io/playloop/events"
)

// Recorder is an [events.Handler] that keeps what it is given. The zero value is ready.
type Recorder struct {
	mu     sync.Mutex
	events []events.Event
}

// Handle records an event.
func (r *Recorder) Handle(_ context.Context, event events.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.events = append(r.events, event)
}

// Events returns all events so far, in order.
func (r *Recorder) Events() []events.Event {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.events)
}

// Tasks returns the finished tasks so far, each as "name: outcome", to compare with a list.
func (r *Recorder) Tasks() (tasks []string) {
	for _, event := range r.Events() {
		if finished, ok := event.(events.TaskFinished); ok {
			tasks = append(tasks, finished.Task.Name+": "+string(finished.Outcome))
		}
	}
	return tasks
}
