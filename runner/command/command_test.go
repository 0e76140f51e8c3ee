package command_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/playloop-io/playloop/events"
	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler/reconcilertest"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/runner/command"
)

func sh(ctx context.Context, script string) (runner.Result, []events.Event, error) {
	var seen reconcilertest.Recorder
	res, err := command.New("sh", "-c", script).Run(ctx, runner.Request{
		ID: "r1", Object: tc.Widget("shop", "w", map[string]any{"big": int64(1<<53 + 1)}), Finalizer: "example.com/f", Attempt: 2,
		Cause: runner.Cause{Reason: runner.Drift, Object: "ConfigMap shop/w"}, Vars: map[string]any{"a": "b"}, Observer: &seen,
	})
	return res, seen.Events(), err
}

// The files in testdata are a promise to every command that was written against them.
func TestStoredForms(t *testing.T) {
	res, seen, err := sh(t.Context(), "cmp - testdata/v1-request.json >&2 && cat testdata/v1-result.jsonl >&3")
	tc.Must(t, err)
	tc.Equal(t, res, runner.Result{
		Status: map[string]any{"big": int64(1<<53 + 1), "gone": nil, "more": true}, Outputs: map[string]any{"a": "b"},
		Conditions: []metav1.Condition{{Type: "Synced", Status: "True", Reason: "Done", Message: "m"}, {Type: "Backed", Status: "False"}},
		Pending:    true, Message: "waiting", RequeueAfter: 90 * time.Second,
	})
	if len(seen) != 1 || seen[0].(events.Warning).Message != "careful" || seen[0].Head().Run != "r1" {
		t.Errorf("the events are %+v", seen)
	}
}

func TestFailures(t *testing.T) {
	for _, c := range []struct {
		script, want string
		terminal     bool
	}{
		{`seq 1000 >&2; echo "disk full" >&2; exit 3`, "1000\ndisk full (sh exited with status 3)", false},
		{`kill -9 $$`, "signal 9", false},
		{`echo '{"type":"result","terminal":true}' >&3; echo bad spec >&2; exit 1`, "bad spec", true},
		{`echo '{"type":"result","error":"no quota"}' >&3`, "no quota", false},
		{`echo '{"type":"result","pendng":true}' >&3`, `unknown field "pendng"`, false},
		{`echo oops >&3`, "line 1: not an event", false},
	} {
		_, _, err := sh(t.Context(), c.script)
		if tc.Contains(t, err, c.want); errors.Is(err, reconcile.TerminalError(nil)) != c.terminal || len(fmt.Sprint(err)) > 1024 {
			t.Errorf("%s: %v", c.script, err)
		}
	}
	_, _, err := sh(t.Context(), "exit 7")
	if exit, ok := errors.AsType[*command.ExitError](err); !ok || exit.Code != 7 {
		t.Error(err)
	}
	tc.Contains(t, runner.Validate(command.New("./missing")), "chmod +x")
	crlf := filepath.Join(t.TempDir(), "crlf.sh")
	tc.Must(t, os.WriteFile(crlf, []byte("#!/bin/sh\r\ntrue\r\n"), 0o700))
	_, err = command.New(crlf).Run(t.Context(), runner.Request{Object: tc.Widget("", "w", nil)})
	tc.Contains(t, err, "Unix line endings")
}

func TestOutputIsNeverAResultAndIsCut(t *testing.T) {
	res, seen, err := sh(t.Context(), `echo '{"type":"result","pending":true}'; head -c 20000000 /dev/zero | tr '\0' x; echo; yes | head -n 1000000`)
	tc.Must(t, err)
	long, last := seen[1].(events.Output).Text, seen[len(seen)-1].(events.Output).Text
	if res.Pending || len(long) > 17000 || !strings.HasSuffix(long, "[cut]") || len(seen) > 40000 || !strings.Contains(last, "over the limit") {
		t.Errorf("pending %v, a line of %d bytes, %d events, and last %q", res.Pending, len(long), len(seen), last)
	}
}

func TestNothingOutlivesARun(t *testing.T) {
	t.Setenv("TMPDIR", t.TempDir())
	const escape = `(setsid env -i sleep 7001 &); touch "$TMPDIR/left"; `
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { _, _, err := sh(ctx, escape+"trap '' TERM; sleep 7002"); ended <- err }()
	var escaped []tc.Process
	tc.Eventually(t, func() error {
		if escaped = tc.Running(os.Getpid(), "sleep 7001"); len(escaped) != 1 {
			return errors.New("it has not started")
		}
		return nil
	})
	if files, _ := os.ReadDir(os.TempDir()); len(files) == 0 {
		t.Fatal("the run keeps its files elsewhere")
	}
	cancel()
	if err := <-ended; !errors.Is(err, context.Canceled) {
		t.Error(err)
	}
	_, _, err := sh(t.Context(), escape) // a run that ends by itself must not wait for the sleep either
	tc.Must(t, err)
	_, alive := tc.Inspect(escaped[0].PID)
	if files, _ := os.ReadDir(os.TempDir()); alive || len(tc.Tree(os.Getpid())) != 1 || len(files) != 0 {
		t.Errorf("left: %v, %v", tc.Tree(os.Getpid()), files)
	}
}

func TestAFailureNamesATemporaryFolderThatIsFull(t *testing.T) {
	if os.Getenv("IN_A_SMALL_FOLDER") != "" { // this test, started again below
		_, _, err := sh(t.Context(), "exit 1")
		tc.Equal(t, fmt.Sprint(err), "sh exited with status 1 and printed no error")
		for _, fill := range []string{`cat /dev/zero >"$TMPDIR/file"`, `cd "$TMPDIR" && touch $(seq 200)`} {
			_, _, err = sh(t.Context(), fill+" 2>/dev/null")
			tc.Contains(t, err, "the temporary folder "+os.TempDir()+" is full", "sh exited with status 1")
		}
		return
	}
	tc.NeedsTools(t)
	const mount = `mount -t tmpfs -o size=8m,nr_inodes=100 none "$TMPDIR" && exec "$@"`
	again := exec.CommandContext(t.Context(), "unshare", "--map-root-user", "--mount", "sh", "-c", mount, "-",
		os.Args[0], "-test.run=^"+t.Name()+"$")
	again.Env = append(os.Environ(), "IN_A_SMALL_FOLDER=1", "TMPDIR="+t.TempDir())
	if out, err := again.CombinedOutput(); err != nil {
		t.Errorf("%v: %s", err, out)
	}
}

func TestAnUnwritableTemporaryFolderSaysSo(t *testing.T) {
	t.Setenv("TMPDIR", "/proc/self")
	_, _, err := sh(t.Context(), "true")
	tc.Contains(t, err, "the temporary folder /proc/self is full or not writable")
}
