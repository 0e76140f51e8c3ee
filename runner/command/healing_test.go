package command_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/playloop-io/playloop/internal/redact"
	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler/reconcilertest"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/runner/command"
)

// hang starts a command that leaves a process in another session, with no environment and no parent.
// It returns the keeper and all below it.
func hang(ctx context.Context, t *testing.T) (tree []tc.Process, ended <-chan error) {
	result := make(chan error, 1)
	go func() { _, _, err := sh(ctx, "(setsid env -i sleep 7003 &); sleep 7004; true"); result <- err }()
	tc.Eventually(t, func() error {
		tree = tc.Tree(os.Getpid())[1:]
		sleeps := slices.DeleteFunc(slices.Clone(tree), func(p tc.Process) bool {
			return !strings.HasPrefix(p.Command, "sleep 700")
		})
		if len(tree) != 4 || len(sleeps) != 2 {
			return fmt.Errorf("only %v", tree)
		}
		return nil
	})
	return tree, result
}

func assertDead(t *testing.T, processes []tc.Process) {
	t.Helper()
	tc.Equal(t, len(processes) > 0, true) // an empty list would pass
	for _, p := range processes {
		if now, exists := tc.Inspect(p.PID); exists && !now.Zombie {
			t.Errorf("%+v is still there", now)
			_ = syscall.Kill(p.PID, syscall.SIGKILL)
		}
	}
}

func TestNothingOutlivesAKilledKeeper(t *testing.T) {
	tree, ended := hang(t.Context(), t)
	tc.Must(t, syscall.Kill(tree[0].PID, syscall.SIGKILL))
	tc.Contains(t, <-ended, "was killed")
	assertDead(t, tree)
}

func TestAFrozenKeeperHoldsNoRun(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	tree, ended := hang(ctx, t)
	tc.Must(t, syscall.Kill(tree[0].PID, syscall.SIGSTOP))
	if cancel(); !errors.Is(<-ended, context.Canceled) {
		t.Error("the run did not end as cancelled")
	}
	assertDead(t, tree)
	_, _, err := sh(t.Context(), "kill -STOP $PPID") // with no deadline
	tc.Must(t, err)
}

func TestRunsGoOnWithoutTheTemporaryFolder(t *testing.T) {
	t.Setenv("TMPDIR", filepath.Join(t.TempDir(), "removed"))
	_, _, err := sh(t.Context(), `touch "$TMPDIR/file"`)
	tc.Must(t, err)
}

func TestAStartRemovesOnlyWhatWasAbandoned(t *testing.T) {
	linked := tc.Folder(t, map[string]string{".playloop-lock": "", "kubeconfig": ""})
	temp := tc.Folder(t, map[string]string{
		"playloop-dead/.playloop-lock": "", "playloop-dead/kubeconfig": "",
		"playloop-of-an-earlier-release/kubeconfig": "",
		"other/.playloop-lock":                      "", "other/kubeconfig": "",
	})
	tc.Must(t, os.Symlink(linked, filepath.Join(temp, "playloop-link")))
	t.Setenv("TMPDIR", temp)
	tc.Must(t, runner.Validate(command.New("true")))
	left, _ := filepath.Glob(temp + "/*/kubeconfig")
	tc.Equal(t, strings.ReplaceAll(strings.Join(left, " "), temp+"/", ""),
		"other/kubeconfig playloop-link/kubeconfig playloop-of-an-earlier-release/kubeconfig")

	ctx, cancel := context.WithCancel(t.Context())
	_, ended := hang(ctx, t)
	tc.Must(t, runner.Validate(command.New("true")))
	live, _ := filepath.Glob(temp + "/playloop-*/tmp")
	tc.Equal(t, len(live), 1)
	cancel()
	<-ended
}

func TestTheFirstRunOfEachCommandRemovesWhatWasAbandoned(t *testing.T) {
	for range 2 {
		temp := tc.Folder(t, map[string]string{"playloop-dead/.playloop-lock": "", "kept": ""})
		t.Setenv("TMPDIR", temp)
		_, _, err := sh(t.Context(), "true")
		tc.Must(t, err)
		left, _ := filepath.Glob(temp + "/*")
		tc.Equal(t, left, []string{temp + "/kept"})
	}
}

func TestSecretsAreMaskedWithoutTheCluster(t *testing.T) {
	var secrets redact.Secrets
	for _, value := range []string{"hunter2", "status"} {
		secrets.Add([]byte(value))
	}
	var seen reconcilertest.Recorder
	const script = `echo '{"type":"result","message":"for hunter2"}' >&3; echo hunter2 is wrong >&2; exit 3`
	req := runner.Request{Object: tc.Widget("shop", "web", nil), Observer: &seen, Mask: secrets.Mask}
	res, err := command.New("sh", "-c", script).Run(t.Context(), req)
	if shown := fmt.Sprint(res, seen.Events(), err); strings.Contains(shown, "hunter2") {
		t.Errorf("the secret is in: %s", shown)
	}
	tc.Equal(t, redact.Error(&secrets, err).Error(), "******** is wrong (sh exited with status 3)")
}

func TestACommandSaysWhetherItsRunWasWhole(t *testing.T) {
	for line, want := range map[string]string{
		`{"type":"result"}`:                                                   "[]",
		`{"type":"result","incomplete":["no DNS"]}`:                           "[no DNS]",
		`{"type":"result","requeueAfter":"5s"}`:                               "may have returned early",
		`{"type":"result","requeueAfter":"5s","reachedEnd":true}`:             "[]",
		`{"type":"taskFinished","task":{"name":"Probe"},"outcome":"ignored"}`: `the task "Probe" failed`,
	} {
		res, _, err := sh(t.Context(), "echo '"+line+"' >&3")
		tc.Must(t, err)
		tc.Contains(t, res.WhyIncomplete(), want)
	}
}
