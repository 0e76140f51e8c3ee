package verify

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/playloop-io/playloop/events"
	"github.com/playloop-io/playloop/reconciler/reconcilertest/internal/compare"
)

// Check is one thing that is verified.
type Check string

// The checks, in the order of a report.
const (
	Succeeds Check = "succeeds" // the run succeeds, and the object becomes Ready
	Rerun    Check = "rerun"    // a second run changes nothing
	Kill     Check = "kill"     // after a kill at any write, the next runs end in the same objects
	Error    Check = "error"    // likewise after a 500 for any request, and no generated value is replaced
	Edit     Check = "edit"     // an edited object equals one that was created with that spec
	Repair   Check = "repair"   // a deleted child comes back
	Delete   Check = "delete"   // a deleted object leaves nothing but data
	RBAC     Check = "rbac"     // the operator's rules allow every request
)

var checks = []Check{Succeeds, Rerun, Kill, Error, Edit, Repair, Delete, RBAC}

// Report is what [Run] has found. It holds no value of a Secret.
type Report struct {
	Samples []Sample `json:"samples"`
	// Findings include those that are accepted.
	Findings []Finding `json:"findings"`
	// Notes say what the reader should know, and is no finding.
	Notes []string `json:"notes,omitempty"`
	// Rules are the least that allow all runs, and Playloop's own work.
	Rules   []rbacv1.PolicyRule `json:"rules"`
	Seconds float64             `json:"seconds"`
}

// Sample says how far one object was verified.
type Sample struct {
	// Name begins the names of its cases.
	Name   string `json:"name"`
	File   string `json:"file,omitempty"`
	Object string `json:"object"`
	// Error says why it could not be verified to the end. That is no finding, and no pass either.
	Error  string     `json:"error,omitempty"`
	Checks []Coverage `json:"checks"`
}

// Coverage counts the cases of one check. Fewer have run than were planned if the time was up.
type Coverage struct {
	Check   Check `json:"check"`
	Ran     int   `json:"ran"`
	Planned int   `json:"planned"`
	// Skipped says why none was planned.
	Skipped string `json:"skipped,omitempty"`
}

// Finding is one fault, in one object. It has been seen at least twice.
type Finding struct {
	Check Check `json:"check"`
	// Sample is empty for [RBAC].
	Sample string `json:"sample,omitempty"`
	// Object and Problem make a sentence: "Secret default/db", "is changed by a second run".
	Object  string  `json:"object"`
	Problem string  `json:"problem"`
	Fields  []Field `json:"fields,omitempty"`
	// Message is that of a run that has failed.
	Message string `json:"message,omitempty"`
	// Task writes the object, or fails. For a Go runner it is the function that called the client.
	Task events.Task `json:"task,omitzero"`
	// When says what was done to bring it about, and During in which task.
	When   string      `json:"when,omitempty"`
	During events.Task `json:"during,omitzero"`
	Hint   string      `json:"hint,omitempty"`
	// Case is for [Options.Case]. OtherCases counts those that show the same.
	Case       string `json:"case,omitempty"`
	OtherCases int    `json:"otherCases,omitempty"`
	Repeat     string `json:"repeat,omitempty"`
	// Accepted is the reason of the [Acceptance] that covers it, or empty.
	Accepted string `json:"accepted,omitempty"`
}

// Field is one value that differs. Want and Got are for a person: quoted, cut short, and masked.
type Field struct {
	Path string `json:"path"`
	Want string `json:"want"`
	Got  string `json:"got"`
}

// Acceptance covers the findings that a project can live with.
type Acceptance struct {
	Check Check `json:"check"`
	// Object is as the finding has it. A star stands for any text.
	Object string `json:"object"`
	// Field, unless empty, limits it to one field and what is inside that.
	Field  string `json:"field,omitempty"`
	Reason string `json:"reason"`
}

func (a Acceptance) validate() error {
	switch {
	case !slices.Contains(checks, a.Check):
		return fmt.Errorf("an accepted finding has the check %q: choose one of %v", a.Check, checks)
	case a.Object == "":
		return fmt.Errorf(`an accepted finding of the check %s has no object: write it as in "Secret default/db"`, a.Check)
	case strings.TrimSpace(a.Reason) == "":
		return fmt.Errorf("the accepted finding about %s has no reason: say why it does no harm", a.Object)
	}
	return nil
}

func (a Acceptance) covers(f Finding, path string) bool {
	pattern := "^" + strings.ReplaceAll(regexp.QuoteMeta(a.Object), `\*`, ".*") + "$"
	isObject := regexp.MustCompile(pattern).MatchString(f.Object)
	return a.Check == f.Check && isObject && (a.Field == "" || compare.Under(path, a.Field))
}

// Open returns the findings that are not accepted.
func (r *Report) Open() []Finding {
	return slices.DeleteFunc(slices.Clone(r.Findings), func(f Finding) bool { return f.Accepted != "" })
}

// Incomplete reports whether a sample could not be verified.
func (r *Report) Incomplete() bool {
	return slices.ContainsFunc(r.Samples, func(s Sample) bool { return s.Error != "" })
}

func (v *verifier) report(cases []*testCase, suspicions []*suspicion) *Report {
	v.hideGenerated(cases)
	r := &Report{Findings: []Finding{}}
	for _, s := range v.samples {
		entry := Sample{Name: s.name, File: s.file.path, Object: s.key().String(), Error: v.shared.Secrets.Mask(s.problem)}
		for _, check := range checks {
			if check != RBAC {
				entry.Checks = append(entry.Checks, v.coverage(s, check, cases))
			}
		}
		r.Samples = append(r.Samples, entry)
		if commands := v.unanswered(s.steps...); len(commands) > 0 && s.problem == "" {
			v.note("These commands of %s have no answer for exec, so they printed nothing:\n  %s",
				s.name, strings.Join(commands, "\n  "))
		}
	}
	for _, s := range suspicions {
		r.Findings = append(r.Findings, v.finding(s))
	}
	return r
}

// Some reasons for which a check is skipped.
const (
	afterFailure = "a run before it does not succeed"
	notAskedFor  = "not asked for"
)

func (v *verifier) coverage(s *sample, check Check, cases []*testCase) Coverage {
	c := Coverage{Check: check}
	for _, step := range s.judgedSteps() {
		if step.cleanCheck() == check && (v.selects(cleanName(s, step)) || step.chance == nil) {
			c.Planned++
			c.Ran++
		}
	}
	for _, each := range cases {
		if each.sample == s && each.check == check {
			c.Planned++
			if each.ran {
				c.Ran++
			}
		}
	}
	switch {
	case c.Planned > 0:
	case s.problem == notBegun:
		c.Skipped = "the time was up"
	case len(s.soundSteps()) < len(s.steps):
		c.Skipped = afterFailure
	case strings.Contains(strings.TrimSuffix(v.Case, "/"), "/"):
		c.Skipped = notAskedFor
	case s.runsOnce() && (check == Rerun || check == Edit || check == Repair):
		c.Skipped = "the object runs only once"
	case check == Edit:
		c.Skipped = "no edit is given: repeat the object in its file, with another spec"
	case check == Repair:
		c.Skipped = "the run makes no child"
	case check == Kill:
		c.Skipped = "the run writes nothing"
	default:
		c.Skipped = "the run makes no request"
	}
	return c
}

// finish marks what is accepted. A finding with fields that are not is split in two.
func (v *verifier) finish(r *Report) {
	used := make([]bool, len(v.Accept))
	reasonFor := func(f Finding, path string) string {
		at := slices.IndexFunc(v.Accept, func(a Acceptance) bool { return a.covers(f, path) })
		if at < 0 {
			return ""
		}
		used[at] = true
		return v.Accept[at].Reason
	}
	found := r.Findings
	r.Findings = []Finding{}
	for _, f := range found {
		accepted, open := f, f
		accepted.Fields, open.Fields = nil, nil
		if len(f.Fields) == 0 {
			open.Accepted = reasonFor(f, "")
		}
		for _, field := range f.Fields {
			if reason := reasonFor(f, field.Path); reason != "" {
				accepted.Fields, accepted.Accepted = append(accepted.Fields, field), reason
			} else {
				open.Fields = append(open.Fields, field)
			}
		}
		if len(accepted.Fields) > 0 {
			r.Findings = append(r.Findings, accepted)
		}
		if len(open.Fields) > 0 || len(f.Fields) == 0 {
			r.Findings = append(r.Findings, open)
		}
	}
	for i, a := range v.Accept {
		if !used[i] && v.Case == "" && !v.isLate() {
			v.note("The check %s has found nothing about %s, which is accepted.", a.Check, a.Object)
		}
	}
	for _, note := range v.notes {
		r.Notes = append(r.Notes, v.shared.Secrets.Mask(note))
	}
}
