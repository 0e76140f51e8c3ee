// Package diff prints previews as the command ansible-operator diff does.
package diff

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode"

	"golang.org/x/term"

	"github.com/playloop-io/playloop/reconciler"
)

// Print writes a unified diff for each change, what could not be previewed, and a count. For several plans it also
// names each failure, and ends with a summary that groups the objects with the same change.
// It uses colours on a terminal, unless NO_COLOR is set.
func Print(w io.Writer, plans ...reconciler.Plan) error {
	file, isFile := w.(*os.File)
	return printText(w, isFile && term.IsTerminal(int(file.Fd())) && os.Getenv("NO_COLOR") == "", plans)
}

func printText(w io.Writer, colourful bool, plans []reconciler.Plan) error {
	out, isFleet := printer{bufio.NewWriter(w), colourful}, len(plans) > 1
	all := summary{}
	for _, plan := range plans {
		changes := changesOf(plan)
		all.add(plan, changes)
		if isFleet && !plan.ChangesNothing() {
			out.line("=== " + nameOf(plan.Object))
		}
		for _, c := range changes {
			out.change(c)
		}
		for _, omission := range plan.NotPreviewed {
			out.line("! Not previewed: " + omission.String())
		}
		if isFleet && plan.Err != nil {
			out.line("! Failed: " + plan.Err.Error())
		}
	}
	if isFleet {
		all.print(out)
	}
	out.line(all.count())
	return out.Flush()
}

// printer keeps the first error of a write for Flush.
type printer struct {
	*bufio.Writer
	colourful bool
}

var colours = map[byte]int{'+': 32, '-': 31, '@': 36, '!': 33}

func (p printer) line(text string) { p.indented("", text) }

func (p printer) indented(indent, text string) {
	text = strings.Map(printable, text)
	if p.colourful && text != "" && colours[text[0]] != 0 {
		text = fmt.Sprintf("\x1b[%dm%s\x1b[0m", colours[text[0]], text)
	}
	_, _ = p.WriteString(indent + text + "\n")
}

// printable keeps the text of an object from steering the terminal.
func printable(r rune) rune {
	if unicode.IsControl(r) && r != '\t' {
		return ' '
	}
	return r
}

func (p printer) change(c *change) {
	remarks := c.Action
	if c.Uncertain {
		remarks += ", uncertain"
	}
	if len(c.hunks()) == 0 {
		remarks += ", only in what is not shown"
	}
	p.line("--- " + c.name())
	p.line("+++ " + c.name() + " (" + remarks + ")")
	for _, line := range c.hunks() {
		p.line(line)
	}
}
