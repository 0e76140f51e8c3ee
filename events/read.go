package events

import (
	"bytes"
	"fmt"
	"io"
	"iter"

	"github.com/playloop-io/playloop/internal/text"
)

const maxLine = 16 << 20

// Parser turns one line into an event. It must not keep the line.
type Parser interface {
	Parse(line []byte) (Event, error)
}

// LineError is a line that [Read] could not parse.
type LineError struct {
	// Line counts from 1.
	Line int
	Err  error
}

func (e *LineError) Error() string { return fmt.Sprintf("line %d: %v", e.Line, e.Err) }
func (e *LineError) Unwrap() error { return e.Err }

// Read yields the events of r, one a line, as they arrive. Blank lines are
// skipped. A bad line, or one over 16 MiB, yields a [*LineError], and reading
// goes on. An error of r itself is yielded last.
func Read(r io.Reader, parser Parser) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		for line, err := range text.Lines(r, maxLine) {
			if err != nil {
				yield(nil, err)
				return
			}
			if len(bytes.TrimSpace(line.Bytes)) == 0 {
				continue
			}
			var event Event
			if line.Dropped > 0 {
				err = fmt.Errorf("longer than the limit of %d MiB", maxLine>>20)
			} else {
				event, err = parser.Parse(line.Bytes)
			}
			if err != nil {
				event, err = nil, &LineError{Line: line.Number, Err: err}
			}
			if !yield(event, err) {
				return
			}
		}
	}
}
