package compare_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler/reconcilertest/internal/compare"
)

// snapshot takes objects as "Kind name {content}", with a bar between two.
func snapshot(t *testing.T, text string) (all compare.Snapshot) {
	for one := range strings.SplitSeq(text, "|") {
		parts := strings.SplitN(strings.TrimSpace(one), " ", 3)
		obj := &unstructured.Unstructured{}
		tc.Must(t, yaml.Unmarshal([]byte(parts[2]), &obj.Object))
		obj.SetAPIVersion("v1")
		obj.SetKind(parts[0])
		obj.SetNamespace("n")
		obj.SetName(parts[1])
		all = append(all, compare.NewObject(obj, false))
	}
	return all
}

func TestDiffLeavesOutChanceAndNoMore(t *testing.T) {
	now, later := time.Now(), time.Now().Add(time.Minute)
	stamped := func(at time.Time) string {
		return fmt.Sprintf("Map backup-%s {a: 'made %s', b: '%d'}", at.Format("2006-01-02-150405"), at.Format(time.RFC3339), at.Unix())
	}
	withCopy := func(password, inURL, host string) string {
		return fmt.Sprintf("Map a {password: %s} | Map b {url: 'db://%s@%s'}", password, inURL, host)
	}
	for name, c := range map[string]struct{ one, two, got, want string }{
		"a random value":          {"Map a {k: r1, l: s}", "Map a {k: r2, l: s}", "Map a {k: r3, l: s}", ""},
		"a value beside it":       {"Map a {k: r1, l: s}", "Map a {k: r2, l: s}", "Map a {k: r3, l: t}", "Map n/a l"},
		"a random value, missing": {"Map a {k: r1}", "Map a {k: r2}", "Map a {}", "Map n/a k"},
		"a random value, empty":   {"Map a {k: r1}", "Map a {k: r2}", "Map a {k: ''}", "Map n/a k"},
		"a random key":            {"Map a {m: {r1: v, s: v}}", "Map a {m: {r2: v, s: v}}", "Map a {m: {r3: v, s: v}}", ""},
		"a random name":           {"Map job-ab1 {k: v}", "Map job-ab2 {k: v}", "Map job-xyz {k: v}", ""},
		"a random name, twice":    {"Map job-ab1 {}", "Map job-ab2 {}", "Map job-x {} | Map job-y {}", "Map n/job-* (2) "},
		"a fixed name beside it":  {"Map job-a {} | Map job-log {}", "Map job-b {} | Map job-log {}", "Map job-c {}", "Map n/job-log "},
		"an object at times":      {"Map a {} | Map b {}", "Map a {}", "Map a {}", ""},
		"the same second":         {stamped(now), stamped(now), stamped(later), ""},
		"another day":             {"Map a {k: '2020-01-02T03:04:05Z'}", "Map a {k: '2020-01-02T03:04:05Z'}", "Map a {k: '2020-01-03T03:04:05Z'}", "Map n/a k"},
		"the order of lists": {
			"Map a {l: [{name: a, v: 1}, {name: b}], m: [c, d]}", "Map a {l: [{name: a, v: 1}, {name: b}], m: [c, d]}",
			"Map a {l: [{name: b}, {name: a, v: 1}], m: [d, c]}", "",
		},
		"an item":              {"Map a {l: [{name: a, v: 1}]}", "Map a {l: [{name: a, v: 1}]}", "Map a {l: [{name: a, v: 2}]}", "Map n/a l[a].v"},
		"a copy":               {withCopy("password1", "password1", "h"), withCopy("password2", "password2", "h"), withCopy("password3", "password3", "h"), ""},
		"a copy, out of step":  {withCopy("password1", "password1", "h"), withCopy("password2", "password2", "h"), withCopy("password3", "password4", "h"), "Map n/b url"},
		"the rest of the copy": {withCopy("password1", "password1", "h"), withCopy("password2", "password2", "h"), withCopy("password3", "password3", "i"), "Map n/b url"},
		"Playloop's own keys": {
			"Map a {}", "Map a {}",
			"Map a {metadata: {labels: {playloop.io/owner: a, users.playloop.io/b: c, notplayloop.io/d: e}, finalizers: [playloop.io/children]}}",
			"Map n/a metadata.labels[notplayloop.io/d]",
		},
		"the status of a child": {"Map a {status: {k: a}}", "Map a {status: {k: a}}", "Map a {status: {k: b}}", ""},
	} {
		one := snapshot(t, c.one)
		var got []string
		for _, d := range compare.Learn(one, snapshot(t, c.two)).Diff(one, snapshot(t, c.got)) {
			got = append(got, d.Object.String()+" "+d.Path)
		}
		if strings.Join(got, "; ") != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
