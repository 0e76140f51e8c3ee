package redact

import (
	"cmp"
	"iter"
	"slices"
	"strings"
	"sync"

	"github.com/playloop-io/playloop/internal/text"
)

const stars = "********"

// Secrets is a growing set of values to hide. The zero value is empty.
type Secrets struct {
	mu sync.RWMutex
	// forms is true for one that has all of a value, and false for a fragment.
	forms  map[string]bool
	public []string
}

// Add makes a value known, in the forms in which a message may quote it.
func (s *Secrets) Add(value []byte) {
	whole, fragments := formsOf(value)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.forms == nil {
		s.forms = map[string]bool{}
	}
	for _, form := range whole {
		s.forms[form] = true
	}
	for _, form := range fragments {
		if !s.forms[form] {
			s.forms[form] = false
		}
	}
}

// Spare names words that are no secret, such as the name of the run's object. Nothing within one is masked.
func (s *Secrets) Spare(words ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.public = append(s.public, atLeast(minSecret, slices.Clone(words))...)
}

// Mask replaces each known value, also where values overlap or one was cut short.
func (s *Secrets) Mask(message string) string {
	return replace(message, s.find(message, anyForm), asStars)
}

// span is a part of a text, by its bytes.
type span struct{ from, to int }

// A formFilter chooses the forms to look for.
type formFilter func(form string, isWhole bool) bool

func anyForm(string, bool) bool { return true }

func asStars(string) string { return stars }

// replace puts a stand-in for each span. Those that overlap or touch get one together.
func replace(message string, spans []span, standIn func(hidden string) string) string {
	if len(spans) == 0 {
		return message
	}
	var out strings.Builder
	done := 0
	for _, at := range joined(spans) {
		out.WriteString(message[done:at.from])
		out.WriteString(standIn(message[at.from:at.to]))
		done = at.to
	}
	return out.String() + message[done:]
}

func joined(spans []span) (all []span) {
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.from, b.from) })
	for _, at := range spans {
		if last := len(all) - 1; last >= 0 && at.from <= all[last].to {
			all[last].to = max(all[last].to, at.to)
		} else {
			all = append(all, at)
		}
	}
	return all
}

// find returns the parts of message that belong to a secret.
func (s *Secrets) find(message string, wanted formFilter) (hidden []span) {
	pieces := strings.Split(message, text.CutMark)
	s.mu.RLock()
	defer s.mu.RUnlock()
	for form, isWhole := range s.forms {
		if wanted(form, isWhole) {
			hidden = slices.AppendSeq(hidden, occurrences(message, form))
			hidden = append(hidden, aroundCuts(pieces, form)...)
		}
	}
	return slices.DeleteFunc(hidden, func(at span) bool { return s.isPublic(message, at) })
}

func occurrences(message, form string) iter.Seq[span] {
	return func(yield func(span) bool) {
		for from := 0; ; {
			at := strings.Index(message[from:], form)
			if at < 0 || !yield(span{from + at, from + at + len(form)}) {
				return
			}
			from += at + len(form)
		}
	}
}

// aroundCuts finds the beginning of a value before a cut, and its end after one.
func aroundCuts(pieces []string, form string) (hidden []span) {
	cut := 0
	for i := range len(pieces) - 1 {
		cut += len(pieces[i])
		if n := overlap(pieces[i], form); n > 0 {
			hidden = append(hidden, span{cut - n, cut})
		}
		cut += len(text.CutMark)
		if after, goesOn := strings.CutPrefix(pieces[i+1], " "); goesOn {
			if n := overlap(form, after); n > 0 {
				hidden = append(hidden, span{cut + 1, cut + 1 + n})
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

// isPublic reports a span that lies within a word that is spared.
func (s *Secrets) isPublic(message string, at span) bool {
	return slices.ContainsFunc(s.public, func(word string) bool {
		from, to := max(0, at.to-len(word)), min(len(message), at.from+len(word))
		return from < to && strings.Contains(message[from:to], word)
	})
}
