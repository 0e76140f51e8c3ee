package main

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/playloop-io/playloop/reconciler/reconcilertest"
	"github.com/playloop-io/playloop/reconciler/reconcilertest/verify"
)

func TestAScriptIsAnOperator(t *testing.T) {
	needsTools(t)
	t.Setenv("KUBECACHEDIR", t.TempDir())
	c := reconcilertest.Envtest(t, nil, "config/crd.yaml")
	c.Start(setup)
	const text = `$(touch pwned) "quoted" \n`
	note := newNote()
	note.SetNamespace("kube-public")
	note.SetName("groceries")
	note.Object["spec"] = map[string]any{"text": text}
	c.Put(note)

	c.Await(note, "Ready", metav1.ConditionTrue)
	child := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-public", Name: "groceries"}}
	if c.Read(child); child.Data["text"] != text || len(child.OwnerReferences) != 1 {
		t.Errorf("the ConfigMap is %v", child)
	}
	if got := note.Object["status"].(map[string]any)["characters"]; got != int64(len(text)) {
		t.Errorf("status.characters = %v", got)
	}

	c.Remove(child)
	c.Read(child) // it is repaired

	c.Edit(note, func() { note.Object["spec"] = map[string]any{"text": ""} })
	if got := c.Await(note, "Stalled", metav1.ConditionTrue).Message; got != "spec.text is empty: write something" {
		t.Errorf("the message is %q", got)
	}
}

func TestTheScriptIsSafeToRunAgain(t *testing.T) {
	needsTools(t)
	t.Setenv("KUBECACHEDIR", t.TempDir())
	reconcilertest.Envtest(t, nil, "config/crd.yaml").Verify(setup, verify.Options{Files: []string{"config/sample.yaml"}})
}

func needsTools(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("it needs an API server, kubectl and jq")
	}
}
