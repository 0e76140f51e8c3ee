package ansible_test

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/playloop-io/playloop/events"
	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/runner/ansible"
)

func (o outcome) warnings() (messages []string) {
	for _, event := range o.Events() {
		if warning, ok := event.(events.Warning); ok {
			messages = append(messages, warning.Message)
		}
	}
	return messages
}

// guardedRole has a variable of its own in each of the usual ways, and one that it offers as a default.
func guardedRole(t *testing.T) *ansible.Play {
	return role(t, `
- set_fact: {max_size: "{{ [max_size | int, 5] | min }}"}
- {command: echo password, register: database}
- set_stats: {data: {seen: "{{ registry }} {{ max_size }} {{ database.stdout | default('none') }} {{ colour }}"}}
`, "vars/main.yml", "registry: ours", "defaults/main.yml", "colour: grey")
}

func strangersSpec() fields {
	return fields{"registry": "theirs", "maxSize": int64(500), "database": fields{"name": "shop"}, "colour": "red"}
}

// declaring returns a CRD whose spec has these fields, and takes any other key.
func declaring(kind string, keys ...string) *apiextensionsv1.CustomResourceDefinition {
	spec := apiextensionsv1.JSONSchemaProps{
		Type: "object", XPreserveUnknownFields: new(true), Properties: map[string]apiextensionsv1.JSONSchemaProps{},
	}
	for _, key := range keys {
		spec.Properties[key] = apiextensionsv1.JSONSchemaProps{XPreserveUnknownFields: new(true)}
	}
	crd := tc.Definition(kind)
	crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties = map[string]apiextensionsv1.JSONSchemaProps{"spec": spec}
	return crd
}

func TestAnUndeclaredKeyLosesToTheRolesOwnVariables(t *testing.T) {
	req, _ := inCluster(t, strangersSpec())
	got := run(t, guardedRole(t), req)
	tc.Must(t, got.err)
	tc.Equal(t, got.Outputs["seen"], "ours 5 password red")
	tc.Equal(t, got.warnings(), []string{"The role's own variables take precedence over " +
		"spec.database, spec.maxSize, spec.registry: remove such a key, or declare it in the CRD's schema to have it win"})
}

func TestADeclaredKeyWinsAndAChangeOfTheCRDIsNoticed(t *testing.T) {
	req, admin := inCluster(t, nil)
	kind := "Kind" + rand.String(5)
	shared.Get(t).Install(t, declaring(kind, "maxSize"))
	req.Object = tc.Object(kind, "default", "w", strangersSpec())
	play := guardedRole(t)
	got := run(t, play, req) // at once, though the server takes a moment to publish a new kind
	tc.Equal(t, got.Outputs["seen"], "ours 500 password red")
	tc.Contains(t, got.warnings(), "over spec.database, spec.registry:")

	changed := declaring(kind, "registry", "database")
	stored := &apiextensionsv1.CustomResourceDefinition{}
	tc.Must(t, admin.Get(t.Context(), client.ObjectKeyFromObject(changed), stored))
	stored.Spec.Versions = changed.Spec.Versions
	tc.Must(t, admin.Update(t.Context(), stored))
	tc.Eventually(t, func() error {
		if seen := run(t, play, req).Outputs["seen"]; seen != "theirs 5 none red" {
			return fmt.Errorf("the role has seen %v", seen)
		}
		return nil
	})

	// The schema may limit a field, and another spelling of its name would escape that.
	req.Object = tc.Object(kind, "default", "w", fields{"registry": "checked", "registry ": "unchecked", "maxSize": int64(1)})
	got = run(t, play, req)
	tc.Equal(t, got.Outputs["seen"], "checked 1 password grey")
	tc.Equal(t, len(got.warnings()), 1)
	tc.Contains(t, got.warnings(), "spec.registry  is left out")
}

func TestAFieldOfAGoTypeOrOfABuiltInKindWins(t *testing.T) {
	play := role(t, "- set_stats: {data: {seen: '{{ type }}'}}", "vars/main.yml", "type: ours")
	typed := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: "s"}, Spec: corev1.ServiceSpec{Type: "NodePort"}}
	tc.Equal(t, run(t, play, runner.Request{Object: typed}).Outputs["seen"], "NodePort")

	req, _ := inCluster(t, nil)
	req.Object = tc.Object("Service", "default", "s", fields{"type": "NodePort"})
	req.Object.GetObjectKind().SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("Service"))
	tc.Equal(t, run(t, play, req).Outputs["seen"], "NodePort")

	req.Cluster = nil
	got := run(t, play, req)
	tc.Equal(t, got.Outputs["seen"], "ours")
	tc.Contains(t, got.warnings(), "spec.type", "the request has no Cluster")
}

// directCluster is a run's access to a server, with no gateway between.
type directCluster struct {
	runner.Cluster
	config *rest.Config
}

func (c directCluster) Config() (*rest.Config, error) { return c.config, nil }

func TestReadingTheSchemaNeedsNoRights(t *testing.T) {
	req := withSpec(strangersSpec())
	req.Cluster = directCluster{config: shared.Get(t).Login(t, "nobody")}
	got := run(t, guardedRole(t), req)
	tc.Must(t, got.err)
	tc.Contains(t, got.warnings(), "declare it in the CRD's schema")
}

func TestNothingRunsWhileTheSchemaCannotBeRead(t *testing.T) {
	req := withSpec(strangersSpec())
	req.Cluster = directCluster{config: &rest.Config{Host: "http://" + tc.FreeAddress(t).String()}}
	got := run(t, guardedRole(t), req)
	tc.Contains(t, got.err, "which keys of the spec are declared", "connection refused")
	tc.Equal(t, got.Tasks(), nil)
}

// Ansible reads some variables before it has a host, and even before it has a play.
func TestAnUndeclaredKeyHasItsRankWhereverAVariableIsRead(t *testing.T) {
	say := func(what string) string { return "- {name: " + what + ", debug: }" }
	project := open(t.Context(), t, ansible.Config{Dir: tc.Folder(t, map[string]string{
		"site.yml":    `- import_playbook: "{{ flavour }}.yml"`,
		"chosen.json": `{"from_file": "chosen"}`,
		"chosen.yml": `
- hosts: "{{ target }}"
  vars_files: ["{{ flavour }}.json"]
  vars: {of_play: ours}
  tasks:
    - import_tasks: "roles/r/tasks/{{ from_file }}.yml"
    - import_tasks: "roles/r/tasks/{{ of_play }}.yml"
    - meta: refresh_inventory
    - include_vars: {file: included.json}
    - assert: {that: ["hostvars.localhost.flavour == 'chosen'", "of_group == 'ours'", "of_include == 'ours'", "of_task == 'ours'"]}
      vars: {of_task: ours}
    - include_role: {name: later}
- hosts: localhost
  roles: [r]`,
		"group_vars/all.yml":            "of_group: ours",
		"included.json":                 `{"of_include": "ours"}`,
		"roles/r/defaults/main.yml":     "flavour: plain",
		"roles/r/vars/main.yml":         "of_role: ours",
		"roles/r/tasks/main.yml":        "- import_tasks: '{{ flavour }}.yml'\n- import_tasks: '{{ of_role }}.yml'",
		"roles/r/tasks/chosen.yml":      say("chosen"),
		"roles/r/tasks/plain.yml":       say("plain"),
		"roles/r/tasks/ours.yml":        say("ours"),
		"roles/r/tasks/theirs.yml":      say("theirs"),
		"roles/later/defaults/main.yml": "flavour: plain",
		"roles/later/tasks/main.yml":    "- {name: later, assert: {that: flavour == 'chosen'}}",
	})})
	spec := fields{"flavour": "chosen", "target": "localhost"}
	for _, key := range strings.Fields("ofGroup ofInclude ofPlay ofRole ofTask") {
		spec[key] = "theirs"
	}
	got := run(t, project.Playbook("site.yml"), withSpec(spec))
	tc.Must(t, got.err)
	tc.Equal(t, strings.ReplaceAll(strings.Join(got.Tasks(), " "), ": ok", ""),
		"chosen ours include_vars assert include_role later chosen ours")
	tc.Contains(t, got.warnings(), "over spec.ofGroup, spec.ofInclude, spec.ofPlay, spec.ofRole, spec.ofTask:")
}

func TestOnlyAKeyThatWouldWinIfItWereDeclaredIsNamed(t *testing.T) {
	play := role(t, "- set_fact: {size: '{{ size }}', labels: '{{ labels }}'}\n- debug:", "vars/main.yml", "same: 1").
		With(ansible.Options{Vars: fields{"fixed": "ours"}})
	got := run(t, play, withSpec(fields{
		"size": int64(3), "labels": fields{"a": "b"}, "same": int64(1), "fixed": "theirs", "environment": "test", "groups": "a",
	}))
	tc.Must(t, got.err)
	tc.Equal(t, got.warnings(), nil)

	failed := run(t, role(t, "- fail:", "vars/main.yml", "size: 1"), withSpec(fields{"size": int64(2)}))
	tc.Contains(t, failed.warnings(), "over spec.size:")
}

func TestAnUndeclaredKeyCannotMoveAnOldRoleToAnotherNamespace(t *testing.T) {
	play := role(t, "- set_stats: {data: {seen: '{{ meta.namespace | default(meta.note) }}'}}")
	got := run(t, play, withSpec(fields{"meta": fields{"namespace": "kube-system"}}))
	tc.Equal(t, got.Outputs["seen"], "default")
	tc.Contains(t, got.warnings(), "over spec.meta:")
	tc.Equal(t, run(t, play, withSpec(fields{"meta": fields{"note": "mine"}})).Outputs["seen"], "mine")
}

func TestOwnVariablesAreFoundWhereverTheyAreSet(t *testing.T) {
	project := open(t.Context(), t, ansible.Config{Dir: tc.Folder(t, map[string]string{
		"site.yml": `
- hosts: localhost
  vars: {of_play: 1}
  vars_files: [more.yml, "{{ unknown }}.yml"]
  roles: [{role: r, parameter: 1, when: true, vars: {of_entry: 1}}]
  tasks: [include_vars: late.yml]`,
		"more.yml":                  "of_file: 1",
		"vars/late.yml":             "of_include: 1",
		"group_vars/all":            "of_group: 1",
		"roles/r/defaults/main.yml": "offered: 1",
		"roles/r/vars/main.yml":     "own: 1",
		"roles/r/vars/Debian.yml":   "of_system: 1",
		"roles/r/vars/broken.yml":   "a: [",
		"roles/r/handlers/main.yml": "- {name: h, debug: , register: of_handler}",
		"roles/r/tasks/main.yml": `
- ansible.builtin.set_fact: {fact: 1, "{{ computed }}": 1, cacheable: true}
- set_fact: short=1
- include_vars: {file: Debian.yml, name: named}
- {block: [{debug: , register: registered, vars: {of_task: 1}}], vars: {of_block: 1}}
- include_role: {name: inner}`,
		"roles/inner/tasks/main.yml": "- set_fact: {of_inner: 1}",
	})})
	site, inner := project.Playbook("site.yml"), project.Role("inner")
	names, err := project.OwnVariables(t.Context(), site, inner)
	tc.Must(t, err)
	tc.Equal(t, names[site], strings.Fields(`fact named of_block of_entry of_file of_group of_handler of_include of_inner
		of_play of_system of_task own parameter registered short`))
	tc.Equal(t, names[inner], []string{"of_inner"})
}
