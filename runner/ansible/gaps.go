package ansible

import (
	"encoding/json"
	"fmt"

	"github.com/playloop-io/playloop/events"
)

// noteGap takes the events in which the callback says that a part of the play did not run. It reports such an event.
func (p *progress) noteGap(event events.Unknown) bool {
	var said struct {
		Flags string
		Visit int
	}
	_ = json.Unmarshal(event.Raw, &said) // without the details it is still a gap
	var task events.Task
	if p.running != nil {
		task = *p.running
	}
	switch {
	case event.Type == "filtered":
		p.gaps.Add("only a part of the play ran, because of " + said.Flags)
	case event.Type == "failureHidden" && p.wasLeftOut(task):
	case event.Type == "failureHidden":
		p.gaps.AddTask(task, "failed")
	case event.Type == "endedEarly" && said.Visit > 1: // in a loop, it matters how far the run had come
		p.gaps.AddTask(task, fmt.Sprintf("ended the run early, at its visit number %d", said.Visit))
	case event.Type == "endedEarly":
		p.gaps.AddTask(task, "ended the run early")
	default:
		return false
	}
	return true
}

// whyIncomplete returns the gaps of a play that has ended.
func (p *progress) whyIncomplete() []string {
	if len(p.gaps.All) > 0 || len(p.omissions()) > 0 {
		return p.gaps.All
	}
	for _, n := range p.summary.Hosts {
		if n.Failed+n.Ignored+n.Rescued+n.Unreachable > 0 {
			return []string{"Ansible has counted a failure, and has named no task for it"}
		}
	}
	return nil
}
