package ansible

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/playloop-io/playloop/internal/redact"
	"github.com/playloop-io/playloop/runner/internal/subprocess"
	"github.com/playloop-io/playloop/runner/internal/supervise"
)

const (
	// The search for a patch that does not fit plays the thorough test play many times.
	quickCheckLimit, thoroughCheckLimit = 2 * time.Minute, 10 * time.Minute
	// A parent gives a sign of life each second. Silent seconds are counted one by one, and not timed
	// as a whole, so that a pause of the whole machine is not held against it.
	maxSilentSeconds = 10
)

var (
	errNotTaken = redact.Errorf("the warm engine's parent died before it took the run")
	errSilent   = redact.Errorf("the warm engine's parent stopped answering, and was killed")
)

// parent is one life of the process that runs are forked from: python/playloop/warm/server.py has the other side.
type parent struct {
	// wanted cuts the pause before its start short.
	wanted chan struct{}

	ready    chan struct{} // closed once one of these two is set
	control  *net.UnixConn
	startErr error

	gone   chan struct{} // closed once it and all its runs have ended
	silent bool          // why, to be read only then
}

func newParent() *parent {
	return &parent{wanted: make(chan struct{}, 1), ready: make(chan struct{}), gone: make(chan struct{})}
}

func (p *parent) hurry() {
	select {
	case p.wanted <- struct{}{}:
	default:
	}
}

// live runs the process, and calls serving if it passes its self-check. It returns why it has ended, never nil.
func (p *parent) live(project *Project, thorough bool, serving func(leftOut)) error {
	process, err := project.nextParentProcess()
	if err != nil {
		return err
	}
	defer process.stop()
	if err := process.warmUp(project, thorough); err != nil {
		return err
	}
	patches, err := awaitSelfCheck(process.control, thorough)
	if err == nil {
		err = project.scratch.untouchedSince(process.repairs)
	}
	if err == nil {
		p.control = process.control
		serving(patches)
		p.silent = fallsSilent(process.control)
		if p.silent {
			err = errSilent
		}
	}
	if err == nil || errors.Is(err, errNoAnswer) { // it is on its way out, and its own status says more than our kill
		err = nil
		defer time.AfterFunc(time.Second, process.kill).Stop()
	} else {
		process.kill()
	}
	<-process.ended
	err = cmp.Or(err, errors.New(process.ending))
	if printed, _ := os.ReadFile(process.logFile()); len(printed) > 0 && !p.silent {
		return fmt.Errorf("%w; it printed: %s", err, oneLine(subprocess.Ending(strings.TrimSpace(string(printed)), 400)))
	}
	return err
}

func (p *Project) nextParentProcess() (*parentProcess, error) {
	if waiting := p.headStart.take(p.scratch); waiting != nil {
		return waiting, nil
	}
	return p.startParentProcess(nil)
}

var errNoAnswer = errors.New("the parent ended before it answered")

// leftOut has the name of each patch that does not fit this Ansible, and why.
type leftOut map[string]string

// selfCheckError is a failure that a single patch may have caused.
type selfCheckError string

func (e selfCheckError) Error() string { return string(e) }

func awaitSelfCheck(control *net.UnixConn, thorough bool) (leftOut, error) {
	limit := quickCheckLimit
	if thorough {
		limit = thoroughCheckLimit
	}
	_ = control.SetReadDeadline(time.Now().Add(limit))
	var answer struct {
		Problem string
		LeftOut leftOut
	}
	err := json.NewDecoder(control).Decode(&answer)
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, selfCheckError(fmt.Sprintf("the parent was not ready after %v", limit))
	case err != nil:
		return nil, errNoAnswer
	case answer.Problem != "":
		return nil, selfCheckError(answer.Problem)
	}
	return answer.LeftOut, nil
}

// fallsSilent waits until the parent has ended, or until it is frozen or stuck.
func fallsSilent(control *net.UnixConn) bool {
	signs := make([]byte, 64)
	for silent := 0; silent < maxSilentSeconds; silent++ {
		_ = control.SetReadDeadline(time.Now().Add(time.Second))
		if _, err := control.Read(signs); err == nil {
			silent = -1
		} else if !errors.Is(err, os.ErrDeadlineExceeded) {
			return false
		}
	}
	return true
}

// run has the parent fork for a process. After errNotTaken nothing has started, and the process's files are open.
// Each wait here ends with the parent at the latest, and [parent.live] ends one that does not answer.
func (p *parent) run(ctx context.Context, process supervise.Process) (supervise.Exit, error) {
	jobOut, jobIn, err := os.Pipe() // the job has a pipe of its own, so that the parent never holds it
	if err != nil {
		return supervise.Exit{}, err
	}
	defer jobIn.Close()
	lifeline, err := p.offer(ctx, append(slices.Clip(process.Files), jobOut))
	_ = jobOut.Close()
	if errors.Is(err, errNotTaken) {
		select {
		case <-p.gone: // and so replaced
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	}
	if err != nil {
		return supervise.Exit{}, err
	}
	process.CloseFiles()
	go func() {
		defer jobIn.Close()
		_ = json.NewEncoder(jobIn).Encode(map[string]any{"args": process.Args, "env": process.Env, "dir": process.Dir})
	}()
	exit, err := supervise.Await(ctx, lifeline)
	if errors.Is(err, supervise.ErrKeeperLost) {
		<-p.gone // only then is this run gone too, and its retry cannot overlap it
		if p.silent {
			err = errSilent
		}
	}
	return exit, err
}

// offer sends a run's descriptors, and returns its lifeline once the parent has said that it takes the run.
// A parent that wakes after the run was given up finds no job, and plays nothing.
func (p *parent) offer(ctx context.Context, files []*os.File) (*net.UnixConn, error) {
	lifeline, far, err := supervise.Socket()
	if err != nil {
		return nil, err
	}
	var fds []int
	for _, file := range append(files, far) {
		fds = append(fds, int(file.Fd()))
	}
	_, _, err = p.control.WriteMsgUnix([]byte{0}, syscall.UnixRights(fds...), nil)
	_ = far.Close()
	if errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, net.ErrClosed) {
		err = errNotTaken
	}
	if err == nil {
		stop := context.AfterFunc(ctx, func() { _ = lifeline.Close() })
		_, err = lifeline.Read(make([]byte, 1))
		wasInterrupted := !stop()
		if wasInterrupted {
			err = context.Cause(ctx)
		} else if err != nil {
			err = errNotTaken
		}
	}
	if err != nil {
		_ = lifeline.Close()
		return nil, err
	}
	return lifeline, nil
}
