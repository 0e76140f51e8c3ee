package redact

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// An error's text mixes what came from a run with Playloop's own framing: fixed words, a file and a line. Masking
// the framing would garble it, and give the secret away by its context. So an error can say which is which, and
// that holds however it is wrapped. The text of any other error is masked whole.

// Error masks the text of err. What it wraps stays within reach of errors.As.
func Error(m Masker, err error) error {
	if err == nil {
		return nil
	}
	if message := Text(m, err); message != err.Error() {
		return &maskedError{message: message, masker: m, cause: err}
	}
	return err
}

// Text returns the message of err, masked but for the framing.
func Text(m Masker, err error) string {
	if framed, ok := any(err).(framedError); ok {
		return framed.Masked(m.Mask)
	}
	if err == nil {
		return "<nil>"
	}
	var out strings.Builder
	rest := err.Error()
	for _, inner := range framedWithin(err, maxWrapping) {
		if before, after, found := strings.Cut(rest, inner.Error()); found {
			out.WriteString(m.Mask(before) + Text(m, inner))
			rest = after
		}
	}
	return out.String() + m.Mask(rest)
}

// Own is an argument of [Errorf] that did not come from a run.
type Own string

// Errorf is fmt.Errorf for a message whose format is framing. Arguments of type string or error are masked.
func Errorf(format string, args ...any) error {
	return &formattedError{plain: fmt.Errorf(format, args...), format: format, args: args}
}

// framedError is an error that knows which parts of its message came from a run.
type framedError interface {
	// Masked returns the message, with mask applied to those parts.
	Masked(mask func(string) string) string
}

// maxWrapping ends the search in an error that hands out itself.
const maxWrapping = 100

// framedWithin returns the outermost errors in err that have a framing.
func framedWithin(err error, levels int) (framed []error) {
	if _, ok := any(err).(framedError); ok {
		return []error{err}
	}
	if levels > 0 {
		for _, inner := range wrappedBy(err) {
			framed = append(framed, framedWithin(inner, levels-1)...)
		}
	}
	return framed
}

func wrappedBy(err error) []error {
	switch wrapper := any(err).(type) {
	case interface{ Unwrap() error }:
		return []error{wrapper.Unwrap()}
	case interface{ Unwrap() []error }:
		return wrapper.Unwrap()
	case interface{ As(any) bool }: // failure.Retryable shows its cause only so
		var cause error
		if wrapper.As(&cause) {
			return []error{cause}
		}
	}
	return nil
}

type maskedError struct {
	message string
	masker  Masker
	cause   error
}

func (e *maskedError) Masked(mask func(string) string) string {
	return Text(maskers{e.masker, Func(mask)}, e.cause)
}

func (e *maskedError) Error() string { return e.message }
func (e *maskedError) Unwrap() error { return e.cause }

type formattedError struct {
	plain  error
	format string
	args   []any
}

func (e *formattedError) Error() string { return e.plain.Error() }
func (e *formattedError) Unwrap() error { return e.plain }

func (e *formattedError) Masked(mask func(string) string) string {
	args := slices.Clone(e.args)
	for i, arg := range args {
		switch arg := arg.(type) {
		case string:
			args[i] = mask(arg)
		case error:
			args[i] = errors.New(Text(Func(mask), arg))
		}
	}
	return fmt.Errorf(e.format, args...).Error()
}
