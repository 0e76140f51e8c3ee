package ansible_test

import (
	"os"
	"path/filepath"
	"testing"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/runner/ansible"
)

func TestARevisionFollowsWhatAPlayMayUseAndNothingElse(t *testing.T) {
	tc.NeedsTools(t)
	open := func() (*ansible.Project, string) {
		dir := tc.Folder(t, map[string]string{"roles/r/tasks/main.yml": "[]", "site.yml": "[]"})
		project, err := ansible.Open(t.Context(), ansible.Config{Dir: dir, Engine: ansible.Process})
		tc.Must(t, err)
		t.Cleanup(project.Close)
		return project, dir
	}
	project, dir := open()
	elsewhere, _ := open()
	tc.Equal(t, project.Role("r").Revision(), elsewhere.Role("r").Revision())
	if project.Role("r").With(ansible.Options{Vars: fields{"a": 1}}).Revision() == project.Role("r").Revision() {
		t.Error("the Vars make no difference")
	}

	tc.Must(t, os.Symlink("..", dir+"/roles/r/loop"))
	wrapped := runner.Sequence(runner.Limit(1)(project.Playbook("site.yml"))).(interface{ Revision() string })
	for file, counts := range map[string]bool{
		"roles/r/tasks/main.yml":            true,
		"roles/included/templates/a.j2":     true,
		"filter_plugins/f.py":               true,
		"imported.yaml":                     true,
		"watches.yaml":                      false,
		"operator.log":                      false,
		".ansible/tmp/x":                    false,
		"roles/r/library/__pycache__/m.pyc": false,
	} {
		before := wrapped.Revision()
		tc.Must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, file)), 0o700))
		tc.Must(t, os.WriteFile(filepath.Join(dir, file), []byte("{}"), 0o600))
		if changed := wrapped.Revision() != before; changed != counts {
			t.Errorf("%s: changed is %v", file, changed)
		}
	}
}
