package events

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/go-logr/logr"
)

// Handler receives the events of a run, in order. The run waits for it.
// One handler may serve several runs at the same time.
type Handler interface {
	Handle(context.Context, Event)
}

// HandlerFunc is a function that is a [Handler].
type HandlerFunc func(context.Context, Event)

// Handle calls f.
func (f HandlerFunc) Handle(ctx context.Context, event Event) { f(ctx, event) }

// Multi passes each event to all handlers in turn, skipping nil ones.
func Multi(handlers ...Handler) Handler {
	return HandlerFunc(func(ctx context.Context, event Event) {
		for _, handler := range handlers {
			if handler != nil {
				handler.Handle(ctx, event)
			}
		}
	})
}

// Log writes events to the context's logger: finished tasks, output, warnings
// and summaries at level 0, and skipped tasks and all others at level 1.
// A warning about an unknown field is at level 0 only the first time.
func Log() Handler {
	var seen fieldWarnings
	return HandlerFunc(func(ctx context.Context, event Event) {
		if output, ok := event.(Output); ok && seen.repeats(output.Text) {
			ctx = logr.NewContext(ctx, logr.FromContextOrDiscard(ctx).V(1))
		}
		logEvent(ctx, event)
	})
}

// fieldWarnings are the API server's, which kubernetes.core passes on in every run that sends the field.
type fieldWarnings struct {
	mu   sync.Mutex
	seen map[string]bool
}

func (w *fieldWarnings) repeats(line string) bool {
	const maxKept, maxLength = 1024, 1024 // a field's name may come from an object
	if !strings.HasPrefix(line, "[WARNING]: unknown field ") || len(line) > maxLength {
		return false
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.seen[line] {
		return true
	}
	if w.seen == nil || len(w.seen) == maxKept {
		w.seen = map[string]bool{}
	}
	w.seen[line] = true
	return false
}

func logEvent(ctx context.Context, event Event) {
	log := logr.FromContextOrDiscard(ctx)
	switch event := event.(type) {
	case PlayStarted:
		log.V(1).Info("Play started", "play", event.Name)
	case TaskStarted:
		log.V(1).Info("Task started", "task", event.Task.Name)
	case TaskFinished:
		if event.Outcome == Skipped {
			log = log.V(1)
		}
		fields := []any{
			"task",
			event.Task.Name,
			"host",
			event.Host,
			"outcome",
			string(event.Outcome),
			"took",
			event.Duration.Round(time.Millisecond).String(),
		}
		if event.Item != "" {
			fields = append(fields, "item", event.Item)
		}
		if event.Message != "" {
			fields = append(fields, "message", event.Message)
		}
		log.Info("Task finished", fields...)
	case Output:
		log.Info("Output", "stream", event.Stream, "text", event.Text)
	case Warning:
		log.Info("Warning", "message", event.Message)
	case Summary:
		log.Info("Summary", "hosts", event.Hosts)
	case Unknown:
		log.V(1).Info("Unknown event", "type", event.Type)
	}
}
