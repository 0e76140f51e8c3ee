// Package redact keeps known secrets out of messages and events.
package redact

import "github.com/playloop-io/playloop/events"

// Masker hides secrets in text. A gateway's session is one.
type Masker interface {
	Mask(string) string
}

// Func is a function that is a [Masker].
type Func func(string) string

// Mask calls f.
func (f Func) Mask(message string) string { return f(message) }

// For returns the masker of a run, given the Mask and the Cluster of its request. Either may be nil.
func For(mask func(string) string, cluster any) Masker {
	var all maskers
	if mask != nil {
		all = append(all, Func(mask))
	}
	if session, ok := cluster.(Masker); ok {
		all = append(all, session)
	}
	return all
}

// None hides nothing.
func None(message string) string { return message }

type maskers []Masker

func (all maskers) Mask(message string) string {
	for _, m := range all {
		message = m.Mask(message)
	}
	return message
}

// Event masks the free text of an event.
func Event(m Masker, event events.Event) events.Event {
	switch event := event.(type) {
	case events.PlayStarted:
		event.Name = m.Mask(event.Name)
		return event
	case events.TaskStarted:
		event.Task.Name = m.Mask(event.Task.Name)
		return event
	case events.TaskFinished:
		event.Task.Name, event.Item, event.Message = m.Mask(event.Task.Name), m.Mask(event.Item), m.Mask(event.Message)
		return event
	case events.Output:
		event.Text = m.Mask(event.Text)
		return event
	case events.Warning:
		event.Message = m.Mask(event.Message)
		return event
	case events.Unknown:
		event.Raw = []byte(m.Mask(string(event.Raw)))
		return event
	}
	return event
}
