package announce

import (
	"fmt"
	"sync"
	"time"

	"github.com/playloop-io/playloop/events"
)

// slowestProgress is the pace at which client-go lets the Events of one object through for ever.
const slowestProgress = 5 * time.Minute

// Progress has a run that lasts say which task it is in.
type Progress struct {
	mu    sync.Mutex
	task  *events.Task // the one in progress
	timer *time.Timer  // nil once the run has ended
}

// FollowProgress writes the first Event after wait, and then after twice the wait each time, until Stop.
func (e Events) FollowProgress(wait time.Duration) *Progress {
	p, start := &Progress{}, time.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.timer = time.AfterFunc(wait, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.timer == nil {
			return
		}
		message := fmt.Sprintf("The run has lasted %v", time.Since(start).Round(time.Second))
		if p.task != nil {
			message += fmt.Sprintf(", and is in the task %q", p.task.Name)
		}
		if p.task != nil && p.task.File != "" {
			message += fmt.Sprintf(" (%s:%d)", p.task.File, p.task.Line)
		}
		e.Inform("StillRunning", message)
		wait = min(2*wait, slowestProgress)
		p.timer.Reset(wait)
	})
	return p
}

// Note takes an event of the run.
func (p *Progress) Note(event events.Event) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch event := event.(type) {
	case events.TaskStarted:
		p.task = &event.Task
	case events.Summary:
		p.task = nil
	}
}

// Stop says that the run has ended.
func (p *Progress) Stop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.timer.Stop()
	p.timer = nil
}
