package children

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"k8s.io/apimachinery/pkg/types"

	"github.com/playloop-io/playloop/reconciler/internal/fingerprint"
	"github.com/playloop-io/playloop/reconciler/internal/inventory"
	"github.com/playloop-io/playloop/runner"
)

// evidence is what one successful run shows, in the light of the one before.
type evidence struct {
	run inventory.Inventory
	// number counts the object's successful runs.
	number int
	// gaps say what may have cut the run short.
	gaps []string
	// mask hides the Secrets of the run in a gap that is quoted. The gaps themselves must be the same in each run.
	mask func(string) string
	// before is the run before, if that was of the same generation.
	before *lastRun
	// repeats means that the run found the object as the one before had left it, so that it confirms what both name.
	repeats bool
	// explained means that someone has edited the object or asked for the run.
	explained bool
	// editedWhileDown means that this is the first success since the start, and is for an edit.
	editedWhileDown bool
	// killed and askedSince are those of the memory.
	killed     int64
	askedSince []types.UID
	// extra means that the run is the one more that pruning has asked for.
	extra bool
	// movedOn means that the run before may have set a flag, or the like, that made this one do less.
	movedOn bool
}

// noteStart takes what the start of any run tells, whatever its end.
func (p *pass) noteStart() {
	m := p.memory
	edited := p.cause == runner.Spec || m.last != nil && m.last.generation != p.mark.Generation
	if edited {
		m.last = nil
	}
	m.explained = m.explained || edited || p.cause == runner.Requested
	if m.runs == 0 && m.killed != p.mark.Generation && runningGeneration(p.status) == p.mark.Generation {
		m.editedWhileDown = true
	}
	if m.killed == p.mark.Generation { // this run takes the place of the one that was cut off
		m.killed = 0
	}
	m.unfinished = nil
}

// weigh completes the evidence of a run that has succeeded.
func (p *pass) weigh(e evidence, res runner.Result) evidence {
	m := p.memory
	e.number, e.gaps, e.before, e.explained = m.runs+1, gapsOf(e.run, res), m.last, m.explained
	e.editedWhileDown, e.killed, e.askedSince = m.editedWhileDown, m.killed, m.askedSince
	if e.before == nil {
		return e
	}
	e.extra = e.before.askedForMore && !e.explained
	// A flag that was never stored has every run look like the first. And two
	// repairs in a row both reach the tasks that run only when something has changed.
	lostStatus := e.before.statusBefore == statusSum(p.status)
	e.repeats = !lostStatus && (e.before.askedForMore || p.cause != runner.Drift)
	hasOtherCause := e.explained || p.cause == runner.Reference || p.cause == runner.External
	e.movedOn = e.before.changedOwner || e.before.changed && !hasOtherCause
	return e
}

// summary returns what the next run needs to know of this one.
func (p *pass) summary(e evidence, res runner.Result) *lastRun {
	last := &lastRun{generation: p.mark.Generation, gaps: sumsOf(e.gaps)}
	for _, entry := range e.run.Entries {
		if entry.Changed && !entry.IsEvent() {
			last.changed = true
			last.changedOwner = last.changedOwner || e.run.IsIncidental(entry)
		}
	}
	if changesStatus(res, p.status) {
		last.changed, last.changedOwner, last.statusBefore = true, true, statusSum(p.status)
	}
	return last
}

// gapsOf returns what the runner knows to have cut a run short, and what the gateway has seen.
func gapsOf(run inventory.Inventory, res runner.Result) []string {
	gaps := slices.Clone(res.WhyIncomplete())
	for _, request := range slices.Sorted(maps.Keys(run.Refusals)) {
		switch code := run.Refusals[request]; code {
		case 0:
			gaps = append(gaps, "the API server did not answer for "+request)
		default:
			gaps = append(gaps, fmt.Sprintf("the API server answered %d %s for %s", code, http.StatusText(code), request))
		}
	}
	return gaps
}

func changedAChild(run inventory.Inventory) bool {
	for _, e := range run.Entries {
		if e.Changed && !run.IsIncidental(e) {
			return true
		}
	}
	return false
}

// touchedNothing does not count what a run has removed. The next run finds that gone,
// and the two must be judged alike, since a preview stands for both.
func touchedNothing(run inventory.Inventory) bool {
	for _, e := range run.Entries {
		if run.IsIncidental(e) || e.Effect == inventory.Removed {
			continue
		}
		if e.Last != nil || e.Written || e.Existed || e.Deleted {
			return false
		}
	}
	return true
}

func statusSum(status map[string]any) fingerprint.Sum {
	encoded, _ := json.Marshal(status) // it came from JSON
	return fingerprint.Of(string(encoded))
}

// changesStatus reports a result that puts something new into the status.
func changesStatus(res runner.Result, status map[string]any) bool {
	for _, wanted := range res.Conditions {
		isThere := func(c map[string]any) bool { return c["type"] == wanted.Type && c["status"] == string(wanted.Status) }
		if !slices.ContainsFunc(conditionsIn(status), isThere) {
			return true
		}
	}
	fields := maps.Clone(res.Status)
	delete(fields, "conditions") // they are merged by type, so a patch would always differ
	if len(fields) == 0 {
		return false
	}
	before, _ := json.Marshal(map[string]any{"status": status})
	patch, _ := json.Marshal(map[string]any{"status": fields})
	after, err := jsonpatch.MergePatch(before, patch)
	return err != nil || !jsonpatch.Equal(before, after)
}
