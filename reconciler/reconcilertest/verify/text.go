package verify

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/playloop-io/playloop/events"
)

// maxFieldsShown keeps a finding on one screen. The report's own fields have all.
const maxFieldsShown = 6

// String returns the report for a person to read.
func (r *Report) String() string {
	var out strings.Builder
	for _, s := range r.Samples {
		r.writeSample(&out, s)
	}
	open := r.Open()
	for len(open) > 0 { // those of one case have one cause
		first, together := open[0], []Finding{}
		open = slices.DeleteFunc(open, func(f Finding) bool {
			belongs := f.Check == first.Check && f.Case == first.Case
			if belongs {
				together = append(together, f)
			}
			return belongs
		})
		writeFindings(&out, together)
		out.WriteString("\n")
	}
	for _, f := range r.Findings {
		if f.Accepted != "" {
			fmt.Fprintf(&out, "Accepted: %s: %s %s. %s\n\n", f.Check, f.Object, f.Problem, f.Accepted)
		}
	}
	for _, note := range r.Notes {
		fmt.Fprintf(&out, "Note: %s\n\n", note)
	}
	return out.String() + r.summary() + "\n"
}

func (r *Report) writeSample(out *strings.Builder, s Sample) {
	out.WriteString(s.Object)
	if s.File != "" {
		out.WriteString(", from " + s.File)
	}
	out.WriteString("\n")
	for _, c := range s.Checks {
		found := len(slices.DeleteFunc(r.Open(), func(f Finding) bool { return f.Sample != s.Name || f.Check != c.Check }))
		verdict, detail := "ok", count(c.Ran, "case")
		if c.Ran < c.Planned {
			detail = fmt.Sprintf("%d of %s", c.Ran, count(c.Planned, "case"))
		}
		switch {
		case found > 0:
			verdict, detail = "FAIL", detail+", "+count(found, "finding")
		case c.Planned == 0 && (c.Skipped == afterFailure || c.Skipped == notAskedFor):
			continue
		case c.Planned == 0:
			verdict, detail = "-", c.Skipped
		case c.Ran == 0:
			verdict = "-"
		}
		fmt.Fprintf(out, "  %-5s %-9s %s\n", verdict, c.Check, detail)
	}
	if s.Error != "" {
		fmt.Fprintf(out, "  ERROR %s\n", strings.ReplaceAll(s.Error, "\n", "\n        "))
	}
	out.WriteString("\n")
}

// String returns the finding for a person to read.
func (f Finding) String() string {
	var out strings.Builder
	writeFindings(&out, []Finding{f})
	return out.String()
}

// writeFindings writes those of one case: each with what is its own, and then what they share.
func writeFindings(out *strings.Builder, together []Finding) {
	line := func(label, text string) {
		if text != "" {
			fmt.Fprintf(out, "  %-7s %s\n", label, strings.ReplaceAll(text, "\n", "\n          "))
		}
	}
	var hints []string
	for _, f := range together {
		fmt.Fprintf(out, "FAIL %s: %s %s\n", f.Check, f.Object, f.Problem)
		for _, field := range f.Fields[:min(len(f.Fields), maxFieldsShown)] {
			line("field", fmt.Sprintf("%s: want %s, got %s", field.Path, field.Want, field.Got))
		}
		if len(f.Fields) > maxFieldsShown {
			line("", "and "+count(len(f.Fields)-maxFieldsShown, "more field"))
		}
		line("says", f.Message)
		line("task", describeTask(f.Task))
		if f.Hint != "" && !slices.Contains(hints, f.Hint) {
			hints = append(hints, f.Hint)
		}
	}
	f := together[0]
	line("when", f.When)
	if f.During != (events.Task{}) {
		line("", "in "+describeTask(f.During))
	}
	if f.OtherCases > 0 {
		line("", "and in "+count(f.OtherCases, "other case"))
	}
	line("hint", strings.Join(hints, "\n"))
	line("repeat", f.Repeat)
}

func describeTask(task events.Task) string {
	switch {
	case task == events.Task{}:
		return ""
	case task.File == "":
		return fmt.Sprintf("%q", task.Name)
	}
	return fmt.Sprintf("%q, %s:%d", task.Name, task.File, task.Line)
}

func (r *Report) summary() string {
	ran, planned := 0, 0
	for _, s := range r.Samples {
		for _, c := range s.Checks {
			ran, planned = ran+c.Ran, planned+c.Planned
		}
	}
	open := len(r.Open())
	summary := count(open, "finding")
	if open == 0 {
		summary = "No findings"
	}
	if accepted := len(r.Findings) - open; accepted > 0 {
		summary += fmt.Sprintf(", and %d accepted,", accepted)
	}
	took := time.Duration(r.Seconds * float64(time.Second)).Round(time.Second)
	if ran < planned {
		summary += fmt.Sprintf(" in a sample of %d out of %s (%v).", ran, count(planned, "case"), took)
	} else {
		summary += fmt.Sprintf(" in %s (%v).", count(ran, "case"), took)
	}
	if r.Incomplete() {
		summary += " Not all could be verified: see ERROR above."
	}
	return summary
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
