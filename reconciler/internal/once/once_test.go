package once

import (
	"errors"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"github.com/playloop-io/playloop/reconciler/internal/conditions"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/status"
)

var original = Object{Key: types.NamespacedName{Namespace: "ns", Name: "nightly"}, UID: "u", Generation: 3, Request: "first"}

func shown(policy status.Policy, report status.Report) conditions.Status {
	written := conditions.Status{}
	report.Generation = original.Generation
	policy.Apply(written, report)
	return written
}

func TestWhatRunsAndWhatItsVerdictIs(t *testing.T) {
	started := Start(original, "v1")
	done := started.End(runner.Result{Message: "saved"}, nil)
	failed := started.End(runner.Result{}, errors.New("no space"))
	restore := func(o *Object) { o.UID, o.Generation = "new", 1 }
	for name, c := range map[string]struct {
		stored Record
		change func(*Object)
		// verdict is empty for an object that runs.
		verdict string
	}{
		"killed in mid-run":          {started, func(*Object) {}, ""},
		"edited":                     {done, func(o *Object) { o.Generation++ }, "succeeded saved"},
		"its request taken off":      {done, func(o *Object) { o.Request = "" }, "succeeded saved"},
		"asked again":                {failed, func(o *Object) { o.Request = "second" }, ""},
		"restored":                   {done, restore, "succeeded saved"},
		"restored after a failure":   {failed, restore, "failed no space"},
		"restored from mid-run":      {started, restore, "failed It is not run, since it comes from a backup"},
		"restored, and asked":        {started, func(o *Object) { o.UID, o.Request = "new", "second" }, ""},
		"in another namespace":       {done, func(o *Object) { o.UID, o.Key.Namespace = "new", "b" }, `failed It is not run, since it comes from the namespace "ns"`},
		"copied with its status":     {done, func(o *Object) { o.UID, o.Key.Name, o.Settled = "new", "copy", true }, ""},
		"with a damaged record":      {done, func(o *Object) { o.Record = o.Record[:20] }, "failed It is not run, since its annotation"},
		"with a state of the future": {done, func(o *Object) { o.Record = strings.Replace(o.Record, "succeeded", "x", 1) }, "failed It is not run"},
	} {
		o := original
		o.Record = c.stored.String()
		c.change(&o)
		r, got := Recall(o), ""
		if r.IsFinished(o) {
			got = string(r.State) + " " + r.Message
		}
		if !strings.HasPrefix(got, c.verdict) || (got == "") != (c.verdict == "") {
			t.Errorf("%s: got %q, want %q", name, got, c.verdict)
		}
		if o.Record = r.String(); r.HasRun() && Recall(o) != r {
			t.Errorf("%s: once stored, %v becomes %v", name, r, Recall(o))
		}
	}
}

func TestObjectsThatRanBeforeTheirKindRanOnce(t *testing.T) {
	no := errors.New("no")
	for _, c := range []struct {
		policy status.Policy
		report status.Report
		want   State
	}{
		{status.Standard(), status.Report{Phase: status.Succeeded}, Succeeded},
		{status.Standard(), status.Report{Phase: status.Succeeded, Unhealthy: "Job j"}, Waiting},
		{status.Standard(), status.Report{Phase: status.Stalled, Err: no}, Failed},
		{status.Standard(), status.Report{Phase: status.Failed, Err: no}, ""},
		{status.Standard(), status.Report{Phase: status.Running}, ""},
		{status.Legacy(), status.Report{Phase: status.Succeeded}, Succeeded},
		{status.Legacy(), status.Report{Phase: status.Failed, Err: no}, ""},
		{status.None(), status.Report{Phase: status.Succeeded}, ""},
	} {
		o := original
		o.Status = shown(c.policy, c.report)
		if r := Recall(o); r.State != c.want || r.IsAskedAgain(o) {
			t.Errorf("%T after %s: %v, want %q", c.policy, c.report.Phase, r, c.want)
		}
	}
}

func TestAVerdictIsShownOnlyForItsOutcomeAndGeneration(t *testing.T) {
	failed := Start(original, "").Fail("Failed", "no")
	for _, policy := range []status.Policy{status.Standard(), status.Legacy()} {
		for phase, want := range map[status.Phase]bool{status.Stalled: true, status.Running: false, status.Succeeded: false, "": false} {
			o := original
			o.Status = shown(policy, status.Report{Phase: phase})
			if failed.IsShownBy(o, policy) != want {
				t.Errorf("%T after %q: want %v", policy, phase, want)
			}
			if o.Generation++; failed.IsShownBy(o, policy) {
				t.Errorf("%T after %q and an edit", policy, phase)
			}
		}
	}
}
