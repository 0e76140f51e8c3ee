package main

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler/reconcilertest"
)

func pathsIn(dir string) (paths []string) {
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		paths = append(paths, strings.TrimPrefix(path, dir))
		return nil
	})
	return paths[1:]
}

func TestTheInventoryIsWhereRolesExpectIt(t *testing.T) {
	t.Parallel()
	cluster, temp := shared.Get(t), t.TempDir()
	c, ns, env := reconcilertest.Connect(t, cluster.Config, nil), cluster.Namespace(t), []string{"TMPDIR=" + temp}
	dir := tc.Folder(t, map[string]string{
		"watches.yaml": "- {group: test.playloop.io, version: v1, kind: Widget, role: where}",
		"roles/where/tasks/main.yml": `
- fail: {msg: "at {{ inventory_file }} in {{ inventory_dir }}: {{ lookup('file', inventory_file) }}"}
  ignore_errors: "{{ not playloop_run.preview }}"
- wait_for: {path: "{{ role_path }}/hold", state: absent}`,
		"roles/where/hold": "",
	})
	hosts := temp + "/ansible-operator/runner/test.playloop.io/v1/Widget/" + ns + "/w/inventory/hosts"
	c.Put(tc.Widget(ns, "w", nil))
	killed := shared.Operator(t, dir, ns, env)
	awaitLogs(t, killed, `"task":"fail"`, 1)
	tc.Contains(t, killed.Log(), "at "+hosts+" in "+filepath.Dir(hosts)+": localhost ")

	// A diff of the same object, on the other engine, gets the same file and leaves it to the run in progress.
	diff := exec.CommandContext(t.Context(), shared.Binary(t), "diff", "--engine=process", "-n", ns, "widget/w")
	diff.Dir, diff.Env = dir, append(os.Environ(), env[0], "KUBECONFIG="+cluster.Kubeconfig, "ANSIBLE_GATHERING=explicit")
	out, _ := diff.CombinedOutput()
	tc.Contains(t, string(out), "at "+hosts)
	info, err := os.Stat(hosts)
	tc.Must(t, err)
	tc.Equal(t, info.Mode(), 0o600)

	killed.Stop(syscall.SIGKILL)
	tc.Contains(t, pathsIn(temp), strings.TrimPrefix(hosts, temp)) // for the next start to remove
	next := shared.Operator(t, dir, cluster.Namespace(t), env)
	awaitLogs(t, next, "Starting workers", 1)
	next.Stop(syscall.SIGTERM)
	tc.Equal(t, pathsIn(temp), []string{})
}
