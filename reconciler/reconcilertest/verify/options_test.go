package verify_test

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler"
	"github.com/playloop-io/playloop/reconciler/reconcilertest/verify"
	"github.com/playloop-io/playloop/status"
)

func TestAcceptingAFinding(t *testing.T) {
	work := inGo(func(r *run) error { return r.configMap("first", fields{"a": rand.Text(), "b": rand.Text()}) })
	report := verifyOn(t, sharedServer(t), work, reconciler.Options{}, verify.Options{Accept: []verify.Acceptance{
		{Check: verify.Rerun, Object: "ConfigMap */first", Field: "data.a", Reason: "Nothing reads it."},
		{Check: verify.Kill, Object: "ConfigMap */first", Reason: "It is of another check."},
	}})
	expect(t, report, "rerun: ConfigMap default/first is changed by a second run: data.b")
	tc.Contains(t, report, "Accepted: rerun: ConfigMap default/first is changed by a second run. Nothing reads it.",
		"The check kill has found nothing about ConfigMap */first", "1 finding, and 1 accepted, in ")
}

func TestATimeLimitIsInTheReport(t *testing.T) {
	work := inGo(func(r *run) error { return r.configMap("first", nil) })
	report := verifyOn(t, sharedServer(t), work, reconciler.Options{}, verify.Options{TimeLimit: time.Nanosecond})
	tc.Contains(t, report, "ok    rerun     1 case", "-     kill      0 of 2 cases", "No findings in a sample of 3 out of 9 cases")
}

func TestASampleThatTheTimeLimitLeavesOutIsNotVerified(t *testing.T) {
	work := inGo(func(r *run) error { return r.configMap("first", nil) })
	folder := tc.Folder(t, map[string]string{"a.yaml": manifest("a", "{}"), "b.yaml": manifest("b", "{}")})
	opts := verify.Options{Files: []string{folder}, TimeLimit: time.Nanosecond}
	report := verifyOn(t, sharedServer(t), work, reconciler.Options{}, opts)
	tc.Equal(t, report.Incomplete(), true)
	tc.Equal(t, report.Samples[0].Error, "")
	tc.Equal(t, report.Samples[1].Checks[0].Skipped, "the time was up")
	tc.Contains(t, report, "ERROR The time was up before its first run")
}

func manifest(name, spec string) string {
	return fmt.Sprintf("---\napiVersion: test.playloop.io/v1\nkind: Widget\nmetadata: {name: %s}\nspec: %s\n", name, spec)
}

func TestSamplesAndFixtures(t *testing.T) {
	const fixture = "---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: %s}\ndata: {v: %s}\n"
	onWindows, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(
		strings.ReplaceAll(manifest("backup", "{needs: db-copy, of: db}"), "\n", "\r\n"))
	tc.Must(t, err)
	folder := tc.Folder(t, map[string]string{
		"kustomization.yaml": "resources: [db.yaml]",
		"backup.yaml":        onWindows,
		"common.yaml":        fmt.Sprintf(fixture, "common", "a"),
		"db.yaml":            manifest("db", "{needs: own}") + fmt.Sprintf(fixture, "own", "a") + fmt.Sprintf(fixture, "own", "b"),
	})
	work := inGo(func(r *run) error {
		needed, err := r.get("ConfigMap", r.spec["needs"].(string))
		common, commonErr := r.get("ConfigMap", "common")
		if needed == nil || common == nil {
			return errors.Join(errors.New("something is missing"), err, commonErr)
		}
		name := r.request.Object.GetName() + "-copy"
		if old, err := r.get("ConfigMap", name); err != nil || old != nil { // so it misses the fixture's edit
			return err
		}
		return r.configMap(name, needed.Object["data"].(fields))
	})
	report := verifyOn(t, sharedServer(t), work, reconciler.Options{}, verify.Options{Files: []string{folder}})
	expect(t, report, "edit: ConfigMap default/db-copy does not follow the edit: data.v")
	tc.Equal(t, report.Samples[0].Name, "db")
	tc.Contains(t, report, "Widget default/backup, from ", `data.v: want "b", got "a"`)
}

func TestBadInputIsNamed(t *testing.T) {
	server, nothing := sharedServer(t), inGo(func(*run) error { return nil })
	for want, c := range map[string]struct {
		content string
		opts    verify.Options
	}{
		"s.yaml, document 2: ":                     {content: manifest("w", "{}") + "---\na: [b"},
		"it is no Kubernetes object":               {content: "stringData: {password: hunter2}"},
		"a Widget has no metadata.name":            {content: manifest("", "{}")},
		"does not know Alien in far.example.io/v1": {content: "{apiVersion: far.example.io/v1, kind: Alien, metadata: {name: r}}"},
		"give a sample of Widget":                  {content: "# nothing"},
		"refuses Widget default/W":                 {content: manifest("W", "{}")},
		"rewrite the CRD as": {
			content: "{apiVersion: apiextensions.k8s.io/v1beta1, kind: CustomResourceDefinition, metadata: {name: a}, spec: {names: {}}}",
		},
		"a case begins with w":              {manifest("w", "{}"), verify.Options{Case: "x"}},
		"there is no case w/create/error-9": {manifest("w", "{}"), verify.Options{Case: "w/create/error-9"}},
		"is no regular expression":          {manifest("w", "{}"), verify.Options{Exec: []verify.Answer{{Command: "("}}}},
		"has no reason":                     {manifest("w", "{}"), verify.Options{Accept: []verify.Acceptance{{Check: verify.Kill, Object: "*"}}}},
		`has the check "kil"`:               {manifest("w", "{}"), verify.Options{Accept: []verify.Acceptance{{Check: "kil"}}}},
	} {
		c.opts.Files = []string{tc.Folder(t, map[string]string{"s.yaml": c.content})}
		_, err := verify.Run(t.Context(), []verify.Server{server}, setupFor(nothing, reconciler.Options{}), c.opts)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter") {
			t.Errorf("want an error with %q, got %v", want, err)
		}
	}
}

func TestTheLeastRules(t *testing.T) {
	work := inGo(func(r *run) error {
		role := &rbacv1.Role{ObjectMeta: named("app"), Rules: []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"endpoints"}, Verbs: []string{"get"}}}}
		binding := &rbacv1.RoleBinding{ObjectMeta: named("view"), RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "system:node"}}
		for _, obj := range []client.Object{role, binding} {
			if err := r.Create(r.ctx, obj); client.IgnoreAlreadyExists(err) != nil {
				return err
			}
		}
		return r.configMap("first", nil)
	})
	given := filepath.Join(t.TempDir(), "role.yaml")
	tc.Must(t, os.WriteFile(given, []byte(`apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: own}
rules:
  - {apiGroups: [test.playloop.io, rbac.authorization.k8s.io], resources: ["*"], verbs: ["*"]}
  - {apiGroups: [""], resources: [configmaps, secrets], verbs: [get, list, watch, create]}
`), 0o600))
	report := verifyOn(t, sharedServer(t), work, reconciler.Options{}, verify.Options{RBAC: []string{given}, ProveRules: true})
	expect(t, report, "rbac: configmaps may not be used with patch")
	tc.Contains(t, report.Notes, "secrets: create, get, list, watch")
	var rules []string
	for _, rule := range report.Rules {
		rules = append(rules, fmt.Sprint(rule.Resources, rule.Verbs, rule.ResourceNames))
	}
	for _, want := range []string{"[endpoints] [get] []", "[clusterroles] [bind] [system:node]", "[widgets/status] [patch] []"} {
		if !slices.Contains(rules, want) || strings.ContainsAny(fmt.Sprint(rules), "*") || strings.Contains(fmt.Sprint(rules), "delete") {
			t.Errorf("want %s, and no wildcard or delete, in %q", want, rules)
		}
	}
}

func TestTheProofOfTheRulesCanFail(t *testing.T) {
	var proving atomic.Bool
	work := inGo(func(r *run) error {
		if proving.Load() {
			_, _ = r.get("Secret", "never-before")
		}
		return nil
	})
	_, err := verify.Run(t.Context(), []verify.Server{sharedServer(t)}, setupFor(work, reconciler.Options{}), verify.Options{
		Objects: edited()[:1], ProveRules: true,
		Progress: func(stage string, _, _ int) { proving.Store(stage == "proving the rules") },
	})
	tc.Contains(t, err, "get on secrets is refused")
}

func TestAKindThatOnlyARealClusterHasIsNoFinding(t *testing.T) {
	work := inGo(func(r *run) error { return r.apply(object("route.example.io/v1", "Route", "r", nil)) })
	report := verifyOn(t, sharedServer(t), work, reconciler.Options{}, verify.Options{})
	tc.Equal(t, len(report.Findings), 0)
	tc.Contains(t, report.Samples[0].Error, "add its CRD")

	crd := tc.Definition("Route")
	crd.Name, crd.Spec.Group = "routes.route.example.io", "route.example.io"
	crd.APIVersion, crd.Kind = "apiextensions.k8s.io/v1", "CustomResourceDefinition"
	content, err := yaml.Marshal(crd)
	tc.Must(t, err)
	files := []string{tc.Folder(t, map[string]string{"s.yaml": string(content) + manifest("w", "{}")})}
	waits := reconciler.Options{Children: reconciler.Children{Wait: true}}
	expect(t, verifyOn(t, sharedServer(t), work, waits, verify.Options{Files: files, Case: "w/create/clean"}))
}

func TestAKindWithoutConditionsNeedsNoRightToItsStatus(t *testing.T) {
	nothing := inGo(func(*run) error { return nil })
	report := verifyOn(t, sharedServer(t), nothing, reconciler.Options{Status: status.None()}, verify.Options{})
	if rules := fmt.Sprint(report.Rules); strings.Contains(rules, "/status") || !strings.Contains(rules, "widgets") {
		t.Errorf("the rules are %s", rules)
	}
}
