package scaffold_test

import (
	"maps"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	"k8s.io/apimachinery/pkg/runtime/schema"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler/watches/internal/scaffold"
)

type files = map[string]string

const (
	crdFile, roleFile, bindingFile = "config/crd/bases/mice.yaml", "config/rbac/role.yaml", "config/rbac/role_binding.yaml"

	crd = `apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
spec:
  group: x.io
  names: {kind: Mouse, plural: mice}
  scope: Namespaced
  versions:
    - {name: v1, served: true, subresources: {status: {}}, schema: {openAPIV3Schema: {properties: {spec: {properties: {size: {}}}}}}}
`
	role = `kind: ClusterRole
metadata: {name: manager-role}
rules:
  - {apiGroups: [x.io], resources: [mice, mice/status], verbs: [get, list, watch, update, patch]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  - {apiGroups: [""], resources: [pods/exec], verbs: [create]}
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [monitoring.coreos.com], resources: [servicemonitors], verbs: [get, create]}
  - {apiGroups: [apps], resources: [deployments], verbs: [create, list, watch]}
`
	binding = `kind: ClusterRoleBinding
roleRef: {kind: ClusterRole, name: manager-role}
subjects: [{kind: ServiceAccount, name: manager}]
`
	others = `---
kind: ClusterRole
metadata: {name: mouse-editor-role}
rules: [{apiGroups: [x.io], resources: ["*"], verbs: ["*"]}]
---
kind: Role
metadata: {name: leader-election-role}
rules: [{apiGroups: [""], resources: [events, configmaps], verbs: [create, patch]}]
---
`
	leaderBinding = "---\n{kind: RoleBinding, roleRef: {kind: Role, name: leader-election-role}, subjects: [{kind: ServiceAccount, name: manager}]}"
)

func deployment(container string) string {
	return "kind: Deployment\nspec: {template: {spec: {serviceAccountName: manager, containers: [" + container + "]}}}"
}

func setting(variables ...string) func(*scaffold.Watch) {
	return func(w *scaffold.Watch) { w.OwnVariables = variables }
}

func TestAdvice(t *testing.T) {
	edit := func(text, old, with string) string { return strings.Replace(text, old, with, 1) }
	noEvents, noPatch := edit(role, "[events]", "[]"), edit(role, "update, patch", "update")
	noWatch := edit(role, "create, list, watch", "create")
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(noEvents, "\n", "\r\n"))
	for name, c := range map[string]struct {
		files files
		watch func(*scaffold.Watch)
		want  []string
	}{
		"all is well":        {},
		"no status":          {files: files{crdFile: edit(crd, "status: {}", "")}, want: []string{crdFile + ": the status subresource is missing"}},
		"no status is meant": {files: files{crdFile: edit(crd, "status: {}", ""), roleFile: noPatch}, watch: func(w *scaffold.Watch) { w.Status = false }},
		"another version":    {files: files{crdFile: edit(crd, "name: v1", "name: v2")}, want: []string{"version v1, which is not served"}},
		"an old CRD":         {files: files{crdFile: edit(crd, "io/v1", "io/v1beta1")}, want: []string{"v1beta1"}},
		"withheld keys": {
			files: files{crdFile: edit(crd, "size", "ansibleOdd"), "config/samples/m.yaml": "{apiVersion: x.io/v1, kind: Mouse, spec: {ansibleOdd: 1, size: 1}}"},
			want:  []string{crdFile + ": Mouse: spec.ansibleOdd is withheld", "config/samples/m.yaml: Mouse: spec.ansibleOdd is withheld"},
		},

		"own variables, and a closed spec": {watch: setting("registry")},
		"and a spec that takes any key": {
			files: files{crdFile: edit(crd, "{spec: {", "{spec: {x-kubernetes-preserve-unknown-fields: true, ")},
			watch: setting("size", "registry", "database", "registry", "camelCase", "ansible_user"),
			want:  []string{"override the role's own variables of the same name: spec.size. Rename", "name: database, registry. Declare"},
		},
		"and an object that takes any": {
			files: files{crdFile: edit(crd, "properties: {spec: {properties: {size: {}}}}", "x-kubernetes-preserve-unknown-fields: true")},
			watch: setting("size"), want: []string{"name: size. Declare"},
		},
		"and a field in camel case": {files: files{crdFile: edit(crd, "size", "maxSize")}, watch: setting("max_size"), want: []string{"spec.maxSize"}},
		"and no CRD":                {files: files{crdFile: ""}, watch: setting("size"), want: []string{"name: size. Declare"}},

		"update is not patch": {files: files{roleFile: noPatch}, want: []string{"{apiGroups: ['x.io'], resources: ['mice/status'], verbs: [patch]}"}},
		"a finalizer": {
			files: files{roleFile: noPatch}, watch: func(w *scaffold.Watch) { w.Finalizer = true },
			want: []string{"['mice'], verbs: [patch]", "mice/status"},
		},
		"wildcards":                  {files: files{roleFile: noPatch + "  - {apiGroups: ['*'], resources: ['*/status'], verbs: ['*']}"}},
		"a rule for one name":        {files: files{roleFile: edit(role, "[events]", "[events], resourceNames: [a]")}, want: []string{"events"}},
		"Events only beside the pod": {files: files{roleFile: noEvents}, want: []string{"['events'], verbs: [create, patch]} to a ClusterRole"}},
		"which a RoleBinding is too": {files: files{roleFile: noEvents, bindingFile: edit(binding, "ClusterRoleB", "RoleB") + leaderBinding}},
		"and an operator that stays": {files: files{roleFile: noEvents, "config/manager/m.yaml": deployment("{env: [{name: WATCH_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}]}")}},
		"a cluster-scoped kind":      {files: files{crdFile: edit(crd, "Namespaced", "Cluster"), bindingFile: edit(binding, "ClusterRoleB", "RoleB")}, want: []string{"watching Mouse", "mice/status", "events"}},
		"no bindings":                {files: files{roleFile: noPatch, bindingFile: ""}, want: []string{"mice/status"}},
		"an administrator":           {files: files{bindingFile: edit(binding, "manager-role", "cluster-admin") + leaderBinding}},
		"another account's":          {files: files{roleFile: noPatch, "config/manager/m.yaml": deployment(""), "config/rbac/b.yaml": edit(edit(binding, "manager-role", "mouse-editor-role"), "name: manager}", "name: ci}")}, want: []string{"mice/status"}},
		"no Lease":                   {files: files{"config/manager/m.yaml": deployment("{args: [--enable-leader-election]}")}, want: []string{"['leases'], verbs: [get, create, update]"}},
		"a built-in kind":            {files: files{roleFile: role + "  - {apiGroups: [''], resources: [secrets], verbs: [list, watch]}"}, watch: func(w *scaffold.Watch) { w.Kind = schema.GroupVersionKind{Version: "v1", Kind: "Secret"} }, want: []string{"['secrets'], verbs: [get]"}},
		"a plural that is not known": {files: files{crdFile: ""}},
		"children that go unwatched": {files: files{roleFile: noWatch}, want: []string{"['deployments'], verbs: [list, watch]"}},
		"as is meant":                {files: files{roleFile: noWatch}, watch: func(w *scaffold.Watch) { w.Repair = false }},
		"or is meant for that kind": {files: files{roleFile: noWatch}, watch: func(w *scaffold.Watch) {
			w.Ignored = []schema.GroupVersionKind{{Group: "apps", Version: "v1", Kind: "Deployment"}}
		}},
		"or for the cluster's scope": {files: files{roleFile: role + "  - {apiGroups: [''], resources: [namespaces], verbs: [create]}"}},
		"pruning":                    {watch: func(w *scaffold.Watch) { w.Prune = true }, want: []string{"['deployments'], verbs: [patch, delete]"}},
		"waiting":                    {files: files{roleFile: role + "  - {apiGroups: [''], resources: [persistentvolumeclaims], verbs: ['*']}"}, watch: func(w *scaffold.Watch) { w.Wait = true }, want: []string{"['pods'], verbs: [list]", "storageclasses"}},
		"saved on Windows":           {files: files{roleFile: utf16}, want: []string{"events"}},
		"a List, and a list":         {files: files{roleFile: "kind: List\nitems:\n- " + strings.ReplaceAll(noEvents, "\n", "\n  "), "config/rbac/patch.yaml": "- op: add"}, want: []string{"events"}},
		"a file that cannot be read": {files: files{roleFile: "rules: [open"}, want: []string{roleFile + ": it is not checked"}},

		"Ansible 2.9":      {files: files{"build/Dockerfile": "FROM example.com/ansible-operator:v0.16.0", "Dockerfile": "FROM example.com/ansible-operator:v1.30.0\r\n"}, want: []string{"v1.30.0 has Ansible 2.9", "v0.16.0 has"}},
		"old requirements": {files: files{"requirements.yml": "collections: [community.kubernetes, {name: operator_sdk.util, version: 0.4.0}, {name: operator_sdk.util, version: '>=0.1.0,<0.5.0'}]"}, want: []string{"kubernetes.core", "0.4.0 imports", "<0.5.0 imports"}},
		"today's": {files: files{
			"Dockerfile":       "# FROM example.com/ansible-operator:v1.4.0\nFROM example.com/ansible-operator:v1.31.0",
			"requirements.yml": "collections: [operator_sdk.util, {name: operator_sdk.util, version: '>=0.4.0'}, {name: operator_sdk.util, version: 0.5.0}]",
		}},
	} {
		t.Run(name, func(t *testing.T) {
			project := files{crdFile: crd, roleFile: role, bindingFile: binding + leaderBinding, "config/rbac/others.yaml": others}
			maps.Copy(project, c.files)
			w := scaffold.Watch{
				Kind: schema.GroupVersionKind{Group: "x.io", Version: "v1", Kind: "Mouse"}, Status: true, Repair: true,
			}
			if c.watch != nil {
				c.watch(&w)
			}
			got := scaffold.Advise(tc.Folder(t, project), []scaffold.Watch{w, w})
			if len(got) != len(c.want) {
				t.Fatalf("got %q, want %q", got, c.want)
			}
			for i := range got {
				tc.Contains(t, got[i], c.want[i])
			}
		})
	}
}
