// Package health judges the children that a run wrote, and paces what their owner says of them.
package health

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/time/rate"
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

// Health is that of the children of one generation of an object. It has no client and no clock.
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
	// carried means that only an earlier run wrote it. It counts until it has been healthy once, or is gone.
	carried, watched, wasHealthy bool
}

// Renew takes the children of another run, and has all inspected.
func (h *Health) Renew(children []Child, now time.Time) {
	h.children = slices.DeleteFunc(h.children, func(j *judged) bool {
		j.carried, j.due = true, now
		return j.wasHealthy || slices.ContainsFunc(children, func(c Child) bool { return c.Key == j.Key })
	})
	for _, c := range children {
		h.children = append(h.children, &judged{Child: c, due: now})
	}
	slices.SortFunc(h.children, func(a, b *judged) int { return strings.Compare(a.String(), b.String()) })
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
	switch isSpentJob := c.Resource.String() == "jobs.batch"; {
	case j == nil:
		return
	case found.Missing && (j.carried || isSpentJob && j.wasHealthy), found.Problem == "" && j.carried:
		h.children = slices.DeleteFunc(h.children, func(other *judged) bool { return other == j })
		return
	case found.Unknown && j.wasHealthy: // an outage of the API server is no news about the child
	default:
		j.problem, j.wasHealthy = found.Problem, j.wasHealthy || found.Problem == ""
	}
	switch {
	case !j.due.IsZero():
	case found.Unknown:
		j.due = now.Add(time.Second)
	case j.problem != "" || !j.watched:
		j.due = now.Add(pollEvery)
	}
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
