package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/playloop-io/playloop/events"
	"github.com/playloop-io/playloop/internal/revision"
)

// Sequence runs steps in order, from the first on every run, and stops at an
// error or at Pending. A step's Outputs become Vars of the later ones. Status,
// conditions, outputs, warnings, task counts and Incomplete accumulate, and the
// smallest RequeueAfter wins. A pending step without one still polls at the pace of the back-off.
func Sequence(steps ...Runner) Runner { return sequence(slices.Clone(steps)) }

type sequence []Runner

func (s sequence) Run(ctx context.Context, req Request) (Result, error) {
	var total Result
	for _, step := range s {
		if ctx.Err() != nil {
			total.Reason = ""
			return total, context.Cause(ctx)
		}
		own := req
		own.Vars = overlay(req.Vars, total.Outputs)
		if req.Object != nil {
			own.Object = req.Object.DeepCopyObject().(client.Object)
		}
		res, err := step.Run(ctx, own)
		if err != nil || res.Pending { // what the steps before gave as their reason is not why the run stops
			total.Reason = ""
		}
		if res.Pending && res.RequeueAfter <= 0 {
			total.MaxWait = shorter(total.MaxWait, total.RequeueAfter)
			total.RequeueAfter = 0
		}
		total.add(res)
		if err != nil || res.Pending {
			return total, err
		}
	}
	return total, nil
}

func (s sequence) Validate() error {
	var errs []error
	for i, step := range s {
		if err := Validate(step); err != nil {
			errs = append(errs, fmt.Errorf("step %d: %w", i+1, err))
		}
	}
	return errors.Join(errs...)
}

func (s sequence) Revision() string {
	var steps []string
	for _, step := range s {
		steps = append(steps, revision.Of(step))
	}
	return revision.Sum(steps...)
}

func (r *Result) add(next Result) {
	r.Status = mergePatches(r.Status, next.Status)
	r.Outputs = overlay(r.Outputs, next.Outputs)
	r.Reason = cmp.Or(next.Reason, r.Reason)
	for _, name := range next.RemoveConditions {
		r.Conditions = slices.DeleteFunc(r.Conditions, func(c metav1.Condition) bool { return c.Type == name })
		r.RemoveConditions = append(r.RemoveConditions, name)
	}
	for _, condition := range next.Conditions {
		r.Conditions = slices.DeleteFunc(r.Conditions, func(c metav1.Condition) bool { return c.Type == condition.Type })
		r.Conditions = append(r.Conditions, condition)
	}
	if next.Summary.Hosts != nil {
		r.Summary = events.Summary{Header: next.Summary.Header, Hosts: addCounts(r.Summary.Hosts, next.Summary.Hosts)}
	}
	r.Pending = next.Pending
	if next.Message != "" || next.Pending {
		r.Message = next.Message
	}
	for _, warning := range next.Warnings {
		if !slices.Contains(r.Warnings, warning) {
			r.Warnings = append(r.Warnings, warning)
		}
	}
	r.RequeueAfter = shorter(r.RequeueAfter, next.RequeueAfter)
	r.MaxWait = shorter(r.MaxWait, next.MaxWait)
	// Each step is judged by its own RequeueAfter, so the smallest need not be judged again.
	r.Incomplete = append(r.Incomplete, next.WhyIncomplete()...)
	r.ReachedEnd = r.RequeueAfter > 0
	r.NotPreviewed = append(r.NotPreviewed, next.NotPreviewed...)
}

// shorter returns the shorter of two waits, where zero is none.
func shorter(a, b time.Duration) time.Duration {
	if b > 0 && (a == 0 || b < a) {
		return b
	}
	return a
}

// overlay returns a new map, in which top beats base.
func overlay[V any](base, top map[string]V) map[string]V {
	if base == nil {
		return maps.Clone(top)
	}
	merged := maps.Clone(base)
	maps.Copy(merged, top)
	return merged
}

// mergePatches joins two merge patches. A nil stays, since it still has a key to remove.
func mergePatches(first, second map[string]any) map[string]any {
	merged := overlay(first, second)
	for key, value := range second {
		earlier, wasMap := first[key].(map[string]any)
		if later, isMap := value.(map[string]any); wasMap && isMap {
			merged[key] = mergePatches(earlier, later)
		}
	}
	return merged
}

func addCounts(first, second map[string]events.Counts) map[string]events.Counts {
	sum := overlay(first, second)
	for host, b := range second {
		a := first[host]
		sum[host] = events.Counts{
			OK: a.OK + b.OK, Changed: a.Changed + b.Changed, Skipped: a.Skipped + b.Skipped, Ignored: a.Ignored + b.Ignored,
			Rescued: a.Rescued + b.Rescued, Failed: a.Failed + b.Failed, Unreachable: a.Unreachable + b.Unreachable,
		}
	}
	return sum
}
