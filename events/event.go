// Package events describes what happens during a run, as typed values.
//
// It has their JSON form, a streaming reader that also understands
// ansible-runner's job events, and handlers. It knows nothing of Kubernetes.
package events

import (
	"encoding/json"
	"time"
)

// Event is one of [PlayStarted], [TaskStarted], [TaskFinished], [Output],
// [Warning], [Summary] and [Unknown], by value. Later versions may add more,
// so a type switch should ignore what it does not know.
type Event interface {
	Head() Header
}

// Header is what every event has.
type Header struct {
	// Run is the id of the run.
	Run  string    `json:"run,omitempty"`
	Time time.Time `json:"time,omitzero"`
}

// Head returns h. It makes each struct that embeds a Header an [Event].
func (h Header) Head() Header { return h }

// PlayStarted opens a play.
type PlayStarted struct {
	Header
	Name string `json:"name"`
}

// Task names a task and says where it is written.
type Task struct {
	Name   string `json:"name"`
	Module string `json:"module,omitempty"`
	File   string `json:"file,omitempty"`
	Line   int    `json:"line,omitempty"`
}

// TaskStarted is sent once for a task, however many hosts it runs on.
type TaskStarted struct {
	Header
	Task Task `json:"task"`
}

// TaskFinished is sent once for each host that a task ran on.
type TaskFinished struct {
	Header
	Task    Task    `json:"task"`
	Host    string  `json:"host,omitempty"`
	Outcome Outcome `json:"outcome"`
	// Item is the label of the first item that failed in a loop.
	Item string `json:"item,omitempty"`
	// Message is the cause of a failure, or what a debug task printed.
	// Other results are left out, since they may hold secrets.
	Message  string        `json:"message,omitempty"`
	Duration time.Duration `json:"nanoseconds,omitempty"`
}

// Outcome is how a task ended on one host.
type Outcome string

// Only Failed and Unreachable count against a run.
const (
	OK          Outcome = "ok"
	Changed     Outcome = "changed"
	Skipped     Outcome = "skipped"
	Ignored     Outcome = "ignored" // it failed, under ignore_errors or ignore_unreachable
	Rescued     Outcome = "rescued" // it failed, and a rescue section takes over
	Failed      Outcome = "failed"
	Unreachable Outcome = "unreachable"
)

// Output is text that a process printed.
type Output struct {
	Header
	// Stream is "stdout" or "stderr".
	Stream string `json:"stream"`
	Text   string `json:"text"`
}

// Warning is something that the object's owner should know, though the run goes on.
type Warning struct {
	Header
	Message string `json:"message"`
}

// Summary closes a playbook.
type Summary struct {
	Header
	Hosts map[string]Counts `json:"hosts"`
}

// Counts is one host's line in Ansible's recap. OK includes Changed and Ignored.
type Counts struct {
	OK          int `json:"ok"`
	Changed     int `json:"changed"`
	Skipped     int `json:"skipped"`
	Ignored     int `json:"ignored"`
	Rescued     int `json:"rescued"`
	Failed      int `json:"failed"`
	Unreachable int `json:"unreachable"`
}

// Unknown keeps an event that has no type in this version.
type Unknown struct {
	Header
	Type string
	// Raw is the whole line.
	Raw json.RawMessage
}
