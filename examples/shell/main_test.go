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
	note := newObject("Note")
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

	backup := newObject("Backup")
	backup.SetNamespace("kube-public")
	backup.SetName("monday")
	backup.Object["spec"] = map[string]any{"note": "groceries"}
	c.Put(backup)
	c.Await(backup, "Ready", metav1.ConditionTrue)
	c.Edit(backup, func() { backup.Object["spec"] = map[string]any{"note": "missing"} })
	c.AwaitEvent(backup, "EditIgnored")
	c.Await(backup, "Ready", metav1.ConditionTrue)
	saved := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-public", Name: "backup-monday"}}
	if c.Read(saved); saved.Data["text"] != text {
		t.Errorf("the backup is %v", saved)
	}

	c.Edit(note, func() { note.Object["spec"] = map[string]any{"text": ""} })
	if got := c.Await(note, "Stalled", metav1.ConditionTrue).Message; got != "spec.text is empty: write something" {
		t.Errorf("the message is %q", got)
	}
}

func TestTheScriptIsSafeToRunAgain(t *testing.T) {
	needsTools(t)
	t.Setenv("KUBECACHEDIR", t.TempDir())
	reconcilertest.Envtest(t, nil, "config/crd.yaml").Verify(setup, verify.Options{Files: []string{"config/sample.yaml", "config/backup.yaml"}})
}

func needsTools(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("it needs an API server, kubectl and jq")
	}
}
