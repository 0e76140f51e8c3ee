package main

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/rest"
	sigsyaml "sigs.k8s.io/yaml"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler/reconcilertest"
)

const (
	project = "testdata/project"
	anyTime = "2026-01-02T03:04:05Z"
)

var shared = tc.Shared{Options: tc.Options{Audit: true}}

func TestMain(m *testing.M) { shared.Main(m) }

// sample reads one document of a stored sample.
func sample(t *testing.T, file string, document int, namespace, name, uid string) *unstructured.Unstructured {
	t.Helper()
	content, err := os.ReadFile("testdata/" + file)
	tc.Must(t, err)
	obj, filled := &unstructured.Unstructured{}, strings.NewReplacer("NAME", name, "UID", uid, "TIME", `"`+anyTime+`"`).Replace(string(content))
	tc.Must(t, yaml.Unmarshal([]byte(strings.Split(filled, "\n---\n")[document]), &obj.Object))
	obj.SetNamespace(namespace)
	return obj
}

func restore(t *testing.T, c *reconcilertest.Cluster, file, namespace, name string) (widget, child *unstructured.Unstructured) {
	t.Helper()
	widget = sample(t, file, 0, namespace, name, "")
	status := widget.Object["status"]
	c.Put(widget)
	widget.Object["status"] = status
	tc.Must(t, c.Status().Update(t.Context(), widget))
	child = sample(t, file, 1, namespace, name, string(widget.GetUID()))
	c.Put(child)
	return widget, child
}

func get(t *testing.T, url string) (body string) {
	t.Helper()
	tc.Eventually(t, func() error {
		resp, err := http.Get(url)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		content, err := io.ReadAll(resp.Body)
		body = string(content)
		return err
	})
	return body
}

func awaitLogs(t *testing.T, p *tc.Program, text string, times int) {
	t.Helper()
	tc.Eventually(t, func() error {
		n := strings.Count(p.Log(), text)
		if n >= times {
			return nil
		}
		select {
		case <-p.Exited:
			t.Fatal("the operator has exited")
		default:
		}
		return fmt.Errorf("the log has %q %d times", text, n)
	})
}

func configMap(namespace, name string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
}

// withoutRevision returns a copy without the condition that came with format version 3.
func withoutRevision(obj *unstructured.Unstructured) *unstructured.Unstructured {
	obj = obj.DeepCopy()
	if status, ok := obj.Object["status"].(map[string]any); ok {
		status["conditions"] = slices.DeleteFunc(status["conditions"].([]any), func(c any) bool { return c.(map[string]any)["type"] == "Revision" })
	}
	return obj
}

func TestStoredObjectsAreTakenOver(t *testing.T) {
	c, ns := reconcilertest.Connect(t, shared.Get(t).Config, nil), shared.Get(t).Namespace(t)
	var widgets, children []*unstructured.Unstructured
	for i, file := range []string{"left-by-peer.yaml", "v1-stored.yaml"} {
		widget, child := restore(t, c, file, ns, fmt.Sprint("whole", i))
		widgets, children = append(widgets, widget), append(children, child)
		half, _ := restore(t, c, file, ns, fmt.Sprint("half", i))
		tc.Must(t, c.Delete(t.Context(), half))
	}
	operator := shared.Operator(t, project, ns, nil)

	for i, widget := range widgets {
		c.AwaitGone(tc.Widget(ns, fmt.Sprint("half", i), nil))
		c.Read(configMap(ns, fmt.Sprint("half", i, "-cleaned")))
		c.Read(configMap("default", ns+"-"+widget.GetName())) // its run is past the child
		c.Await(widget, "Successful", metav1.ConditionTrue)
		child, version := children[i], children[i].GetResourceVersion()
		c.Read(child)
		tc.Equal(t, child.GetResourceVersion(), version)
		c.Remove(child)
		c.Read(child)
	}
	status := withoutRevision(widgets[0]).Object["status"].(map[string]any)
	if status["own"] != "kept" || status["observedGeneration"] != nil || len(status["conditions"].([]any)) != 3 {
		t.Error(status)
	}
	operator.Stop(syscall.SIGTERM)
	tc.Equal(t, operator.ProcessState.ExitCode(), 0)
}

func TestAProjectRunsAndStoresThePeersShape(t *testing.T) {
	c, ns := reconcilertest.Connect(t, shared.Get(t).Config, nil), shared.Get(t).Namespace(t)
	metrics, probes := tc.FreeAddress(t).String(), tc.FreeAddress(t).String()
	operator := shared.Operator(t, project, ns+", kube-public", []string{"OPERATOR_NAME=old-name"}, "--status=both", "--metrics-addr="+metrics,
		"--health-probe-bind-address", probes, "--enable-leader-election", "--leader-election-namespace="+ns, "--leader-elect-resource-lock=configmaps",
		"--ansible-log-events=Tasks", `--ansible-args='--skip-tags "a b"'`, "--max-concurrent-runs=1", "--reconcile-period=0s", "--zap-log-level=info")
	widget := tc.Widget(ns, "w", map[string]any{"greetingText": "hello"})
	c.Put(widget)
	c.Await(widget, "Ready", metav1.ConditionTrue)

	times := regexp.MustCompile(`\d{4}-\d\d-\d\dT[\d:.]+(Z|\+00:00)`)
	for i, obj := range []*unstructured.Unstructured{widget, sample(t, "v1-stored.yaml", 1, ns, "w", "")} {
		c.Read(obj)
		for _, volatile := range []string{"uid", "resourceVersion", "generation", "creationTimestamp", "managedFields"} {
			obj = withoutRevision(obj)
			unstructured.RemoveNestedField(obj.Object, "metadata", volatile)
		}
		got, _ := sigsyaml.Marshal(obj)
		want, _ := sigsyaml.Marshal(sample(t, "v1-stored.yaml", i, ns, "w", string(widget.GetUID())))
		tc.Equal(t, times.ReplaceAllString(string(got), anyTime), string(want))
	}
	mirror, secret := configMap("default", ns+"-w"), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: ns, Name: "w"}}
	c.Read(mirror)
	c.Read(secret)
	tc.Equal(t, mirror.Annotations, map[string]string{"operator-sdk/primary-resource": ns + "/w", "operator-sdk/primary-resource-type": "Secret"})
	tc.Equal(t, len(secret.OwnerReferences), 0)

	tc.Equal(t, get(t, "http://"+probes+"/healthz")+get(t, "http://"+probes+"/readyz"), "okok")
	tc.Contains(t, get(t, "http://"+metrics+"/metrics"), "widget_runs 2", "widget_level -7", "widget_size_sum 3", "widget_time_count 1", "ansible_operator_build_info{",
		`ansible_operator_reconcile_result{GVK="test.playloop.io/v1, Kind=Widget",result="succeeded"} 1`, `ansible_operator_reconciles_count{GVK=`, "playloop_runs_total{")
	tc.Contains(t, get(t, "http://"+probes+"/healthz?verbose"), "[+]workers ok", "[+]ansible ok")
	tc.Contains(t, shared.Get(t).Kubectl(t, "get", "leases", "-n", ns), "old-name")
	c.Remove(widget)
	operator.Stop(syscall.SIGTERM)
	if tc.Contains(t, operator.Log(), "has apps: True", "the Secret holds {'password': '********'}"); strings.Contains(operator.Log(), "correct-horse") {
		t.Error("the log has the password")
	}
}

func TestMetricsBehindRBAC(t *testing.T) {
	cluster, address := shared.Get(t), tc.FreeAddress(t).String()
	ns := cluster.Namespace(t)
	shared.Operator(t, project, ns, nil, "--metrics-bind-address="+address, "--metrics-secure", "--metrics-require-rbac")
	token := func(account string) string {
		cluster.Kubectl(t, "create", "serviceaccount", account, "-n", ns)
		return strings.TrimSpace(cluster.Kubectl(t, "create", "token", account, "-n", ns))
	}
	cluster.Kubectl(t, "create", "clusterrole", ns, "--verb=get", "--non-resource-url=/metrics")
	cluster.Kubectl(t, "create", "clusterrolebinding", ns, "--clusterrole="+ns, "--serviceaccount="+ns+":scraper")
	for token, want := range map[string]int{"": 401, "wrong": 401, token("other"): 403, token("scraper"): 200} {
		scraper, err := rest.HTTPClientFor(&rest.Config{BearerToken: token, TLSClientConfig: rest.TLSClientConfig{Insecure: true}})
		tc.Must(t, err)
		tc.Eventually(t, func() error {
			resp, err := scraper.Get("https://" + address + "/metrics")
			if err == nil {
				tc.Equal(t, resp.StatusCode, want)
				err = resp.Body.Close()
			}
			return err
		})
	}
}

func TestCommandsThatNeedNoCluster(t *testing.T) {
	broken := tc.Folder(t, map[string]string{
		"w.yaml":                 "- {version: v1, kind: A, role: a, typo: 1}\n- {version: v1, kind: B, role: absent}\n",
		"roles/a/tasks/main.yml": "- ping:\n- pong:\n",
	})
	for _, c := range []struct {
		dir, args string
		code      int
		want      []string
	}{
		{project, "version", 0, []string{`ansible-operator version: "`}},
		{project, "check", 0, []string{"no problems"}},
		{project, "check --ansible-log-events=loud --max-concurrent-reconciles=0 stray", 0, []string{"taken for tasks", "taken for 1", `"stray" has no effect`}},
		{project, "run --ansible-log-events= --watches-file=absent", 1, []string{"correct its path"}},
		{broken, "check --watches-file w.yaml", 1, []string{"w.yaml:2: entry 2 (B): the role absent", "no module pong", "roles/a/tasks/main.yml:2", "typo"}},
		{broken, "run", 1, []string{"watches.yaml", "correct its path"}},
		{project, "run --status=modern", 1, []string{"choose legacy, standard or both"}},
		{project, "run --metrics-require-rbac", 1, []string{"add --metrics-secure"}},
		{project, "run --watches-file=watches-children.yaml", 1, []string{"waitForChildren", "--status=both"}},
		{project, "walk", 1, []string{"Usage:"}},
	} {
		cmd := exec.CommandContext(t.Context(), shared.Binary(t), strings.Fields(c.args)...)
		cmd.Dir, cmd.Env = c.dir, append(os.Environ(), "KUBECONFIG="+os.DevNull)
		out, _ := cmd.CombinedOutput()
		tc.Contains(t, string(out), c.want...)
		tc.Equal(t, cmd.ProcessState.ExitCode(), c.code)
	}
}
