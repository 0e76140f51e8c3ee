package diff

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/pmezard/go-difflib/difflib"
	"golang.org/x/term"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/playloop-io/playloop/reconciler"
)

// change is a [reconciler.Change] with no noise and no secret. It is also the form of -o json.
type change struct {
	Action     string         `json:"action"`
	APIVersion string         `json:"apiVersion"`
	Kind       string         `json:"kind"`
	Namespace  string         `json:"namespace,omitempty"`
	Name       string         `json:"name"`
	Before     map[string]any `json:"before,omitempty"`
	After      map[string]any `json:"after,omitempty"`
}

var actions = []string{"create", "change", "delete", "prune"}

func forPeople(c reconciler.Change, mask func(string) string) change {
	obj, action := cmp.Or(c.After, c.Before), "change"
	switch {
	case c.Before == nil:
		action = "create"
	case c.Pruned:
		action = "prune"
	case c.After == nil:
		action = "delete"
	}
	before, after := withoutNoise(c.Before), withoutNoise(c.After)
	if obj.GetAPIVersion() == "v1" && obj.GetKind() == "Secret" {
		hideValues(before, after)
	}
	maskStrings(before, mask)
	maskStrings(after, mask)
	return change{action, obj.GetAPIVersion(), obj.GetKind(), obj.GetNamespace(), obj.GetName(), before, after}
}

func withoutNoise(obj *unstructured.Unstructured) map[string]any {
	if obj == nil {
		return nil
	}
	fields := obj.DeepCopy().Object
	delete(fields, "status")
	metadata, _ := fields["metadata"].(map[string]any)
	for _, field := range []string{"uid", "resourceVersion", "generation", "creationTimestamp", "managedFields"} {
		delete(metadata, field)
	}
	for field, keys := range map[string][]string{
		"labels":      {"playloop.io/owner"},
		"annotations": {"playloop.io/mark", corev1.LastAppliedConfigAnnotation},
	} {
		values, _ := metadata[field].(map[string]any)
		for _, key := range keys {
			delete(values, key)
		}
		if len(values) == 0 {
			delete(metadata, field)
		}
	}
	owners, _ := metadata["ownerReferences"].([]any)
	for _, owner := range owners {
		delete(owner.(map[string]any), "uid") // that of a new object is not the one that it would get
	}
	return fields
}

// hideValues leaves of a Secret's data only the keys, and which of them would change.
func hideValues(before, after map[string]any) {
	for _, field := range []string{"data", "stringData"} {
		old, _ := before[field].(map[string]any)
		next, _ := after[field].(map[string]any)
		for key, value := range next {
			was, existed := old[key]
			next[key] = "(hidden)"
			if existed && was != value {
				next[key] = "(hidden, and changed)"
			}
		}
		for key := range old {
			old[key] = "(hidden)"
		}
	}
}

// maskStrings hides the values of the run's Secrets wherever else they stand, as in a Deployment's environment.
func maskStrings(node any, mask func(string) string) any {
	switch node := node.(type) {
	case string:
		return mask(node)
	case []any:
		for i := range node {
			node[i] = maskStrings(node[i], mask)
		}
	case map[string]any:
		for key := range node {
			node[key] = maskStrings(node[key], mask)
		}
	}
	return node
}

func isColourful(out *os.File) bool {
	return term.IsTerminal(int(out.Fd())) && os.Getenv("NO_COLOR") == ""
}

func printDiff(out io.Writer, changes []change, colourful bool) {
	counts := map[string]int{}
	for _, c := range changes {
		counts[c.Action]++
		name := c.Kind + " " + strings.TrimPrefix(c.Namespace+"/"+c.Name, "/")
		text, _ := difflib.GetUnifiedDiffString(difflib.UnifiedDiff{ // it writes to memory
			A: lines(c.Before), B: lines(c.After), FromFile: name, ToFile: name + " (" + c.Action + ")", Context: 3,
		})
		if text == "" {
			text = fmt.Sprintf("--- %s\n+++ %[1]s (%s, only in what is hidden)\n", name, c.Action)
		}
		for line := range strings.Lines(text) {
			if colour := map[byte]int{'+': 32, '-': 31, '@': 36}[line[0]]; colourful && colour != 0 {
				line = fmt.Sprintf("\x1b[%dm%s\x1b[0m\n", colour, strings.TrimSuffix(line, "\n"))
			}
			fmt.Fprint(out, line)
		}
	}
	var summary []string
	for _, action := range actions {
		summary = append(summary, fmt.Sprint(counts[action], " to ", action))
	}
	fmt.Fprintln(out, strings.Join(summary, ", "))
}

func lines(fields map[string]any) []string {
	if fields == nil {
		return nil
	}
	text, _ := yaml.Marshal(fields) // it came from JSON
	return slices.Collect(strings.Lines(string(text)))
}

func printJSON(out io.Writer, changes []change, failure error) {
	report := struct {
		Changes []change `json:"changes"`
		Error   string   `json:"error,omitempty"`
	}{Changes: append([]change{}, changes...)}
	if failure != nil {
		report.Error = failure.Error()
	}
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	_ = encoder.Encode(report) // a closed pipe ends the process
}
