// Package health judges the children that a run wrote, and paces what their owner says of them.
package health

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/playloop-io/playloop/reconciler/internal/finished"
	"github.com/playloop-io/playloop/reconciler/internal/inventory"
)

const (
	// pollEvery is how often a child is inspected for what no watch shows, such as its Pods.
	pollEvery = 10 * time.Second
	// steadyFor is how long the children must be healthy before Ready says so again.
	steadyFor = 250 * time.Millisecond
	// Ready may rise, and its message may change, in a burst and then at this pace. It may always fall.
	burst, pace = 5, 10 * time.Second
	// named is how many unhealthy children a message names.
	named = 3
)

// Health is that of the children of one object. It has no client and no clock.
type Health struct {
	children []*judged
	// shown is what the object's status says, or is about to.
	shown             string
	healthySince      time.Time
	rises, rewordings *rate.Limiter
}

type judged struct {
	Child
	problem string
	// due is when to inspect it again. It is zero while a watch has nothing new.
	due time.Time
	// outcome is how a Job or a Pod has ended. It stands once that is gone.
	outcome *finished.Outcome
	// earlier means that the last run has not named it.
	earlier bool
	// seen means that an inspection has found it, and gone that the last one has not.
	seen, gone          bool
	watched, wasHealthy bool
}

func (j *judged) hasSucceeded() bool { return j.outcome != nil && !j.outcome.Failed }

// Run is what a run tells of the children.
type Run struct {
	// Children are those that it has named, and Dropped those that it has deleted, or that are exempt.
	Children []Child
	Dropped  []inventory.Key
	// Found are those of earlier runs that [Inspector.Search] has found.
	Found []Child
	// Changed has the children that it has made or changed.
	Changed []inventory.Key
	// Edited means that it is the first for a new spec, and Requested that someone has asked for it.
	Edited, Requested bool
}

// Renew takes the children of another run, and has all inspected.
//
// What earlier runs for the same spec wrote still counts, since a task may run only once. What belongs to a
// Helm release counts even after an edit: a run that finds the release up to date touches none of it.
func (h *Health) Renew(run Run, now time.Time) {
	before := h.children
	h.children = nil
	for _, c := range run.Children {
		next := &judged{Child: c, due: now}
		at := slices.IndexFunc(before, func(j *judged) bool { return j.Key == c.Key })
		if at >= 0 && !slices.Contains(run.Changed, c.Key) {
			next.outcome = before[at].outcome
		}
		h.children = append(h.children, next)
	}
	for _, j := range before {
		switch {
		case h.find(j.Child) != nil, slices.Contains(run.Dropped, j.Key), j.hasSucceeded():
		case run.Edited && !j.Helm:
		case j.gone && (run.Edited || run.Requested):
		default:
			j.earlier, j.watched, j.due = true, false, now
			h.children = append(h.children, j)
		}
	}
	for _, c := range run.Found {
		if h.find(c) == nil {
			h.children = append(h.children, &judged{Child: c, earlier: true, due: now})
		}
	}
	h.sort()
}

func (h *Health) sort() {
	slices.SortFunc(h.children, func(a, b *judged) int {
		return cmp.Or(strings.Compare(a.String(), b.String()), strings.Compare(a.Resource.Group, b.Resource.Group))
	})
}

// Children returns those that count.
func (h *Health) Children() (children []Child) {
	for _, j := range h.children {
		children = append(children, j.Child)
	}
	return children
}

// Watched says that a watch shows the changes of a child. Any other is polled.
func (h *Health) Watched(c Child) {
	if j := h.find(c); j != nil {
		j.watched = true
	}
}

func (h *Health) find(c Child) *judged {
	if at := slices.IndexFunc(h.children, func(j *judged) bool { return j.Key == c.Key }); at >= 0 {
		return h.children[at]
	}
	return nil
}

// Changed says that a watch has seen a change of the child of that name. An empty name stands for all.
func (h *Health) Changed(name string, now time.Time) {
	for _, j := range h.children {
		if name == "" || j.String() == name {
			j.due = now
		}
	}
}

// Due returns the children to inspect now. Each is due again if it changes meanwhile.
func (h *Health) Due(now time.Time) (children []Child) {
	for _, j := range h.children {
		if !j.due.IsZero() && !j.due.After(now) {
			children, j.due = append(children, j.Child), time.Time{}
		}
	}
	return children
}

// Record takes what an inspection has shown.
func (h *Health) Record(c Child, found Finding, now time.Time) {
	j := h.find(c)
	if j == nil {
		return
	}
	if found.Existed {
		j.seen, j.claimant = true, nil
	}
	switch {
	case found.Unknown && (j.wasHealthy || j.outcome != nil): // an outage of the API server is no news about the child
	case found.Gone:
		if !j.noteGone(found) {
			h.children = slices.DeleteFunc(h.children, func(other *judged) bool { return other == j })
			return
		}
	default:
		j.problem, j.outcome, j.gone = found.Problem, found.Outcome, false
	}
	j.wasHealthy = j.wasHealthy || j.problem == ""
	switch {
	case !j.due.IsZero():
	case found.Unknown:
		j.due = now.Add(time.Second)
	case j.gone && j.outcome != nil:
	case j.problem != "" || !j.watched:
		j.due = now.Add(pollEvery)
	}
}

// noteGone judges a child that is missing or is being deleted, and reports whether it still counts.
func (j *judged) noteGone(found Finding) (counts bool) {
	j.outcome, j.gone = cmp.Or(j.outcome, found.Outcome), true
	switch {
	case j.hasSucceeded():
		j.problem = ""
	case j.outcome != nil:
		j.problem = sentence("it has failed, and is gone", j.outcome.Reason) + " (to go on, ask for a run)"
	case j.IsJob() && !j.seen: // its time to live has removed it while nobody could watch
		j.problem = ""
	case j.earlier && !j.Helm: // nothing asks for it. If it has never been seen, a restore may yet bring it back
		j.problem = ""
		return !j.seen
	default:
		j.problem = found.Problem
	}
	return true
}

func (h *Health) problem() string {
	var problems []string
	for _, j := range h.children {
		if j.problem != "" {
			problems = append(problems, j.String()+": "+j.problem)
		}
	}
	if more := len(problems) - named; more > 0 {
		problems = append(problems[:named], fmt.Sprintf("and %d more", more))
	}
	return strings.Join(problems, "; ")
}

// Lost says which child will not be healthy without another run, or returns "".
// That includes a Job whose end nobody has seen.
func (h *Health) Lost() string {
	for _, j := range h.children {
		switch {
		case j.hasSucceeded():
		case j.outcome != nil, j.gone && j.problem != "":
			return j.String() + ": " + j.problem
		case j.gone && j.IsJob():
			return j.String() + ": it is gone, and nobody has seen how it ended"
		}
	}
	return ""
}

// Conclude is for the end of a run, whose status is written in any case.
func (h *Health) Conclude() { h.shown = h.problem() }

// Shown returns what the status should say: which children are not healthy, or "".
func (h *Health) Shown() string { return h.shown }

// Update brings Shown up to date as far as the pace of writes allows, and reports whether it has
// changed. Call it again at the time that it returns, if that is not zero, and after each change.
func (h *Health) Update(now time.Time) (changed bool, next time.Time) {
	if h.rises == nil {
		h.rises, h.rewordings = rate.NewLimiter(rate.Every(pace), burst), rate.NewLimiter(rate.Every(pace), burst)
	}
	problem := h.problem()
	if problem != "" {
		h.healthySince = time.Time{}
	} else if h.healthySince.IsZero() {
		h.healthySince = now
	}
	switch steadyAt := h.healthySince.Add(steadyFor); {
	case problem == h.shown:
	case h.shown == "":
		changed = true
	case problem != "":
		changed, next = take(h.rewordings, now)
	case now.Before(steadyAt):
		next = steadyAt
	default:
		changed, next = take(h.rises, now)
	}
	if changed {
		h.shown = problem
	}
	for _, j := range h.children {
		if !j.due.IsZero() && (next.IsZero() || j.due.Before(next)) {
			next = j.due
		}
	}
	return changed, next
}

func take(writes *rate.Limiter, now time.Time) (allowed bool, retryAt time.Time) {
	if writes.AllowN(now, 1) {
		return true, time.Time{}
	}
	return false, now.Add(time.Duration((1-writes.TokensAt(now))*float64(pace)) + time.Millisecond)
}
