package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler/reconcilertest"
)

func TestDiff(t *testing.T) {
	cluster := shared.Get(t)
	c, ns, kubeconfig := reconcilertest.Connect(t, cluster.Config, nil), cluster.Namespace(t), filepath.Join(t.TempDir(), "kubeconfig")
	user := cluster.Audited(t, ns)
	tc.Must(t, clientcmd.WriteToFile(clientcmdapi.Config{
		CurrentContext: "c", Contexts: map[string]*clientcmdapi.Context{"c": {Cluster: "c", AuthInfo: "c", Namespace: ns}},
		Clusters:  map[string]*clientcmdapi.Cluster{"c": {Server: user.Host, CertificateAuthorityData: user.CAData}},
		AuthInfos: map[string]*clientcmdapi.AuthInfo{"c": {ClientCertificateData: user.CertData, ClientKeyData: user.KeyData}},
	}, kubeconfig))
	diff := func(size, code int, args string) (out string) {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), shared.Binary(t), strings.Fields("diff --watches-file=watches-preview.yaml "+args)...)
		cmd.Dir, cmd.Env = project, append(os.Environ(), "KUBECONFIG="+kubeconfig, "ANSIBLE_GATHERING=explicit")
		cmd.Stdin = strings.NewReader(fmt.Sprintf("{apiVersion: test.playloop.io/v1, kind: Widget, metadata: {name: w}, spec: {size: %d}}", size))
		printed, _ := cmd.CombinedOutput()
		if cmd.ProcessState.ExitCode() != code || strings.Contains(string(printed), "password-") {
			t.Errorf("diff %s exited with %d, want %d, and no password:\n%s", args, cmd.ProcessState.ExitCode(), code, printed)
		}
		return strings.ReplaceAll(string(printed), ns, "NS")
	}
	tc.Contains(t, diff(1, 1, "-f -"), "+++ Secret NS-own/login (create)", "+  password: (hidden)", "4 to create, 0 to change")

	operator, widget := shared.Operator(t, project, ns, nil, "--watches-file=watches-preview.yaml", "--status=both"), tc.Widget(ns, "w", map[string]any{"size": int64(1)})
	c.Put(widget)
	c.Await(widget, "Ready", metav1.ConditionTrue)
	c.Eventually(func() error { // the run that confirms a child follows Ready
		extra := configMap(ns, "extra")
		c.Read(extra)
		if history := extra.GetLabels()["playloop.io/history"]; !strings.HasPrefix(history, "r") {
			return fmt.Errorf("the history %q is not yet that of a regular child", history)
		}
		return nil
	})
	operator.Stop(syscall.SIGTERM)
	tc.Equal(t, diff(0, 0, "widgets/w"), "0 to create, 0 to change, 0 to delete, 0 to prune\n")

	c.Put(configMap(ns, "obsolete"))
	tc.Contains(t, diff(2, 1, "-f -"), `--- Secret NS-own/login
+++ Secret NS-own/login (change)
@@ -1,6 +1,6 @@
 apiVersion: v1
 data:
-  password: (hidden)
+  password: (hidden, and changed)
   user: (hidden)
`, "-  url: db://********@host\n", "+  size: size 2\n+  url: db://********(changed)@host\n", "0 to create, 2 to change, 1 to delete, 1 to prune")

	var report struct {
		Changes, NotPreviewed []map[string]any
		Error                 string
	}
	tc.Must(t, json.NewDecoder(strings.NewReader(diff(3, 1, "-f - -o json"))).Decode(&report))
	tc.Contains(t, report.NotPreviewed, "task:Migrate", "file:roles/preview/tasks/main.yml", "why:was skipped")
	tc.Contains(t, report.Changes[3], "action:prune", "name:extra", "uncertain:true")
	tc.Equal(t, report.Error, "")
	tc.Contains(t, diff(0, 2, "gadget/w"), "no watch for gadget, only for Widget")
	tc.Contains(t, diff(0, 2, ""), "diff -f FILE")

	if writes, dryRuns := cluster.Writes(t, ns); writes != nil || dryRuns == 0 {
		t.Errorf("beside %d dry runs, diff has sent %q", dryRuns, writes)
	}
}

func TestDiffOfAFleet(t *testing.T) {
	t.Parallel()
	cluster := shared.Get(t)
	c, here, there := reconcilertest.Connect(t, cluster.Config, nil), cluster.Namespace(t), cluster.Namespace(t)
	for name, namespace := range map[string]string{"one": here, "two": here, "broken": here, "idle": here, "skips": there, "far": there} {
		widget := tc.Widget(namespace, name, nil)
		widget.SetLabels(map[string]string{"fleet": here, "name": name})
		c.Put(widget)
	}
	const manifest = "{apiVersion: test.playloop.io/v1, kind: Widget, metadata: {name: %s}}"
	dir := tc.Folder(t, map[string]string{
		"watches.yaml": "- {group: test.playloop.io, version: v1, kind: Widget, role: fleet}",
		"roles/fleet/tasks/main.yml": `
- {fail: {msg: no image}, when: meta.name == "broken"}
- {name: Clean up, command: kubectl delete configmaps --all, when: meta.name == "skips"}
- k8s: {kind: ConfigMap, name: "{{ meta.name }}-map", namespace: "{{ meta.namespace }}"}
  when: meta.name not in ["idle", "skips"]`,
		"a.yaml":          fmt.Sprintf(manifest, "a"),
		"folder/b.yaml":   "{apiVersion: v1, kind: Service, metadata: {name: s}}\n---\n" + fmt.Sprintf(manifest, "b"),
		"folder/list.yml": cluster.Kubectl(t, "get", "widgets", "-n", here, "-l", "name=idle", "-o", "yaml"),
		"old.yaml":        strings.Replace(fmt.Sprintf(manifest, "old"), "/v1", "/v0", 1),
	})
	diff := func(code int, args string) string {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), shared.Binary(t), strings.Fields("diff "+args)...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "KUBECONFIG="+cluster.Kubeconfig, "ANSIBLE_GATHERING=explicit")
		printed, _ := cmd.CombinedOutput()
		if cmd.ProcessState.ExitCode() != code {
			t.Errorf("diff %s exited with %d, want %d:\n%s", args, cmd.ProcessState.ExitCode(), code, printed)
		}
		return strings.NewReplacer(here, "here", there, "there").Replace(string(printed))
	}
	tc.Contains(t, diff(2, "--all -A -l fleet="+here),
		"Summary of 6 objects: 1 unchanged, 3 changed, 1 unknown, 1 failed",
		"3 objects: create ConfigMap <namespace>/<name>-map", "1 object: failed: no image", `1 object: not previewed: task "Clean up"`)
	tc.Contains(t, diff(1, "--all -l name!=far -n "+there), `! Not previewed: task "Clean up"`, "0 to create")
	tc.Contains(t, diff(1, "-f a.yaml -f folder -n "+here),
		"Summary of 3 objects: 1 unchanged, 2 changed", "for Widget here/a, Widget here/b", "in the cluster: Service of v1")
	tc.Contains(t, diff(2, "-f old.yaml -f folder/list.yml"), "no watch for Widget of test.playloop.io/v0", "1 unchanged")
}
