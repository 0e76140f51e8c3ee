package redact_test

import (
	"errors"
	"fmt"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/playloop-io/playloop/internal/failure"
	"github.com/playloop-io/playloop/internal/redact"
	"github.com/playloop-io/playloop/internal/text"
	"github.com/playloop-io/playloop/runner"
)

func knowing(values ...string) *redact.Secrets {
	var secrets redact.Secrets
	for _, value := range values {
		secrets.Add([]byte(value))
	}
	return &secrets
}

func TestFramingSurvivesEachWrapping(t *testing.T) {
	cause := errors.New("bad playbook")
	framed := redact.Errorf("%w (playbook %s, by %s)", cause, redact.Own("playbook.yml"), "playbook")
	const kept = "bad ******** (playbook playbook.yml, by ********)"
	secrets := knowing("playbook", "missing")
	for _, c := range []struct {
		err  error
		want string
	}{
		{framed, kept},
		{fmt.Errorf("playbook: %w: playbook", framed), "********: " + kept + ": ********"},
		{errors.Join(framed, cause, framed), kept + "\nbad ********\n" + kept},
		{failure.Retryable(reconcile.TerminalError(framed)), kept},
		{redact.Error(knowing("bad playbook"), framed), "******** (playbook playbook.yml, by ********)"},
		{
			&runner.PermissionError{Verb: "get", Resource: "playbooks", Err: framed},
			`missing RBAC: add {apiGroups: [""], resources: ["********s"], verbs: ["get"]} to a ClusterRole: ` + kept,
		},
		// A wrapper that has reworded the message has made all of it its own.
		{reworded{framed}, "the ******** failed"},
	} {
		if got := redact.Error(secrets, c.err); got.Error() != c.want || !errors.Is(got, cause) {
			t.Errorf("%q became %q, want %q", c.err, got, c.want)
		}
	}
}

type reworded struct{ cause error }

func (reworded) Error() string   { return "the playbook failed" }
func (e reworded) Unwrap() error { return e.cause }

func TestTheRequestAndTheClusterBothMask(t *testing.T) {
	if got := redact.For(knowing("outer").Mask, knowing("cluster")).Mask("outer cluster"); got != "******** ********" {
		t.Error(got)
	}
	if got := redact.For(nil, nil).Mask("outer"); got != "outer" {
		t.Error(got)
	}
}

func TestACutInTheMiddleLeavesNoPartOfASecret(t *testing.T) {
	const secret = "correct-horse-battery-staple-0123456789"
	cut := text.CutMiddle("a "+secret+" and so on, "+secret+" z", 48)
	got := knowing(secret).Mask(cut + ", " + text.Cut(secret, 16))
	if got != "a ******** [cut] ******** z, ******** [cut]" {
		t.Errorf("%q became %q", cut, got)
	}
}
