// Package subprocess is what the Ansible and command runners share: a private
// folder, the JSON form, and the turning of a process's output into events.
package subprocess

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/playloop-io/playloop/events"
	"github.com/playloop-io/playloop/internal/redact"
	"github.com/playloop-io/playloop/internal/text"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/runner/internal/supervise"
)

const (
	maxOutputLine = 16 << 10
	maxOutput     = 4 << 20 // for each stream of a run
	maxStderrTail = 64 << 10
)

// Launcher runs a process as [supervise.Run] does.
type Launcher func(context.Context, supervise.Process) (supervise.Exit, error)

// Job is one process on behalf of a request. Descriptor 3 takes its events and its result.
type Job struct {
	Request runner.Request
	Args    []string
	// Workspace gives the environment.
	Workspace *Workspace
	Dir       string
	Stdin     []byte
	// Inspect sees each event first, and returns it, another, or nil to drop it. It may be nil.
	Inspect func(events.Event) events.Event
}

// traceable is a gateway's session.
type traceable interface{ Trace(context.Context) }

// Outcome is all that a process left.
type Outcome struct {
	Exit  supervise.Exit
	Reply Reply
	// Stderr holds the last whole lines, masked.
	Stderr string
	// UnmaskedStderr is for parsing, which a mask could spoil. Mask what is taken from it.
	UnmaskedStderr string
	// Garbled is the first line on descriptor 3 that could not be read.
	Garbled error
}

// Run returns when the process and its descendants are gone. It calls the
// observer on the caller's goroutine, so a panic there is the run's own.
func (j Job) Run(ctx context.Context, launch Launcher) (Outcome, error) {
	if j.Workspace.err != nil {
		return Outcome{}, TempError(j.Workspace.err)
	}
	if session, ok := j.Request.Cluster.(traceable); ok {
		session.Trace(ctx) // middleware may have started a span since the session was opened
	}
	ours, theirs, err := pipes()
	if err != nil {
		return Outcome{}, err
	}
	var (
		outcome Outcome
		tail    lastLines
		readers sync.WaitGroup
		stream  = make(chan events.Event, 16)
		mask    = redact.For(j.Request.Mask, j.Request.Cluster)
	)
	readers.Go(func() { _, _ = ours[0].Write(j.Stdin); _ = ours[0].Close() }) // a process need not read it
	readers.Go(func() { readOutput(ours[1], "stdout", stream, func(string) {}) })
	readers.Go(func() { readOutput(ours[2], "stderr", stream, tail.add) })
	readers.Go(func() { outcome.Garbled = readEvents(ours[3], stream, &outcome.Reply) })
	running, kill := context.WithCancel(ctx)
	go func() {
		outcome.Exit, err = launch(running, supervise.Process{
			Args: j.Args, Env: j.Workspace.Env, Dir: j.Dir, Files: theirs, Scratch: j.Workspace.Dir,
		})
		stop := ours.expireIfHeld(running, err)
		readers.Wait()
		stop()
		supervise.Process{Files: ours}.CloseFiles()
		close(stream)
	}()
	defer func() {
		kill()
		for range stream { //nolint:revive // after a panic, wait for the process to go
		}
	}()
	for event := range stream {
		j.emit(ctx, redact.Event(mask, event))
	}
	outcome.UnmaskedStderr = strings.TrimSpace(strings.Join(tail.lines, "\n"))
	outcome.Stderr = mask.Mask(outcome.UnmaskedStderr)
	outcome.Reply.Message, outcome.Reply.Error = mask.Mask(outcome.Reply.Message), mask.Mask(outcome.Reply.Error)
	return outcome, err
}

func (j Job) emit(ctx context.Context, event events.Event) {
	if j.Inspect != nil {
		event = j.Inspect(event)
	}
	if event != nil {
		Emit(ctx, j.Request, event)
	}
}

type hostEnds []*os.File

// pipes returns both ends of descriptors 0 to 3.
func pipes() (ours hostEnds, theirs []*os.File, err error) {
	for fd := range 4 {
		r, w, err := os.Pipe()
		if err != nil {
			supervise.Process{Files: append(theirs, ours...)}.CloseFiles()
			return nil, nil, err
		}
		if fd == 0 {
			r, w = w, r
		}
		ours, theirs = append(ours, r), append(theirs, w)
	}
	return ours, theirs, nil
}

// expireIfHeld bounds the wait for a pipe that a process beyond the keeper's reach holds open.
// The long wait leaves a slow observer the time to take what the pipes still hold. The end of ctx shortens it.
func (ends hostEnds) expireIfHeld(ctx context.Context, launchErr error) (stop func() bool) {
	expireIn := func(wait time.Duration) {
		for _, end := range ends {
			_ = end.SetDeadline(time.Now().Add(wait))
		}
	}
	if launchErr != nil {
		expireIn(time.Second)
		return func() bool { return false }
	}
	expireIn(time.Minute)
	return context.AfterFunc(ctx, func() { expireIn(3 * time.Second) })
}

func readOutput(r io.Reader, name string, stream chan<- events.Event, keep func(string)) {
	budget := maxOutput
	for line, err := range text.Lines(r, maxOutputLine) {
		if err != nil {
			return
		}
		content := string(line.Bytes)
		if line.Dropped > 0 {
			content += text.CutMark
		}
		keep(content)
		if budget <= 0 || strings.TrimSpace(content) == "" {
			continue
		}
		stream <- events.Output{Stream: name, Text: content}
		// Each line costs a log entry, however short it is.
		budget -= max(len(content), 128)
		if budget <= 0 {
			note := fmt.Sprintf("the rest of %s is over the limit of %d MiB%s", name, maxOutput>>20, text.CutMark)
			stream <- events.Output{Stream: name, Text: note}
		}
	}
}

func readEvents(r io.Reader, stream chan<- events.Event, reply *Reply) (garbled error) {
	for event, err := range events.Read(r, events.JSON()) {
		if unknown, ok := event.(events.Unknown); ok && unknown.Type == "result" {
			err = reply.Add(unknown.Raw)
		} else if err == nil {
			stream <- event
		}
		garbled = cmp.Or(garbled, err)
	}
	return garbled
}

type lastLines struct {
	lines []string
	size  int
}

func (l *lastLines) add(line string) {
	l.lines, l.size = append(l.lines, line), l.size+len(line)+1
	for l.size > maxStderrTail {
		l.lines, l.size = l.lines[1:], l.size-len(l.lines[0])-1
	}
}

// Ending returns the end of stderr, in at most limit bytes.
func Ending(stderr string, limit int) string {
	if len(stderr) <= limit {
		return stderr
	}
	return strings.TrimSpace(text.CutMark) + " " + strings.ToValidUTF8(stderr[len(stderr)-limit+len(text.CutMark):], "")
}
