package main

import (
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler/reconcilertest"
)

func TestTheObjectSaysWhatWasWithheld(t *testing.T) {
	t.Parallel()
	cluster := shared.Get(t)
	c, ns := reconcilertest.Connect(t, cluster.Config, nil), cluster.Namespace(t)
	operator := shared.Operator(t, tc.Folder(t, map[string]string{
		"watches.yaml": "- {group: test.playloop.io, version: v1, kind: Widget, role: r, waitForChildren: true, allowAnsibleVars: [ansible_fine]}",
		"roles/r/tasks/main.yml": `
- {fail: {msg: "cause{{ ' long' * 500 }}"}, when: broken is defined}
- kubernetes.core.k8s:
    definition: {apiVersion: test.playloop.io/v1, kind: Gadget, metadata: {name: "{{ ansible_operator_meta.namespace }}"}}`,
	}), ns, nil, "--status=both")
	widget := tc.Widget(ns, "w", map[string]any{"ansible_extravars": "x", "ansibleFine": "x"})
	c.Put(widget)
	says := func(condition string, state metav1.ConditionStatus, parts ...string) string {
		t.Helper()
		message := c.Await(widget, condition, state).Message
		if tc.Contains(t, message, parts...); len(message) > 1024 {
			t.Errorf("the message of %s has %d bytes", condition, len(message))
		}
		return message
	}
	const withheld = "spec.ansible_extravars is withheld from the role"
	says("Successful", metav1.ConditionTrue, "Last reconciliation succeeded", withheld, "allowAnsibleVars")
	says("Ready", metav1.ConditionFalse, "Gadget", withheld)
	cluster.Kubectl(t, "patch", "gadget", ns, "--subresource=status", "--type=merge", `--patch={"status":{"up":true}}`)
	says("Ready", metav1.ConditionTrue, "The last run succeeded", withheld) // written with no run

	cluster.Kubectl(t, "annotate", "-n", ns, "widget/w", "playloop.io/run=again")
	c.Read(widget)
	settled := widget.GetResourceVersion()
	awaitLogs(t, operator, "Run ended", 2)
	tc.Contains(t, operator.Log(), `"cause":"requested"`)
	tc.Equal(t, strings.Count(operator.Log(), "Run started"), 2) // so it is that run which has ended
	c.Read(widget)
	tc.Equal(t, widget.GetResourceVersion(), settled)

	many := map[string]any{"broken": true}
	for i := range 50 {
		many[fmt.Sprint("ansible_", i, strings.Repeat("é", 300))] = "x"
	}
	c.Edit(widget, func() { widget.Object["spec"] = many })
	says("Failure", metav1.ConditionTrue, "cause", "main.yml:2", "spec.ansible_0é", "47 more are withheld", "allowAnsibleVars")
	says("Ready", metav1.ConditionFalse, "cause", "47 more are withheld", "allowAnsibleVars")

	c.Edit(widget, func() { widget.Object["spec"] = map[string]any{"ansibleFine": "x"} })
	tc.Equal(t, says("Successful", metav1.ConditionTrue), "Last reconciliation succeeded")
}

func TestAWarningOfTheAPIServerIsLoggedOnce(t *testing.T) {
	t.Parallel()
	cluster, crd := shared.Get(t), tc.Definition("Relic")
	crd.Spec.Versions[0].Deprecated = true
	cluster.Install(t, crd)
	c, ns := reconcilertest.Connect(t, cluster.Config, nil), cluster.Namespace(t)
	operator := shared.Operator(t, tc.Folder(t, map[string]string{
		"watches.yaml": "- {group: test.playloop.io, version: v1, kind: Relic, role: r}",
		"roles/r/tasks/main.yml": `
- kubernetes.core.k8s:
    definition: {apiVersion: v1, kind: ConfigMap, metadata: {name: c, namespace: "{{ ansible_operator_meta.namespace }}"}, typo: 1}`,
	}), ns, nil)
	var afterOneRun int
	for i := 1; i <= 3; i++ {
		c.Put(tc.Object("Relic", ns, fmt.Sprint("r", i), nil))
		if awaitLogs(t, operator, "Run ended", i); i == 1 {
			afterOneRun = strings.Count(operator.Log(), "unknown field")
		}
	}
	tc.Contains(t, operator.Log(), "typo")
	tc.Equal(t, afterOneRun > 0, true)
	tc.Equal(t, strings.Count(operator.Log(), "unknown field"), afterOneRun)
	tc.Equal(t, strings.Count(operator.Log(), "Relic is deprecated"), 1)
}

func TestAnEventNamesAKeyThatLost(t *testing.T) {
	t.Parallel()
	cluster := shared.Get(t)
	c, ns := reconcilertest.Connect(t, cluster.Config, nil), cluster.Namespace(t)
	shared.Operator(t, tc.Folder(t, map[string]string{
		"watches.yaml":           "- {group: test.playloop.io, version: v1, kind: Widget, role: r}",
		"roles/r/vars/main.yml":  "registry: ours",
		"roles/r/tasks/main.yml": "- assert: {that: registry == 'ours'}",
	}), ns, nil)
	widget := tc.Widget(ns, "w", map[string]any{"registry": "theirs"})
	c.Put(widget)
	c.Await(widget, "Successful", metav1.ConditionTrue)
	tc.Contains(t, c.AwaitEvent(widget, "Warning"), "take precedence over spec.registry")
}
