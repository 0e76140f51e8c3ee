package ansible_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/runner/ansible"
)

func TestCheckNamesTheSlowPathsAndDoesNotFail(t *testing.T) {
	dir := tc.Folder(t, map[string]string{
		"site.yml": "- hosts: all\n  environment: {PYTHONPATH: /secret, WORD: x}\n  roles: [slow, shadowing]\n",
		"roles/slow/tasks/main.yml": `- {ping: {}, become: true}
- {ping: {}, async: 5}
- {block: [debug: {}], timeout: 5}
- {ping: {}, delegate_to: localhost}
- {ping: {}, vars: {ansible_python_interpreter: /other}}
- {ping: {}, connection: ssh}
- script: x.sh
- other_python:
- {blockinfile: {path: x}, become: false, environment: {TZ: UTC}}
- {kubernetes.core.k8s_info: {kind: Pod}, environment: {K8S_AUTH_HOST: x}}
- community.crypto.openssl_privatekey: {path: x}
- template: {src: a, dest: b}
- k8s_status: {name: x}
- meta: flush_handlers
- k8s: {kind: Pod}
- playloop.core.result: {message: x}
- kubernetes.core.helm_info: {name: x}
- kubernetes.core.k8s_taint: {name: x}
`,
		"roles/slow/library/other_python.py":   "#!/usr/bin/python3\n" + moduleThatSays("1"),
		"roles/shadowing/tasks/main.yml":       "- debug:",
		"roles/shadowing/module_utils/urls.py": "",
		"own/site.yml":                         "- hosts: all",

		"own/collections/ansible_collections/operator_sdk/util/README": "",
	})
	var found []string
	finding := regexp.MustCompile(`"at"="(.*)" "reason"="(\S+ \S+ [^ ,]+)`)
	ctx := logr.NewContext(t.Context(), funcr.New(func(_, line string) {
		if m := finding.FindStringSubmatch(line); m != nil {
			found = append(found, m[1]+" "+m[2])
		}
	}, funcr.Options{}))
	project := open(ctx, t, ansible.Config{Dir: dir, Engine: ansible.Warm})
	tc.Must(t, project.Check(ctx, project.Playbook("site.yml")))
	tc.Must(t, project.Check(ctx, project.Playbook("own/site.yml")))
	tc.Equal(t, found, []string{
		"roles/shadowing/tasks/main.yml:1 module_utils/urls.py replaces Ansible's",
		"roles/slow/tasks/main.yml:1 become is set",
		"roles/slow/tasks/main.yml:2 async is set",
		"roles/slow/tasks/main.yml:3 timeout is set",
		"roles/slow/tasks/main.yml:4 it is delegated",
		"roles/slow/tasks/main.yml:5 ansible_python_interpreter is set",
		"roles/slow/tasks/main.yml:6 the connection is",
		"roles/slow/tasks/main.yml:7 script has an",
		"roles/slow/tasks/main.yml:8 other_python starts a",
		"site.yml:1 environment sets PYTHONPATH",
		"own/site.yml:1 kubernetes.core or operator_sdk.util",
	})
}

func TestAnAnsibleThatIsTooNewGetsAWarningWithItsCostAndItsCure(t *testing.T) {
	tc.NeedsTools(t)
	stock, err := exec.LookPath("ansible-playbook")
	tc.Must(t, err)
	script := "#!/bin/sh\n" + stock + " --version | sed 's/core 2.[0-9]*/core 2.99/'"
	dir := tc.Folder(t, map[string]string{"future": script})
	future := filepath.Join(dir, "future")
	tc.Must(t, os.Chmod(future, 0o700))
	var lines []string
	ctx := logr.NewContext(t.Context(), funcr.New(func(_, line string) { lines = append(lines, line) }, funcr.Options{}))
	open(ctx, t, ansible.Config{Dir: dir, Executable: future, Engine: ansible.Auto})
	tc.Contains(t, lines, "Warning", "times the time and the CPU", "pip install 'ansible-core<2.")
}
