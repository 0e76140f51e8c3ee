package main

import (
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler/reconcilertest"
)

func readFile(t *testing.T, name string) string {
	t.Helper()
	content, err := os.ReadFile(name)
	tc.Must(t, err)
	return string(content)
}

func quoteFrom(t *testing.T, file, pattern string) string {
	t.Helper()
	found := regexp.MustCompile(pattern).FindStringSubmatch(readFile(t, file))
	if found == nil {
		t.Fatalf("%s has nothing like %s", file, pattern)
	}
	return found[1]
}

// The Dockerfile's own build step runs on a small program with our version.go, in what .dockerignore leaves of a clone.
func TestAnImageKnowsItsVersion(t *testing.T) {
	t.Parallel()
	tc.NeedsTools(t)
	build := strings.Replace(quoteFrom(t, "Dockerfile", `RUN (.*go build.*)`), "-o /", "-o ../", 1)
	for _, c := range []struct{ prepare, want string }{
		{"git init -q; git add .; git -c user.name=a -c user.email=a@example.com commit -qm a; git tag v1.2.3", `^v1\.2\.3 [0-9a-f]{40}\n$`},
		{"export VERSION=v4.5.6", `^v4\.5\.6 unknown\n$`},
	} {
		cmd := exec.CommandContext(t.Context(), "sh", "-ec", c.prepare+"; rm -rf $(cat .dockerignore); "+build+"; ../ansible-operator")
		cmd.Env = append(os.Environ(), "VERSION=", "GOFLAGS=-buildvcs=auto", "GIT_CONFIG_GLOBAL="+os.DevNull)
		cmd.Dir = tc.Folder(t, map[string]string{
			"src/go.mod": "module example.com/m\ngo 1.26", "src/.dockerignore": readFile(t, "../../.dockerignore"),
			"src/examples/ansible-operator/main.go":    "package main\nfunc main() { println(buildInfo()) }",
			"src/examples/ansible-operator/version.go": readFile(t, "version.go"),
		}) + "/src"
		if out, err := cmd.CombinedOutput(); err != nil || !regexp.MustCompile(c.want).Match(out) {
			t.Errorf("after %s: %v: %s", c.prepare, err, out)
		}
	}
}

func TestTheImageHasTheProgramsThatRolesCall(t *testing.T) {
	installed := strings.Fields(quoteFrom(t, "Dockerfile", `apt-get install ([^&]*)`))
	for _, program := range []string{"bash", "curl", "tini"} {
		if !slices.Contains(installed, program) {
			t.Errorf("the Dockerfile does not install %s", program)
		}
	}
}

func TestTheManualsRecipeForAReadOnlyFileSystem(t *testing.T) {
	t.Parallel()
	cluster := shared.Get(t)
	c, ns, temp := reconcilertest.Connect(t, cluster.Config, nil), cluster.Namespace(t), t.TempDir()
	home := tc.Folder(t, map[string]string{
		".ansible/collections/ansible_collections/my/own/roles/r/tasks/main.yml": `
- {command: touch ~/file, register: touched, failed_when: "'Read-only' not in touched.stderr"}
- {copy: {content: a, dest: "{{ lookup('env', 'TMPDIR') }}/a"}}
- {command: "true", async: 60, poll: 1}
- kubernetes.core.k8s_info: {kind: Namespace, name: default}
- shell: kubectl get namespace default && helm repo add charts "$CHARTS"
- {debug: {msg: "{{ lookup('file', 'absent', errors='warn') }}"}, when: warn is defined}`,
		"watches.yaml": "- {group: test.playloop.io, version: v1, kind: Widget, role: my.own.r}",
		"hosts":        "localhost ansible_connection=local",
	})
	charts := httptest.NewServer(http.FileServerFS(fstest.MapFS{"index.yaml": {Data: []byte("apiVersion: v1")}}))
	t.Cleanup(charts.Close)
	var recipe corev1.Container
	tc.Must(t, yaml.UnmarshalStrict([]byte(quoteFrom(t, "../../docs/operations.md", "(?s)```yaml\n(securityContext:.*?)```")), &recipe))
	env := []string{"HOME=" + home, "TMPDIR=" + temp, "WATCH_NAMESPACE=" + ns, "ANSIBLE_INVENTORY=hosts", "CHARTS=" + charts.URL}
	for _, variable := range recipe.Env {
		env = append(env, variable.Name+"="+strings.Replace(variable.Value, "/tmp", temp, 1))
	}
	// Ansible takes ~ for the home in /etc/passwd, which in the image is the same.
	const readOnly = `for dir in "$HOME" ~root; do mount --bind "$dir" "$dir" && mount -o remount,bind,ro "$dir" || exit; done; cd && exec "$@"`
	operator := cluster.Run(t, home, env, "unshare", "--map-root-user", "--mount", "sh", "-c", readOnly, "-",
		shared.Binary(t), "run", "--metrics-bind-address=0", "--health-probe-bind-address=0")
	c.Put(tc.Widget(ns, "w", nil))
	awaitLogs(t, operator, "Run ended", 1)
	if tc.Contains(t, operator.Log(), `"outcome":"Succeeded"`); strings.Contains(operator.Log(), "WARNING") {
		t.Error("Ansible has warned")
	}
	c.Put(tc.Widget(ns, "warns", map[string]any{"warn": true})) // a warning would have shown
	awaitLogs(t, operator, "WARNING", 1)
}
