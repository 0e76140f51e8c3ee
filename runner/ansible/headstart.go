package ansible

import (
	"context"
	"encoding/json"
	"os"
	"time"
)

// headStartLimit is how long the first run may take to come. A replica that is not the leader has none.
const headStartLimit = time.Minute

// headStart keeps the Python that has answered the probe, so that it can become the warm engine's first parent.
// To read Ansible's settings a second time would take a tenth of the start-up.
type headStart struct {
	process *parentProcess
	expiry  *time.Timer
}

// probeInParent asks in a process that stays.
func (p *Project) probeInParent(ctx context.Context, question *probeQuestion, found *installation) error {
	process, err := p.startParentProcess(question)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, helperLimit)
	defer cancel()
	spare := context.AfterFunc(ctx, process.kill)
	defer spare()
	if err := json.NewDecoder(process.control).Decode(found); err != nil {
		process.stop()
		return err
	}
	p.headStart = &headStart{process: process, expiry: time.AfterFunc(headStartLimit, process.stop)}
	return nil
}

// take returns the process to the first caller, if it is as good as a new one. Otherwise it returns nil.
func (h *headStart) take(files *scratch) *parentProcess {
	if h == nil || !h.expiry.Stop() {
		return nil
	}
	_, logErr := os.Stat(h.process.logFile())
	select {
	case <-h.process.ended:
	default:
		if logErr == nil && files.untouchedSince(h.process.repairs) == nil {
			return h.process
		}
	}
	h.process.stop()
	return nil
}

func (h *headStart) drop() {
	if h != nil {
		h.expiry.Stop()
		h.process.stop()
	}
}
