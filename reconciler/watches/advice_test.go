package watches_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler/watches"
	"github.com/playloop-io/playloop/runner/ansible"
)

func TestCheckWarnsOfTheManifestsAndRunsNothing(t *testing.T) {
	t.Parallel()
	tc.NeedsTools(t)
	dir := tc.Folder(t, map[string]string{
		"watches.yaml": `
- {group: x.io, version: v1, kind: Site, role: r, allowAnsibleVars: [ansible_mine], finalizer: {name: x.io/f, role: r}}
- {group: x.io, version: v2, kind: Site, role: r, snakeCaseParameters: false, manageStatus: false}`,
		"roles/r/tasks/main.yml": "- {command: 'touch {{ role_path }}/ran', register: size}",
		"config/crd/bases/site.yaml": `kind: CustomResourceDefinition
spec:
  group: x.io
  names: {kind: Site, plural: sites}
  versions:
    - {name: v1, served: true, schema: {openAPIV3Schema: {properties: {spec: {properties: {ansibleHost: {}, ansibleMine: {}, size: {}}}}}}}
    - {name: v2, served: true, schema: {openAPIV3Schema: {properties: {spec: {properties: {ansibleKept: {}, ansible_user: {}}}}}}}`,
		"config/rbac/role.yaml": "{kind: Role, rules: [{apiGroups: [x.io], resources: [sites], verbs: [get, list, watch, update]}]}",
	})
	project, err := ansible.Open(t.Context(), ansible.Config{Dir: dir})
	tc.Must(t, err)
	t.Cleanup(project.Close)
	var log string
	ctx := logr.NewContext(t.Context(), funcr.New(func(_, line string) { log += line + "\n" }, funcr.Options{}))
	tc.Must(t, watches.Check(ctx, filepath.Join(dir, "watches.yaml"), project))
	tc.Contains(t, log, "spec.ansibleHost", "spec.ansible_user", "allowAnsibleVars", "['sites'], verbs: [patch]", "sites/status", "['events']",
		"the role's own variables of the same name: spec.size.")
	tc.Equal(t, []int{strings.Count(log, "Site: spec."), strings.Count(log, "subresource is missing")}, []int{2, 1})
	if _, err := os.Stat(filepath.Join(dir, "roles/r/ran")); err == nil {
		t.Error("the role has run")
	}
}
