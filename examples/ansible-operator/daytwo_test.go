package main

import (
	"fmt"
	"maps"
	"os"
	"strings"
	"syscall"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler/reconcilertest"
)

// dayTwoProject has a role that makes a child, and an entry with further keys.
func dayTwoProject(t *testing.T, keys string) string {
	return tc.Folder(t, map[string]string{
		"watches.yaml": "- {group: test.playloop.io, version: v1, kind: Widget, playbook: site.yml, " + keys + "}",
		"site.yml":     "- {hosts: localhost, gather_facts: false, roles: [r]}",
		"roles/r/tasks/main.yml": `
- {fail: {msg: it fails}, when: fails is defined}
- kubernetes.core.k8s: {kind: ConfigMap, name: "{{ meta.name }}", namespace: "{{ meta.namespace }}", definition: {data: {key: old}}}
`,
	})
}

func dayTwoSample(t *testing.T, document int, namespace, name, uid string) *unstructured.Unstructured {
	obj := sample(t, "v3-daytwo.yaml", document, namespace, name, uid)
	annotations := obj.GetAnnotations()
	for key, value := range annotations {
		annotations[key] = strings.ReplaceAll(value, "SPACE", namespace)
	}
	obj.SetAnnotations(annotations)
	return obj
}

func TestTheRecordsOfTheGateAreStoredAndTakenOver(t *testing.T) {
	c, ns := reconcilertest.Connect(t, shared.Get(t).Config, nil), shared.Get(t).Namespace(t)
	operator := shared.Operator(t, dayTwoProject(t, "maxUnready: 1, revision: v1.0"), ns, nil)
	works := tc.Widget(ns, "works", nil)
	works.SetAnnotations(map[string]string{"playloop.io/run": "now"})
	c.Put(works)
	want := dayTwoSample(t, 0, ns, "works", string(works.GetUID()))
	c.Eventually(func() error {
		if c.Read(works); !maps.Equal(works.GetAnnotations(), want.GetAnnotations()) {
			return fmt.Errorf("it has %v, want %v", works.GetAnnotations(), want.GetAnnotations())
		}
		return nil
	})
	revision, stored := c.Await(works, "Revision", metav1.ConditionTrue), want.Object["status"].(map[string]any)["conditions"].([]any)[0]
	tc.Contains(t, stored, "reason:"+revision.Reason+" ", "message:"+revision.Message+" ")
	operator.Stop(syscall.SIGTERM)

	harmed := dayTwoSample(t, 1, ns, "harmed", "")
	c.Put(harmed)
	c.Edit(harmed, func() {
		harmed.SetAnnotations(dayTwoSample(t, 1, ns, "harmed", string(harmed.GetUID())).GetAnnotations())
	})
	metrics := tc.FreeAddress(t).String()
	shared.Operator(t, dayTwoProject(t, "maxUnready: 1, revision: v2.0"), ns, nil, "--metrics-bind-address="+metrics)
	tc.Contains(t, c.Await(works, "Held", metav1.ConditionTrue).Message, ns+"/harmed")
	c.Await(works, "Successful", metav1.ConditionTrue)
	tc.Contains(t, get(t, "http://"+metrics+"/metrics"), `playloop_objects{controller="widget-v1-controller",state="held"} 1`)
}

func TestAnEditOfTheRoleIsANewRevisionAndItsChangesAreNamed(t *testing.T) {
	c, ns := reconcilertest.Connect(t, shared.Get(t).Config, nil), shared.Get(t).Namespace(t)
	dir, w := dayTwoProject(t, "maxUnready: 1"), tc.Widget(ns, "w", nil)
	operator := shared.Operator(t, dir, ns, nil)
	c.Put(w)
	first := c.Await(w, "Revision", metav1.ConditionTrue).Message
	operator.Stop(syscall.SIGTERM)

	tasks, err := os.ReadFile(dir + "/roles/r/tasks/main.yml")
	tc.Must(t, err)
	tc.Must(t, os.WriteFile(dir+"/roles/r/tasks/main.yml", []byte(strings.Replace(string(tasks), "old", "new", 1)), 0o600))
	shared.Operator(t, dir, ns, nil)
	c.Eventually(func() error {
		next := c.Await(w, "Revision", metav1.ConditionTrue).Message
		events := shared.Get(t).Kubectl(t, "events", "-n", ns, "--for=widget/w")
		if next == first || !strings.Contains(events, "startup, with the new revision "+next+": changed ConfigMap w (data.key)") {
			return fmt.Errorf("after %s came %s, with %s", first, next, events)
		}
		return nil
	})
}

func TestTheVerdictsOfRunOnceAreStoredAndTakenOver(t *testing.T) {
	c, ns := reconcilertest.Connect(t, shared.Get(t).Config, nil), shared.Get(t).Namespace(t)
	done, failed := dayTwoSample(t, 2, ns, "done", "an-earlier-one"), dayTwoSample(t, 3, ns, "failed", "an-earlier-one")
	c.Put(done)
	c.Put(failed)
	restore(t, c, "left-by-peer.yaml", ns, "peers")
	operator := shared.Operator(t, dayTwoProject(t, "runOnce: true, revision: v1.0"), ns, nil)
	c.Await(done, "Successful", metav1.ConditionTrue)
	tc.Equal(t, c.Await(failed, "Failure", metav1.ConditionTrue).Message, "no space left")

	fresh := dayTwoSample(t, 2, ns, "done", "an-earlier-one")
	fresh.SetName("copy")
	c.Put(fresh)
	c.Await(fresh, "Successful", metav1.ConditionTrue)
	tc.Equal(t, fresh.GetAnnotations(), dayTwoSample(t, 2, ns, "copy", string(fresh.GetUID())).GetAnnotations())
	operator.Stop(syscall.SIGTERM)
	tc.Equal(t, strings.Count(operator.Log(), "Run started"), 1)
}
