// Package redact keeps known secrets out of messages and events.
package redact

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"strings"
	"sync"

	"github.com/playloop-io/playloop/events"
	"github.com/playloop-io/playloop/internal/text"
)

const (
	stars = "********"
	// Masking anything shorter would garble every message, and show the value by its context.
	minSecret   = 4
	minFragment = 8
)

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

// Secrets is a growing set of values to hide. The zero value is empty.
type Secrets struct {
	mu    sync.RWMutex
	forms map[string]struct{}
}

// Add makes a value known, in the forms in which a message may quote it.
func (s *Secrets) Add(value []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.forms == nil {
		s.forms = map[string]struct{}{}
	}
	add := func(form string, shortest int) {
		if len(form) >= shortest {
			s.forms[form] = struct{}{}
		}
	}
	raw := string(bytes.TrimSpace(value))
	add(raw, minSecret)
	add(base64.StdEncoding.EncodeToString(value), minSecret)
	// Quoting escapes these characters in too many ways to list, and output is split at line breaks.
	escaped := func(r rune) bool { return r < ' ' || r > '~' || strings.ContainsRune(`"'\<>&`, r) }
	if len(raw) < minSecret || !strings.ContainsFunc(raw, escaped) {
		return
	}
	quoted, _ := json.Marshal(raw) // a string cannot fail
	add(string(quoted[1:len(quoted)-1]), minSecret)
	for fragment := range strings.FieldsFuncSeq(raw, escaped) {
		add(strings.TrimSpace(fragment), minFragment)
	}
	for line := range strings.Lines(raw) {
		add(strings.TrimSpace(line), minFragment)
	}
}

// Mask replaces each known value, also where values overlap or one was cut short.
func (s *Secrets) Mask(message string) string {
	hidden := s.find(message)
	if hidden == nil {
		return message
	}
	var out strings.Builder
	for i := range len(message) {
		switch {
		case !hidden[i]:
			out.WriteByte(message[i])
		case i == 0 || !hidden[i-1]:
			out.WriteString(stars)
		}
	}
	return out.String()
}

// find marks the bytes of message that belong to a secret. It returns nil for none.
func (s *Secrets) find(message string) (hidden []bool) {
	hide := func(from, to int) {
		if hidden == nil {
			hidden = make([]bool, len(message))
		}
		for i := from; i < to; i++ {
			hidden[i] = true
		}
	}
	pieces := strings.Split(message, text.CutMark)
	s.mu.RLock()
	defer s.mu.RUnlock()
	for form := range s.forms {
		for from := 0; ; {
			at := strings.Index(message[from:], form)
			if at < 0 {
				break
			}
			hide(from+at, from+at+len(form))
			from += at + len(form)
		}
		cut := 0
		for i := range len(pieces) - 1 { // a cut may have left a value's beginning before it, or its end after it
			cut += len(pieces[i])
			if n := overlap(pieces[i], form); n > 0 {
				hide(cut-n, cut)
			}
			cut += len(text.CutMark)
			if after, goesOn := strings.CutPrefix(pieces[i+1], " "); goesOn {
				if n := overlap(form, after); n > 0 {
					hide(cut+1, cut+1+n)
				}
			}
		}
	}
	return hidden
}

// overlap returns the length of the longest end of left that right begins with, or 0 if that is too short to mask.
func overlap(left, right string) int {
	for n := min(len(left), len(right)); n >= minSecret; n-- {
		if left[len(left)-n:] == right[:n] {
			return n
		}
	}
	return 0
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
