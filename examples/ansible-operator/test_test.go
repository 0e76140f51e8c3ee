package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha512"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/yaml"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler/reconcilertest/verify"
)

const testedRole = `- name: Start a helper
  kubernetes.core.k8s:
    definition: {apiVersion: v1, kind: Pod, metadata: {name: helper, namespace: default}, spec: {containers: [{name: main, image: "{{ lookup('env', 'IMAGE') }}"}]}}
- name: Ask for the version
  kubernetes.core.k8s_exec: {namespace: default, pod: helper, command: db --version}
  register: version
  failed_when: version.stdout != '7'
- name: Make the password
  kubernetes.core.k8s:
    definition: {apiVersion: v1, kind: Secret, metadata: {name: login, namespace: default}, stringData: {password: "hunter{{ 99999999 | random }}"}}
`

func testedProject(t *testing.T) string {
	crd := tc.Definition("Widget")
	crd.APIVersion, crd.Kind = "apiextensions.k8s.io/v1", "CustomResourceDefinition"
	definition, err := yaml.Marshal(crd)
	tc.Must(t, err)
	return tc.Folder(t, map[string]string{
		"watches.yaml":                    "- {group: test.playloop.io, version: v1, kind: Widget, role: db}",
		"roles/db/tasks/main.yml":         testedRole,
		"config/crd/bases/widget.yaml":    string(definition),
		"config/crd/kustomization.yaml":   "resources: [bases/widget.yaml]",
		"config/crd/patches/webhook.yaml": "apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\nmetadata: {name: widgets.test.playloop.io}",
		"config/samples/w.yaml":           "apiVersion: test.playloop.io/v1\nkind: Widget\nmetadata: {name: w}",
		"config/manager/manager.yaml": `apiVersion: apps/v1
kind: Deployment
spec: {template: {spec: {containers: [{args: [--leader-elect], env: [{name: IMAGE, value: db}, {name: ANSIBLE_GATHERING, value: explicit}]}]}}}`,
	})
}

func runTest(t *testing.T, dir string, env []string, code int, args ...string) (stdout, stderr string) {
	t.Helper()
	var out, problems strings.Builder
	cmd := exec.CommandContext(t.Context(), shared.Binary(t), append([]string{"test", "--jobs=1"}, args...)...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = dir, append(os.Environ(), env...), &out, &problems
	_ = cmd.Run()
	if cmd.ProcessState.ExitCode() != code || strings.Contains(out.String()+problems.String(), "hunter") {
		t.Fatalf("test %v exited with %d, want %d, and no password:\n%s%s", args, cmd.ProcessState.ExitCode(), code, &out, &problems)
	}
	return out.String(), problems.String()
}

func TestTheCommandTest(t *testing.T) {
	tc.NeedsTools(t)
	dir := testedProject(t)
	write := func(name, content string) { tc.Must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600)) }
	read := func(name string) []byte {
		content, err := os.ReadFile(filepath.Join(dir, name))
		tc.Must(t, err)
		return content
	}
	usersCluster := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		t.Errorf("the user's cluster was asked for %s", r.URL)
	}))
	defer usersCluster.Close()
	write("kubeconfig", fmt.Sprintf("{current-context: c, contexts: [{name: c, context: {cluster: c}}], clusters: [{name: c, cluster: {server: %q}}]}", usersCluster.URL))
	env := []string{"KUBECONFIG=" + filepath.Join(dir, "kubeconfig"), "K8S_AUTH_HOST=" + usersCluster.URL, "USE_EXISTING_CLUSTER=true"}

	out, _ := runTest(t, dir, env, 2, "--write-rbac=role.yaml")
	tc.Contains(t, out, "It may need answers for exec", "db --version", "role.yaml is not written")

	const answers = "exec: [{command: db --version, stdout: '7'}]\n"
	write("playloop-test.yaml", answers)
	out, _ = runTest(t, dir, env, 1, "-o", "json", "--junit=junit.xml", "--write-rbac=role.yaml", "--time-limit=1ns")
	var report verify.Report
	tc.Must(t, json.Unmarshal([]byte(out), &report))
	tc.Equal(t, len(report.Findings), 1)
	tc.Equal(t, report.Findings[0].String(), `FAIL rerun: Secret default/login is changed by a second run
  field   data.password: want (hidden), got (another value)
  task    "Make the password", roles/db/tasks/main.yml:8
  hint    Read a generated value back from where it is stored, and make one only if there is none.
  repeat  ansible-operator test --case=w/rerun/clean
`)
	tc.Contains(t, string(read("junit.xml")), `failures="1"`, `<failure message="Secret default/login is changed by a second run">`)
	var role rbacv1.ClusterRole
	tc.Must(t, yaml.UnmarshalStrict(read("role.yaml"), &role))
	tc.Contains(t, role.Rules, "pods/exec", "leases", "widgets/status")

	write("playloop-test.yaml", answers+"accept: [{check: rerun, object: Secret default/login, reason: It is meant to change.}]")
	env = append(env, "KUBEBUILDER_ASSETS=", "XDG_DATA_HOME="+t.TempDir()) // this time it downloads the programs
	out, _ = runTest(t, dir, env, 0, append(strings.Fields(report.Findings[0].Repeat)[2:], "--envtest-index="+envtestMirror(t))...)
	tc.Contains(t, out, "No findings, and 1 accepted, in 1 case")
}

// startTest returns once the command has started its etcd and its API server.
func startTest(t *testing.T, scratch string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), shared.Binary(t), "test", "--jobs=1")
	cmd.Dir, cmd.Env = testedProject(t), append(os.Environ(), "TMPDIR="+scratch)
	tc.Must(t, cmd.Start())
	tc.Eventually(t, func() error {
		running := programsUsing(scratch)
		if !slices.Contains(running, "etcd") || !slices.Contains(running, "kube-apiserver") {
			return fmt.Errorf("only these have started: %v", running)
		}
		return nil
	})
	return cmd
}

// programsUsing names the processes that have a folder in their arguments or their environment.
func programsUsing(folder string) (programs []string) {
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, process := range processes {
		arguments, _ := os.ReadFile(filepath.Join(process, "cmdline")) // it may have ended
		environment, _ := os.ReadFile(filepath.Join(process, "environ"))
		if strings.Contains(string(arguments)+string(environment), folder) {
			program, _, _ := strings.Cut(string(arguments), "\x00")
			programs = append(programs, filepath.Base(program))
		}
	}
	return programs
}

func TestTheCommandTestLeavesNothingHoweverOftenItIsInterrupted(t *testing.T) {
	tc.NeedsTools(t)
	scratch := t.TempDir()
	cmd := startTest(t, scratch)
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()
	// Two signals in a row may arrive as one, so they go on until it has ended.
	tc.Eventually(t, func() error {
		_ = cmd.Process.Signal(os.Interrupt) // it may have ended
		if len(ended) == 0 {
			return errors.New("it still runs")
		}
		return nil
	})
	<-ended
	tc.Equal(t, cmd.ProcessState.ExitCode(), 2)
	tc.Equal(t, programsUsing(scratch), nil)
	left, err := os.ReadDir(scratch)
	tc.Must(t, err)
	tc.Equal(t, len(left), 0)
}

func TestTheCommandTestLeavesNoProcessWhenItIsKilled(t *testing.T) {
	tc.NeedsTools(t)
	scratch := t.TempDir()
	cmd := startTest(t, scratch)
	tc.Must(t, cmd.Process.Kill())
	_ = cmd.Wait()
	tc.Eventually(t, func() error {
		left := programsUsing(scratch)
		if len(left) > 0 {
			return fmt.Errorf("still running: %v", left)
		}
		return nil
	})
}

func TestTheCommandTestSaysThatAServerHasDied(t *testing.T) {
	tc.NeedsTools(t)
	// The first API server finds its port taken. The second is killed by the role.
	programs := tc.Folder(t, map[string]string{
		"etcd": "#!/bin/sh\nexec etcd \"$@\"",
		"kube-apiserver": `#!/bin/sh
mkdir "$0.tried" && echo "bind: address already in use" && exit 1
echo $$ >"$0.pid"
exec kube-apiserver "$@"`,
	})
	server := filepath.Join(programs, "kube-apiserver")
	tc.Must(t, errors.Join(os.Chmod(filepath.Join(programs, "etcd"), 0o700), os.Chmod(server, 0o700)))
	dir := testedProject(t)
	role := fmt.Sprintf("- shell: kill -KILL $(cat %s.pid)", server)
	tc.Must(t, os.WriteFile(filepath.Join(dir, "roles/db/tasks/main.yml"), []byte(role), 0o600))
	_, said := runTest(t, dir, []string{"KUBEBUILDER_ASSETS=" + programs}, 2)
	tc.Contains(t, said, "an API server was lost", "kube-apiserver ended (signal: killed)")
}

// A template may call any method by its name, so the linker then keeps them all: 26 MB, and 12 MiB of memory.
func TestTheBinaryExecutesNoGoTemplate(t *testing.T) {
	tc.NeedsTools(t)
	symbols, err := exec.CommandContext(t.Context(), "go", "tool", "nm", shared.Binary(t)).Output()
	tc.Must(t, err)
	tc.Equal(t, bytes.Contains(symbols, []byte(" main.main\n")), true)
	tc.Equal(t, bytes.Contains(symbols, []byte("text/template.(*state).evalField")), false)
}

// envtestMirror serves a release whose programs start those on PATH, and returns the URL of its index.
func envtestMirror(t *testing.T) string {
	var archive bytes.Buffer
	packed := gzip.NewWriter(&archive)
	files := fstest.MapFS{}
	for _, name := range []string{"etcd", "kube-apiserver", "kubectl"} {
		files[name] = &fstest.MapFile{Data: []byte("#!/bin/sh\nexec " + name + ` "$@"`), Mode: 0o755}
	}
	writer := tar.NewWriter(packed)
	tc.Must(t, errors.Join(writer.AddFS(files), writer.Close(), packed.Close()))
	mirror := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/archive" {
			_, _ = w.Write(archive.Bytes())
			return
		}
		fmt.Fprintf(w, "releases: {v1.34.1: {envtest-v1.34.1-%s-%s.tar.gz: {hash: '%x', selfLink: 'http://%s/archive'}}}",
			runtime.GOOS, runtime.GOARCH, sha512.Sum512(archive.Bytes()), r.Host)
	}))
	t.Cleanup(mirror.Close)
	return mirror.URL
}

func TestTheCommandTestSaysWhatItLacks(t *testing.T) {
	tc.NeedsTools(t)
	mirror := httptest.NewServer(http.NotFoundHandler())
	defer mirror.Close()
	dir, index := testedProject(t), "--envtest-index="+mirror.URL
	_, said := runTest(t, dir, []string{"KUBEBUILDER_ASSETS=", "XDG_DATA_HOME=" + t.TempDir()}, 2, index)
	tc.Contains(t, said, "could not be downloaded", "set KUBEBUILDER_ASSETS")
	_, said = runTest(t, dir, []string{"KUBEBUILDER_ASSETS=" + dir}, 2, index)
	tc.Contains(t, said, "which has no etcd")
	broken := tc.Folder(t, map[string]string{"etcd": "#!/bin/sh\necho no room left >&2; exit 3", "kube-apiserver": "#!/bin/sh\nexec sleep 600"})
	tc.Must(t, errors.Join(os.Chmod(filepath.Join(broken, "etcd"), 0o700), os.Chmod(filepath.Join(broken, "kube-apiserver"), 0o700)))
	_, said = runTest(t, dir, []string{"KUBEBUILDER_ASSETS=" + broken}, 2)
	tc.Contains(t, said, "etcd ended", "exit status 3", "no room left")
	_, said = runTest(t, t.TempDir(), nil, 2)
	tc.Contains(t, said, "run test in a project's folder")
}
