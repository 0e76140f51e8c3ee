package verify

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/playloop-io/playloop/internal/text"
	"github.com/playloop-io/playloop/reconciler/reconcilertest/internal/compare"
)

// suspicion is the sightings of one problem with one object, in one case.
type suspicion struct {
	check  Check
	sample *sample
	step   *step
	// testCase is nil for a clean run.
	testCase  *testCase
	sightings []sighting
	// others counts the further cases that show the same.
	others int
}

func (s *suspicion) isSame(other *suspicion) bool {
	samePlace := func(a, b sighting) bool { return a.Field == b.Field && a.problem == b.problem }
	isFault := func(check Check) bool { return check == Kill || check == Error }
	// An error that leaves what a kill leaves is the same fault.
	sameCheck := s.check == other.check || isFault(s.check) && isFault(other.check)
	return s.sample == other.sample && sameCheck && slices.EqualFunc(s.sightings, other.sightings, samePlace)
}

// confirm returns what can be seen twice. A third clean life shows more of what differs by chance, and one case for
// each problem runs once more, from nothing.
func (v *verifier) confirm(ctx context.Context, cases []*testCase) ([]*suspicion, error) {
	first := v.suspicions(cases, 1)
	var (
		jobs    []job
		samples []*sample
		again   []*testCase
	)
	for _, s := range first {
		if s.testCase == nil || slices.Contains(again, s.testCase) {
			continue
		}
		if !slices.Contains(samples, s.sample) {
			samples = append(samples, s.sample)
		}
		again = append(again, s.testCase)
		jobs = append(jobs, func(ctx context.Context, w *worker, done func()) error {
			defer done()
			w.settled = nil
			return v.runCase(ctx, w, s.testCase)
		})
	}
	var lives []job
	for _, s := range samples {
		lives = append(lives, v.cleanLife(s, false))
	}
	// The cases read the clean passages, so none may run while those are added to.
	if err := v.spread(ctx, "one more clean run", len(lives), lives); err != nil {
		return nil, err
	}
	for _, s := range samples {
		v.learn(s)
	}
	if err := v.spread(ctx, "confirming", len(jobs), jobs); err != nil {
		return nil, err
	}
	confirmed := v.suspicions(cases, 2)
	for _, s := range confirmed {
		if at := slices.IndexFunc(first, s.isSame); at >= 0 {
			s.others = first[at].others
		}
	}
	for _, c := range again {
		if len(c.suspects) < 2 {
			v.note("%s differed once and not again, so it is no finding.", c.name)
		}
	}
	return confirmed, nil
}

// suspicions returns each problem once, with its first case. It takes only the cases that have differed so many times.
func (v *verifier) suspicions(cases []*testCase, times int) (all []*suspicion) {
	add := func(base suspicion, sightings []sighting) {
		for _, s := range split(base, sightings) {
			if at := slices.IndexFunc(all, s.isSame); at >= 0 {
				all[at].others++
			} else {
				all = append(all, s)
			}
		}
	}
	for _, s := range v.samples {
		for _, step := range s.judgedSteps() {
			seen := inEvery(step.clean, func(p *passage) []sighting { return judgeClean(s, step, p) })
			if v.selects(cleanName(s, step)) || step.chance == nil {
				add(suspicion{check: step.cleanCheck(), sample: s, step: step}, seen)
			}
		}
	}
	byCheck := slices.Clone(cases)
	slices.SortStableFunc(byCheck, func(a, b *testCase) int {
		return cmp.Or(slices.Index(checks, a.check)-slices.Index(checks, b.check), a.rank-b.rank)
	})
	for _, c := range byCheck {
		if len(c.suspects) < times {
			continue
		}
		seen := inEvery(c.suspects, func(p *passage) []sighting { return judge(c, p) })
		add(suspicion{check: c.check, sample: c.sample, step: c.step, testCase: c}, seen)
	}
	return all
}

// judgedSteps are the sound steps, and the one after them if its failure is the runner's own.
func (s *sample) judgedSteps() []*step {
	sound := len(s.soundSteps())
	if sound < len(s.steps) && s.problem == "" {
		return s.steps[:sound+1]
	}
	return s.steps[:sound]
}

func (s *step) cleanCheck() Check {
	switch s.action {
	case deleting:
		return Delete
	case waiting:
		return Rerun
	}
	return Succeeds
}

// inEvery returns the sightings that all the passages have.
func inEvery(passages []*passage, look func(*passage) []sighting) (common []sighting) {
	for i, p := range passages {
		seen := look(p)
		if i == 0 {
			common = seen
		}
		common = slices.DeleteFunc(common, func(s sighting) bool { return !slices.ContainsFunc(seen, s.recursIn) })
	}
	return common
}

func (s sighting) recursIn(other sighting) bool {
	if s.Field != other.Field || s.problem != other.problem {
		return false
	}
	if s.problem != endsDifferent && s.problem != editDiffers && s.problem != comesBackDifferent || s.Generated {
		return true
	}
	// A value that is another each time was the same in the clean runs only by chance.
	return compare.Alike(s.First, other.First) && compare.Alike(s.Second, other.Second)
}

// split returns a suspicion for each object and problem.
func split(base suspicion, sightings []sighting) (all []*suspicion) {
	for _, seen := range sightings {
		at := slices.IndexFunc(all, func(s *suspicion) bool {
			return s.sightings[0].Object == seen.Object && s.sightings[0].problem == seen.problem
		})
		if at < 0 {
			at = len(all)
			all = append(all, new(base))
		}
		all[at].sightings = append(all[at].sightings, seen)
	}
	return all
}

// finding puts a suspicion into words.
func (v *verifier) finding(s *suspicion) Finding {
	first := s.sightings[0]
	f := Finding{
		Check: s.check, Sample: s.sample.name, Object: first.Object.String(), Problem: first.says,
		Message: text.CutMiddle(v.shared.Secrets.Mask(strings.TrimSpace(first.detail)), text.MaxMessage),
		Task:    first.task, Hint: first.hintFor(s.testCase), Case: cleanName(s.sample, s.step), OtherCases: s.others,
	}
	switch c := s.testCase; {
	case c != nil:
		f.Case, f.When = c.name, c.when()
		if c.request != nil {
			f.During = c.request.Task
		}
	case s.step.edits > 0 && s.step.action != deleting:
		f.When = fmt.Sprintf("edit %d has been made", s.step.edits)
	}
	for _, seen := range s.sightings {
		if seen.Path != "" {
			f.Fields = append(f.Fields, v.field(seen.Difference))
		}
	}
	f.Repeat = v.Repeat(f.Case)
	return f
}

func (v *verifier) field(d compare.Difference) Field {
	if d.Object.IsSecret(d.Path) || d.Generated {
		hide := func(value *string, as string) string {
			if value == nil {
				return absent
			}
			return as
		}
		if d.First == nil {
			return Field{Path: d.Path, Want: absent, Got: "(hidden)"}
		}
		return Field{Path: d.Path, Want: "(hidden)", Got: hide(d.Second, "(another value)")}
	}
	mask := func(value *string) *string {
		if value == nil {
			return nil
		}
		return new(v.shared.Secrets.Mask(*value))
	}
	want, got := excerpts(mask(d.First), mask(d.Second))
	return Field{Path: d.Path, Want: want, Got: got}
}

const absent = "(absent)"

// excerpts quotes two values, from shortly before the place where they part.
func excerpts(a, b *string) (string, string) {
	const lead, length = 20, 70
	same := 0
	if a != nil && b != nil && max(len(*a), len(*b)) > length {
		for same < min(len(*a), len(*b)) && (*a)[same] == (*b)[same] {
			same++
		}
	}
	from := max(0, same-lead)
	quote := func(value *string) string {
		if value == nil {
			return absent
		}
		to := min(len(*value), from+length)
		quoted := fmt.Sprintf("%q", strings.ToValidUTF8((*value)[from:to], ""))
		if from > 0 {
			quoted = "…" + quoted
		}
		if to < len(*value) {
			quoted += "…"
		}
		return quoted
	}
	return quote(a), quote(b)
}

// hideGenerated has the generated values masked wherever they appear. A password is not always kept in a Secret.
func (v *verifier) hideGenerated(cases []*testCase) {
	hide := func(step *step, passages []*passage) {
		for _, p := range passages {
			for _, value := range slices.Concat(step.chance.Values(p.before), step.chance.Values(p.after)) {
				v.shared.Secrets.Add([]byte(value))
			}
		}
	}
	for _, s := range v.samples {
		for _, step := range s.soundSteps() {
			hide(step, step.clean)
		}
	}
	for _, c := range cases {
		hide(c.step, c.suspects)
	}
}
