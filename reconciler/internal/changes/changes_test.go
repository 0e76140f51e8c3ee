package changes

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"

	"github.com/playloop-io/playloop/internal/text"
	"github.com/playloop-io/playloop/reconciler/internal/inventory"
	"github.com/playloop-io/playloop/runner"
)

func TestFields(t *testing.T) {
	for _, c := range []struct{ before, after, want string }{
		{"spec: {replicas: 1, same: a}", "spec: {replicas: 2, same: a}", "spec.replicas"},
		{"{}", "data: {a: x, tls.crt: x}", `data.a data["tls.crt"]`},
		{"data: {a: x}", "{}", "data.a"},
		{"spec: {}", "spec: {emptyDir: {}}", "spec.emptyDir"},
		{"spec: {c: [{name: a, image: i}]}", "spec: {c: [{name: a, image: j}]}", "spec.c[0].image"},
		{"spec: {c: [a]}", "spec: {c: [a, b]}", "spec.c"},
		{"spec: {a: {b: c}}", "spec: {a: text}", "spec.a"},
		{"metadata: {}", "metadata: {labels: {app: a}, finalizers: [f]}", "metadata.finalizers metadata.labels.app"},
		{"{status: {a: 1}, metadata: {resourceVersion: '1'}}", "{status: {a: 2}, metadata: {generation: 2, managedFields: [{}]}}", ""},
		{"{}", "metadata: {labels: {playloop.io/owner: u}, annotations: {kubectl.kubernetes.io/last-applied-configuration: x}}", ""},
	} {
		var before, after map[string]any
		if yaml.Unmarshal([]byte(c.before), &before) != nil || yaml.Unmarshal([]byte(c.after), &after) != nil {
			t.Fatal(c)
		}
		if got := strings.Join(Fields(before, after), " "); got != c.want {
			t.Errorf("from %s to %s: got %q, want %q", c.before, c.after, got, c.want)
		}
	}
}

func TestMessage(t *testing.T) {
	scaled := Change{inventory.Edited, "StatefulSet", "ns", "db", []string{"spec.replicas"}}
	made := Change{inventory.Created, "Secret", "ns", "db", nil}
	far := Change{inventory.Removed, "ConfigMap", "other", "old", nil}
	wide := Change{inventory.Edited, "ClusterRole", "", "r", strings.Fields("a b c d e f g")}
	drift := func(object string) runner.Cause { return runner.Cause{Reason: runner.Drift, Object: object} }
	for _, c := range []struct {
		run     Run
		changes []Change
		want    string
	}{
		{Run{Cause: drift("StatefulSet ns/db"), Rival: "kubectl-scale"}, []Change{scaled},
			"Repaired after an edit by kubectl-scale: changed StatefulSet db (spec.replicas)"},
		{Run{Cause: drift("Secret ns/db")}, []Change{made}, "Repaired after the deletion of Secret db: created Secret db"},
		{Run{Cause: drift("Job ns/j")}, []Change{made}, "After a change to Job j: created Secret db"},
		{Run{Cause: runner.Cause{Reason: runner.Spec}, Generation: 2}, []Change{far, wide},
			"For generation 2 of the spec: deleted ConfigMap other/old, changed ClusterRole r (a, b, c, d, e, 2 more)"},
		{Run{Cause: runner.Cause{Reason: runner.Startup}, NewRevision: "v2"}, []Change{made},
			"At the operator's startup, with the new revision v2: created Secret db"},
	} {
		c.run.ID, c.run.Namespace = "id", "ns"
		if diff := cmp.Diff(c.want+". Run id", Message(c.run, c.changes)); diff != "" {
			t.Error(diff)
		}
	}
}

func TestAMessageKeepsItsCountAndItsIDHoweverLongTheNames(t *testing.T) {
	for _, length := range []int{1, 60, 253, 5000} {
		long := strings.Repeat("x", length)
		var all []Change
		for i := range 1000 {
			all = append(all, Change{inventory.Effect(1 + i%4), "ConfigMap", "ns", fmt.Sprint(long, i), []string{long, long, long, long, long}})
		}
		got := Message(Run{ID: "id", Cause: runner.Cause{Reason: runner.Drift}, Rival: long, NewRevision: long}, all)
		named := strings.Count(got, "ConfigMap")
		if len(got) > text.MaxMessage || named == 0 || !strings.HasSuffix(got, ". Run id") ||
			!strings.Contains(got, fmt.Sprintf("and %d more", 1000-named)) {
			t.Errorf("%d bytes: %s", len(got), got)
		}
	}
}
