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
`, "-  size: size 1\n+  size: size 2\n   url: db://********@host\n", "0 to create, 2 to change, 1 to delete, 1 to prune")

	var report struct {
		Changes []map[string]any
		Error   string
	}
	tc.Must(t, json.NewDecoder(strings.NewReader(diff(3, 2, "-f - -o json"))).Decode(&report))
	tc.Contains(t, report.Error, `on pod p: pods "p" is forbidden: the preview cannot go on without a real write`, `task "Migrate"`)
	tc.Equal(t, len(report.Changes), 3)
	tc.Contains(t, diff(0, 2, "gadget/w"), "no watch for gadget, only for Widget")
	tc.Contains(t, diff(0, 2, ""), "diff -f FILE")

	if writes, dryRuns := cluster.Writes(t, ns); writes != nil || dryRuns == 0 {
		t.Errorf("beside %d dry runs, diff has sent %q", dryRuns, writes)
	}
}
