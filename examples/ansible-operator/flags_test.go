package main

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler/reconcilertest"
)

// ansible-operator runs a project with each of these.
func TestEdgeValuesOfFlagsAndVariables(t *testing.T) {
	t.Parallel()
	cluster, probes := shared.Get(t), tc.FreeAddress(t).String()
	c, ns := reconcilertest.Connect(t, cluster.Config, nil), cluster.Namespace(t)
	dir := tc.Folder(t, map[string]string{
		"watches.yaml":           "- {group: test.playloop.io, version: v1, kind: Widget, role: r}",
		"roles/r/tasks/main.yml": `- debug: {msg: "{{ groups.all | join }} {{ inventory_file | basename }} {{ note }}"}`,
	})
	operator := cluster.Run(t, dir, []string{
		"WATCH_NAMESPACE=, " + ns + ",," + ns, "OPERATOR_NAME=", "ANSIBLE_DEBUG_LOGS=yes", "ANSIBLE_VERBOSITY=loud",
		"ANSIBLE_INVENTORY=", "ANSIBLE_ROLES_PATH=", "ANSIBLE_COLLECTIONS_PATH=",
		"MAX_CONCURRENT_RECONCILES_WIDGET_TEST_PLAYLOOP_IO=0", "ANSIBLE_VERBOSITY_WIDGET_TEST_PLAYLOOP_IO=8",
	}, shared.Binary(t), "--metrics-bind-address=0", "run", "--health-probe-bind-address="+probes,
		"--ansible-verbosity=-1", "--ansible-log-events=", "--max-concurrent-reconciles=-1", "--reconcile-period=-1s",
		"--ansible-roles-path=", "--ansible-collections-path=", "--graceful-shutdown-timeout=-1s",
		"--leader-election-id=", "--leader-elect-lease-duration=0", "--leader-elect-renew-deadline=0",
		"--ansible-args=--skip-tags #none -e note=given")
	awaitLogs(t, operator, "Starting workers", 1)
	widget := tc.Widget(ns, "w", nil)
	c.Put(widget)
	awaitLogs(t, operator, "Run ended", 1)
	tc.Contains(t, operator.Log(), "localhost hosts given", `ANSIBLE_DEBUG_LOGS="yes" is taken for false`)
	if !t.Failed() {
		c.Await(widget, "Successful", metav1.ConditionTrue)
	}
	tc.Equal(t, get(t, "http://"+probes+"/healthz/healthz")+get(t, "http://"+probes+"/readyz/readyz"), "okok")
}

func TestAKubeconfigMayUseOIDC(t *testing.T) {
	t.Parallel()
	dir := tc.Folder(t, map[string]string{"watches.yaml": "[]", "kubeconfig": `
current-context: c
contexts: [{name: c, context: {cluster: c, user: c}}]
clusters: [{name: c, cluster: {server: "` + shared.Get(t).Config.Host + `"}}]
users: [{name: c, user: {auth-provider: {name: oidc}}}]`})
	cmd := exec.CommandContext(t.Context(), shared.Binary(t), strings.Fields("run --metrics-bind-address=0 --health-probe-bind-address=0")...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "KUBECONFIG=kubeconfig")
	out, _ := cmd.CombinedOutput()
	tc.Contains(t, string(out), "idp-issuer-url") // what the provider itself misses
}
