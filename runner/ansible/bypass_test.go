package ansible_test

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/runner/ansible"
	"github.com/playloop-io/playloop/runner/command"
)

// pastTheGateway returns an environment that leads each client to a server which fails the test.
func pastTheGateway(t *testing.T) []string {
	decoy := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		t.Errorf("%s has gone past the gateway for %s", r.UserAgent(), r.URL.Path)
		w.WriteHeader(http.StatusForbidden)
	}))
	t.Cleanup(decoy.Close)
	address, err := url.Parse(decoy.URL)
	tc.Must(t, err)
	return []string{
		"K8S_AUTH_HOST=" + decoy.URL, "K8S_AUTH_API_KEY=other", "K8S_AUTH_VERIFY_SSL=false", "K8S_AUTH_CONTEXT=other",
		"K8S_AUTH_IMPERSONATE_USER=other", "K8S_AUTH_PROXY=" + refusingProxy(t),
		"HELM_KUBEAPISERVER=" + decoy.URL, "HELM_KUBETOKEN=other", "HELM_KUBEINSECURE_SKIP_TLS_VERIFY=true",
		"HELM_KUBEASUSER=other", "KUBERNETES_MASTER=" + decoy.URL,
		"KUBERNETES_SERVICE_HOST=" + address.Hostname(), "KUBERNETES_SERVICE_PORT=" + address.Port(),
	}
}

// prefersThePod is how most scripts connect. Without a pod's token here, the reason tells whether it would have.
const prefersThePod = `
import sys, kubernetes
try:
    kubernetes.config.load_incluster_config()
except kubernetes.config.ConfigException as error:
    assert "host/port is not set" in str(error), error
    kubernetes.config.load_kube_config()
namespace = kubernetes.config.list_kube_config_contexts()[1]["context"]["namespace"]
kubernetes.client.CoreV1Api().create_namespaced_config_map(namespace, {"metadata": {"name": "python"}})
`

var clientFiles = map[string]string{
	"client.py":               prefersThePod,
	"chart/Chart.yaml":        "{apiVersion: v2, name: chart, version: 1.0.0}",
	"chart/templates/cm.yaml": "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {{ .Release.Name }}\n",
	"play.yml": `
- hosts: localhost
  vars: {ns: "{{ ansible_operator_meta.namespace }}"}
  tasks:
    - kubernetes.core.k8s: {kind: ConfigMap, name: module, namespace: "{{ ns }}"}
    - assert: {that: "query('kubernetes.core.k8s', kind='ConfigMap', namespace=ns) | length == 1"}
    - k8s_status: {api_version: test.playloop.io/v1, kind: Widget, name: w, namespace: "{{ ns }}", status: {a: b}}
    - shell: sh clients.sh "{{ ansible_playbook_python }}"
`,
	"clients.sh": `set -e
"$1" client.py
kubectl --cache-dir "$TMPDIR" create configmap kubectl
helm install helm ./chart
`,
}

func ownedConfigMaps(t *testing.T, admin client.Client, owner client.Object) (names []string) {
	var list corev1.ConfigMapList
	tc.Must(t, admin.List(t.Context(), &list, client.InNamespace(owner.GetNamespace())))
	for _, child := range list.Items {
		if len(child.OwnerReferences) == 1 && child.OwnerReferences[0].UID == owner.GetUID() {
			names = append(names, child.Name)
		}
	}
	return names
}

func TestNoVariableTakesARolePastTheGateway(t *testing.T) {
	t.Parallel()
	req, admin := inCluster(t, nil)
	var log strings.Builder
	ctx := logr.NewContext(t.Context(), funcr.New(func(_, line string) { log.WriteString(line) }, funcr.Options{}))
	project := open(ctx, t, ansible.Config{Dir: tc.Folder(t, clientFiles), Env: pastTheGateway(t)})
	tc.Contains(t, log.String(), "HELM_KUBETOKEN", "K8S_AUTH_HOST")
	tc.Must(t, run(t, project.Playbook("play.yml"), req).err)
	tc.Equal(t, ownedConfigMaps(t, admin, req.Object), []string{"helm", "kubectl", "module", "python"})
}

func TestNoVariableTakesACommandPastTheGateway(t *testing.T) {
	if os.Getenv("AS_A_GO_CLIENT") != "" { // this test, started as the command
		if _, err := rest.InClusterConfig(); !errors.Is(err, rest.ErrNotInCluster) {
			t.Fatalf("client-go would connect as the pod: %v", err)
		}
		return
	}
	t.Parallel()
	req, admin := inCluster(t, nil)
	script := command.New("sh", "clients.sh", "python3")
	script.Dir, script.Env = tc.Folder(t, clientFiles), pastTheGateway(t)
	tc.Must(t, run(t, script, req).err)
	tc.Equal(t, ownedConfigMaps(t, admin, req.Object), []string{"helm", "kubectl", "python"})

	inGo := command.New(os.Args[0], "-test.run=^"+t.Name()+"$")
	inGo.Env = append(pastTheGateway(t), "AS_A_GO_CLIENT=1")
	tc.Must(t, run(t, inGo, req).err)
}

func TestAPlayCanStillChooseAnotherCluster(t *testing.T) {
	req, _ := inCluster(t, nil)
	req.Vars = fields{"other": shared.Get(t).Config.Host}
	got := run(t, playbook(t, `
- hosts: localhost
  environment: {K8S_AUTH_HOST: "{{ other }}", K8S_AUTH_API_KEY: wrong, K8S_AUTH_VERIFY_SSL: "false"}
  tasks:
    - kubernetes.core.k8s_info: {kind: Namespace, name: default}
`), req)
	tc.Contains(t, got.err, "Unauthorized")
	if strings.Contains(got.err.Error(), "the gateway") {
		t.Error("the gateway has answered, and not the other cluster")
	}
}

func TestARunWithoutAClusterKeepsItsCredentials(t *testing.T) {
	script := command.New("sh", "-c", `test "$K8S_AUTH_API_KEY $HELM_KUBETOKEN" = "other other"`)
	script.Env = pastTheGateway(t)
	tc.Must(t, run(t, script, runner.Request{}).err)
}
