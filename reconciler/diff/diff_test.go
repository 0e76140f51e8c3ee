package diff

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/playloop-io/playloop/events"
	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler"
	"github.com/playloop-io/playloop/runner"
)

func configMap(name, key, value string) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "v1", "kind": "ConfigMap", "data": map[string]any{key: value},
		"metadata": map[string]any{"namespace": "shop", "name": name, "uid": "1", "labels": map[string]any{"playloop.io/history": "r"}},
	}}
}

func edit(name, key, before, after string) reconciler.Plan {
	return reconciler.Plan{
		Object:  corev1.ObjectReference{Kind: "Site", Namespace: "shop", Name: name},
		Changes: []reconciler.Change{{Before: configMap(name+"-web", key, before), After: configMap(name+"-web", key, after)}},
	}
}

func printed(t *testing.T, printer func(io.Writer, ...reconciler.Plan) error, plans ...reconciler.Plan) string {
	var out strings.Builder
	tc.Must(t, printer(&out, plans...))
	return out.String()
}

func TestOnePlan(t *testing.T) {
	plan := edit("one", "size", "a", "b")
	plan.Changes[0].Uncertain = true
	plan.NotPreviewed = []runner.Omission{{Task: events.Task{Name: "Clear \x1b[2J", File: "main.yml", Line: 3}, Why: "was\x1b skipped"}}
	tc.Equal(t, printed(t, Print, plan), `--- ConfigMap shop/one-web
+++ ConfigMap shop/one-web (change, uncertain)
@@ -1,6 +1,6 @@
 apiVersion: v1
 data:
-  size: a
+  size: b
 kind: ConfigMap
 metadata:
   name: one-web
! Not previewed: task "Clear \x1b[2J" (main.yml:3): was  skipped
0 to create, 1 to change, 0 to delete, 0 to prune; 1 not previewed, which makes 1 of the changes uncertain
`)
	tc.Contains(t, printed(t, PrintJSON, plan), `"uncertain": true`, `"line": 3`, `"outcome": "changed"`)

	var out strings.Builder
	tc.Must(t, printText(&out, true, []reconciler.Plan{plan}))
	tc.Contains(t, out.String(), "\x1b[32m+  size: b\x1b[0m\n")
}

func TestTheSummaryOfAFleetFitsOnAScreen(t *testing.T) {
	plans := []reconciler.Plan{
		{Object: corev1.ObjectReference{Kind: "Site", Namespace: "shop", Name: "settled"}},
		{Object: corev1.ObjectReference{Kind: "Site", Namespace: "shop", Name: "broken"}, Err: errors.New("no image")},
		edit("odd", "url", "odd.shop:80", "none"),
	}
	for i := range 400 {
		name := fmt.Sprint("site-", i)
		plans = append(plans, edit(name, "url", name+".shop:80", name+".shop:443"))
	}
	for i := range 97 {
		plans = append(plans, edit(fmt.Sprint("own-", i), "sum", fmt.Sprint("x", 1000+i), "none"))
	}
	all, summary, _ := strings.Cut(printed(t, Print, plans...), "\n\n")
	tc.Contains(t, all, "=== Site shop/broken\n! Failed: no image\n", "+++ ConfigMap shop/own-96-web")
	tc.Equal(t, summary, `Summary of 500 objects: 1 unchanged, 498 changed, 0 unknown, 1 failed
400 objects: change ConfigMap <namespace>/<name>-web
    - url: <name>.<namespace>:80
    + url: <name>.<namespace>:443
    for Site shop/site-0, Site shop/site-1, Site shop/site-2 and 397 more
1 object: change ConfigMap <namespace>/<name>-web
    - url: <name>.<namespace>:80
    + url: none
    for Site shop/odd
1 object: change ConfigMap <namespace>/<name>-web
    - sum: x1000
    + sum: none
    for Site shop/own-0
1 object: change ConfigMap <namespace>/<name>-web
    - sum: x1001
    + sum: none
    for Site shop/own-1
1 object: change ConfigMap <namespace>/<name>-web
    - sum: x1002
    + sum: none
    for Site shop/own-2
    and 94 more like it, in 94 other ways
1 object: failed: no image
    for Site shop/broken
0 to create, 498 to change, 0 to delete, 0 to prune
`)
}

// largeEdit changes every other line of a file.
func largeEdit(size int) reconciler.Plan {
	var before, after strings.Builder
	for i := 0; before.Len() < size; i++ {
		fmt.Fprintf(&before, "line %d old\n", i)
		fmt.Fprintf(&after, "line %d %s\n", i, []string{"old", "new"}[i%2])
	}
	return edit("one", "file", before.String(), after.String())
}

func TestALargeEditShowsJustTheLinesThatDiffer(t *testing.T) {
	text := printed(t, Print, largeEdit(1<<20))
	added, removed, kept := strings.Count(text, "\n+    line"), strings.Count(text, "\n-    line"), strings.Count(text, "\n     line")
	if added < 30000 || removed != added || kept < added {
		t.Errorf("%d lines are added, %d removed and %d kept", added, removed, kept)
	}
}

func BenchmarkPrint(b *testing.B) {
	for _, size := range []int{100_000, 1_000_000} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			plan := largeEdit(size)
			for b.Loop() {
				tc.Must(b, Print(io.Discard, plan))
			}
		})
	}
}
