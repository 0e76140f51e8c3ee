package verify

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/playloop-io/playloop/internal/text"
	"github.com/playloop-io/playloop/reconciler/reconcilertest/internal/compare"
)

// soundSteps returns the steps that have succeeded in two clean lives or more.
func (s *sample) soundSteps() []*step {
	at := slices.IndexFunc(s.steps, func(step *step) bool { return step.chance == nil })
	if at < 0 {
		return s.steps
	}
	return s.steps[:at]
}

// learn takes from the clean lives what differs by chance, and what every run changes.
func (v *verifier) learn(s *sample) {
	if s.problem != "" {
		return
	}
	s.restless = nil
	for _, step := range s.steps {
		sound := slices.DeleteFunc(slices.Clone(step.clean), func(p *passage) bool { return p.failure != nil })
		if len(sound) < 2 {
			v.noteUnsound(s, step, len(sound) > 0)
			return
		}
		step.clean = sound
		var ends []compare.Snapshot
		for _, p := range sound {
			ends = append(ends, p.after)
		}
		step.chance = compare.Learn(ends...)
		for _, p := range sound {
			if step.action == waiting {
				s.noteRestless(step.chance.Changes(p.before, p.after))
			}
		}
	}
}

func (s *sample) noteRestless(changes []compare.Difference) {
	for _, d := range changes {
		if d.Way == compare.Restarted { // which says nothing against its fields
			d.Path = podsPath
		}
		if !slices.Contains(s.restless, d.Field) {
			s.restless = append(s.restless, d.Field)
		}
	}
}

// podsPath stands for the Pods of a workload where a field would.
const podsPath = "(Pods)"

// calm returns the differences that are not in what every run changes.
func (s *sample) calm(all []compare.Difference) []compare.Difference {
	return slices.DeleteFunc(all, func(d compare.Difference) bool {
		if d.Way == compare.Restarted {
			d.Path = podsPath
		}
		d.Object.Name, _, _ = strings.Cut(d.Object.Name, " (") // one more of a name is the same trouble
		return slices.Contains(s.restless, d.Field) || slices.Contains(s.restless, compare.Field{Object: d.Object})
	})
}

// unknownKind is how kubernetes.core, client-go and kubectl say that the API server does not serve a kind.
var unknownKind = regexp.MustCompile(`Failed to find exact match for|no matches for kind|doesn't have a resource type`)

// noteUnsound tells a failure that is the runner's own from one that the test may have caused.
func (v *verifier) noteUnsound(s *sample, step *step, atTimes bool) {
	at := slices.IndexFunc(step.clean, func(p *passage) bool { return p.failure != nil })
	if at < 0 {
		return
	}
	failed := step.clean[at]
	why := describeFailure(failed.failure)
	if atTimes {
		s.problem = fmt.Sprintf("%s succeeds only at times, so there is nothing to compare with: %s", step.run, why)
		return
	}
	if unknownKind.MatchString(why) {
		s.problem = fmt.Sprintf("%s does not succeed: %s\nIf a real cluster has that kind, add its CRD to the sample's file.",
			step.run, why)
		return
	}
	commands := v.unanswered(s.steps...)
	if len(commands) > 0 {
		s.problem = fmt.Sprintf(
			"%s does not succeed: %s\nIt may need answers for exec. These commands printed nothing:\n  %s",
			step.run,
			why,
			strings.Join(commands, "\n  "),
		)
	}
}

// unanswered returns the commands of clean runs for which there was no answer.
func (v *verifier) unanswered(steps ...*step) (commands []string) {
	for _, step := range steps {
		if len(step.clean) == 0 {
			break
		}
		for _, request := range step.clean[0].requests {
			command := text.Cut(strings.Join(strings.Fields(v.shared.Secrets.Mask(request.Unanswered)), " "), 160)
			if command != "" && !slices.Contains(commands, command) {
				commands = append(commands, command)
			}
		}
	}
	return commands
}
