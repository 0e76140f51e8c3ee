package verify

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/playloop-io/playloop/events"
	"github.com/playloop-io/playloop/reconciler/gateway"
	"github.com/playloop-io/playloop/reconciler/reconcilertest/internal/compare"
	"github.com/playloop-io/playloop/reconciler/reconcilertest/internal/lane"
	"github.com/playloop-io/playloop/status"
)

// sighting is one thing that is wrong in one passage. It becomes a finding once it has been seen again.
type sighting struct {
	compare.Difference
	problem
	// task is the one that writes the object, or that fails.
	task events.Task
	// detail is a failure's message.
	detail string
	// mendable means that further runs may still put it right.
	mendable bool
}

// judge holds the passage of a case against the clean ones.
func judge(c *testCase, p *passage) []sighting {
	switch {
	case p.failure != nil && c.check == Edit:
		return []sighting{failed(c.sample, p, failsFresh)}
	case p.failure != nil:
		return []sighting{failed(c.sample, p, neverRecovers)}
	case c.check == Edit:
		return judgeEdit(c, p)
	case c.check == Repair:
		return judgeRepair(c, p)
	case p.struck == nil, p.harmless:
		return nil
	}
	return slices.Concat(judgeEnd(c, p), judgeWay(c, p))
}

func failed(s *sample, p *passage, what problem) sighting {
	switch {
	case p.failure.Phase == status.Stalled && what == neverRecovers:
		what = stalls
	case p.failure.Phase == status.Succeeded && what == fails:
		what = notReady
	case p.failure.Phase == status.Pending && what == fails:
		what = staysPending
	case p.failure.Phase == "":
		what = neverGoes
	}
	return sighting{
		Difference: compare.Difference{Field: compare.Field{Object: s.key()}},
		problem:    what, task: p.failure.FailedTask, detail: p.failure.Message,
	}
}

// see names the task to look at: the last in the passage that wrote there, or else the one that does in a clean run.
func (s *sample) see(step *step, p *passage, d compare.Difference, what problem) sighting {
	lists := [][]*lane.Request{p.requests}
	for _, earlier := range slices.Backward(s.steps[:slices.Index(s.steps, step)+1]) {
		lists = append(lists, earlier.clean[0].requests)
	}
	if what == notRestarted {
		lists = lists[1:2]
	}
	for _, requests := range lists {
		if writer := lastWriter(step.chance, requests, d); writer != nil {
			return sighting{Difference: d, problem: what, task: writer.Task}
		}
	}
	return sighting{Difference: d, problem: what}
}

func lastWriter(chance *compare.Chance, requests []*lane.Request, d compare.Difference) *lane.Request {
	if d.Way == compare.Restarted || d.Way == compare.Recreated { // the first did the harm, and the last mended it
		requests = slices.Clone(requests)
		slices.Reverse(requests)
	}
	for _, r := range slices.Backward(requests) {
		isAbout := chance.Name(r.Object) == chance.Name(d.Source.Key)
		switch {
		case !r.Changed:
		case d.Way == compare.Restarted && r.Object.Is("Pod") && r.After == nil:
			return r
		case isAbout && d.Way == compare.Extra && r.Before != nil:
		case isAbout && (d.Path == "" || slices.Contains(writtenPaths(r), d.Path)):
			return r
		}
	}
	return nil
}

func writtenPaths(r *lane.Request) []string {
	switch {
	case r.After == nil:
		return nil
	case r.Before == nil:
		return compare.ChangedPaths(&compare.Object{Fields: map[string]string{}}, r.After)
	}
	return compare.ChangedPaths(r.Before, r.After)
}

// judgeEnd compares where the runs after a fault have ended.
func judgeEnd(c *testCase, p *passage) (seen []sighting) {
	clean := c.step.clean[0]
	for _, d := range c.sample.calm(c.step.chance.Diff(clean.after, p.after)) {
		what := endsDifferent
		switch d.Way {
		case compare.Missing:
			what = endsMissing
			if c.sample.isLeftToPruning(clean, d.Source) {
				continue
			}
		case compare.Extra:
			what = endsExtra
			if c.sample.isLeftToPruning(p, d.Source) {
				continue
			}
		}
		s := c.sample.see(c.step, p, d, what)
		s.mendable = true
		seen = append(seen, s)
	}
	return seen
}

// judgeWay looks for harm on the way, which the objects at the end do not show.
func judgeWay(c *testCase, p *passage) (seen []sighting) {
	chance := c.step.chance
	changes := c.sample.calm(chance.Changes(p.before, p.after))
	for _, d := range changes {
		switch {
		case c.step.countClean(d) > 0:
		case chance.IsNewValue(d) && (d.Object.HoldsData() || !isRecreated(changes, d.Object)):
			seen = append(seen, c.sample.see(c.step, p, d, replacedValue))
		case d.Way == compare.Recreated && (c.step.action == waiting || d.Object.HoldsData()):
			seen = append(seen, c.sample.see(c.step, p, d, recreated))
		case d.Way == compare.Restarted && c.step.action == waiting:
			seen = append(seen, c.sample.see(c.step, p, d, restarted))
		}
	}
	// What the struck run had stored already must stay as well, unless a clean run too writes it more than once.
	for _, d := range c.sample.calm(chance.Changes(p.interrupted, p.after)) {
		isNew := p.before.Find(d.Source.Key) == nil
		if isNew && chance.IsNewValue(d) && d.Object.Is("Secret", "ConfigMap") && c.step.cleanWrites(d.Field) < 2 {
			seen = append(seen, c.sample.see(c.step, p, d, replacedValue))
		}
	}
	clean := c.step.clean[0]
	for _, d := range c.sample.calm(chance.Changes(clean.before, clean.after)) {
		runsAnew := d.Way == compare.Restarted || d.Way == compare.Recreated && d.Object.Is("Job.batch", "Pod")
		isThere := chance.Find(p.after, d.Object) != nil && chance.Find(p.before, d.Object) != nil
		happened := slices.ContainsFunc(changes, sameChange(d)) || isRecreated(changes, d.Object)
		if runsAnew && isThere && !happened && c.step.countClean(d) == len(c.step.clean) {
			s := c.sample.see(c.step, p, d, notRestarted)
			s.mendable = true
			seen = append(seen, s)
		}
	}
	return seen
}

func sameChange(d compare.Difference) func(compare.Difference) bool {
	return func(other compare.Difference) bool { return other.Way == d.Way && other.Field == d.Field }
}

func isRecreated(changes []compare.Difference, object compare.Key) bool {
	return slices.ContainsFunc(changes, sameChange(compare.Difference{
		Way: compare.Recreated, Field: compare.Field{Object: object},
	}))
}

// countClean returns in how many clean lives the step has made a change.
func (s *step) countClean(d compare.Difference) (count int) {
	for _, p := range s.clean {
		if slices.ContainsFunc(s.chance.Changes(p.before, p.after), sameChange(d)) {
			count++
		}
	}
	return count
}

// cleanWrites returns how often a clean passage gives a field a new value.
func (s *step) cleanWrites(field compare.Field) (count int) {
	for _, r := range s.clean[0].requests {
		if s.chance.Name(r.Object) == field.Object && slices.Contains(writtenPaths(r), field.Path) {
			count++
		}
	}
	return count
}

// judgeRepair compares only the child. A password that was deleted cannot come back the same, nor can a time.
func judgeRepair(c *testCase, p *passage) (seen []sighting) {
	for _, d := range c.sample.calm(c.step.chance.Diff(c.step.clean[0].after, p.after)) {
		if d.Object != c.child || d.Generated || d.First != nil && compare.HasTime(*d.First) {
			continue
		}
		s := c.sample.see(c.step, p, d, comesBackDifferent)
		if d.Way == compare.Missing {
			s.problem = neverComesBack
		}
		s.mendable = true
		seen = append(seen, s)
	}
	return seen
}

// judgeEdit compares the clean passage of an edit with one that has created the object as it is after that edit.
func judgeEdit(c *testCase, fresh *passage) (seen []sighting) {
	s, edited := c.sample, c.step.clean[0]
	for _, d := range s.calm(c.step.chance.Diff(fresh.after, edited.after)) {
		// The status and a generation may well tell of the past.
		if d.Object == s.key() && compare.Under(d.Path, "status") || strings.Contains(strings.ToLower(d.Path), "generation") {
			continue
		}
		what := editDiffers
		switch {
		case d.Way == compare.Missing:
			what = editMissing
		case d.Way == compare.Extra:
			what = editLeaves
			if s.isKept(edited, d.Source) || d.Object.Is("Job.batch") { // one that has run is history
				continue
			}
		case d.First == nil && (d.Generated || compare.HasTime(*d.Second)): // such as the mark of a restart
			continue
		case d.First == nil:
			what = editLeavesField
		}
		seen = append(seen, s.see(c.step, fresh, d, what))
	}
	return seen
}

// isKept reports an object that is meant to stay when its owner no longer asks for it.
func (s *sample) isKept(p *passage, obj *compare.Object) bool {
	hasOtherOwner := slices.ContainsFunc(obj.Raw.GetOwnerReferences(), func(ref metav1.OwnerReference) bool {
		return ref.UID != p.owner.GetUID()
	})
	isMarked := obj.Raw.GetAnnotations()[gateway.KeepAnnotation] == "true"
	return hasOtherOwner || isMarked || obj.HoldsData() || s.isLeftToPruning(p, obj)
}

// isLeftToPruning reports an earlier child that the runs of a step no longer ask for. Pruning deletes it when it is
// sure, which may be minutes later, or keeps it on purpose. Neither is the runner's doing.
func (s *sample) isLeftToPruning(p *passage, obj *compare.Object) bool {
	isAskedFor := slices.ContainsFunc(p.requests, func(r *lane.Request) bool { return r.Object == obj.Key })
	return s.prunes() && obj.IsMarkedByPlayloop() && p.before.Find(obj.Key) != nil && !isAskedFor
}

// judgeClean finds what is wrong in a passage with no fault.
func judgeClean(s *sample, step *step, p *passage) (seen []sighting) {
	switch {
	case p.failure != nil:
		return []sighting{failed(s, p, fails)}
	case step.action == waiting:
		return judgeRerun(s, step, p)
	case step.action != deleting:
		return nil
	}
	for _, obj := range p.after {
		// What a cleanup makes, such as an archive, is meant to stay.
		if obj.Existed || p.start.Find(obj.Key) != nil || p.before.Find(obj.Key) == nil {
			continue
		}
		if !s.isKept(p, obj) {
			d := compare.Difference{Way: compare.Extra, Field: compare.Field{Object: step.chance.Name(obj.Key)}, Source: obj}
			seen = append(seen, s.see(step, p, d, outlives))
		}
	}
	return seen
}

func judgeRerun(s *sample, step *step, p *passage) (seen []sighting) {
	changes := step.chance.Changes(p.before, p.after)
	for _, d := range changes {
		// An object's status may tell of each run, and nothing follows from that.
		isStatus := d.Object == s.key() && compare.Under(d.Path, "status")
		hasCause := d.Way == compare.Restarted && slices.ContainsFunc(changes, func(other compare.Difference) bool {
			return other.Object == d.Object && other.Way == compare.Differs
		})
		if !isStatus && !hasCause {
			seen = append(seen, s.see(step, p, d, rerunProblems[d.Way]))
		}
	}
	for _, r := range p.requests {
		obj := p.after.Find(r.Object)
		if r.Before == nil || r.After == nil || obj == nil || p.before.Find(r.Object) == nil {
			continue
		}
		for _, path := range writtenPaths(r) {
			d := compare.Difference{Way: compare.Differs, Field: compare.Field{Object: step.chance.Name(r.Object), Path: path}}
			isKnown := slices.ContainsFunc(seen, func(other sighting) bool { return other.Field == d.Field })
			if isKnown || compare.Under(path, "metadata") || compare.Under(path, "status") {
				continue
			}
			d.Source, d.First, d.Second = obj, r.Before.Value(path), r.After.Value(path)
			seen = append(seen, sighting{Difference: d, problem: rerunFlaps, task: r.Task})
		}
	}
	return seen
}
