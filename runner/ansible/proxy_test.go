package ansible_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/runner/ansible"
	"github.com/playloop-io/playloop/runner/command"
)

// ownClient connects as the published operator_sdk.util does: with what the kubeconfig and the environment say.
const ownClient = `
import kubernetes, kubernetes.stream
kubernetes.config.load_kube_config()
api = kubernetes.client.CoreV1Api()
api.read_namespace("default")
try:
    kubernetes.stream.stream(api.connect_get_namespaced_pod_exec, "absent", "default", command="true", stdout=True)
except kubernetes.client.ApiException as error:
    assert "404 Not Found" in error.reason, error.reason
`

const behindAProxy = `
- hosts: localhost
  environment: "{{ lookup('env', 'OF_THE_PLAY') | from_yaml }}"
  tasks:
    - own_client:
    - command: "{{ ansible_playbook_python }} own_client.py"
    - kubernetes.core.k8s_info: {kind: Namespace, name: default}
    - operator_sdk.util.k8s_status:
        {api_version: test.playloop.io/v1, kind: Widget, name: w, namespace: "{{ ansible_operator_meta.namespace }}", status: {a: b}}
    - shell: kubectl --cache-dir "$TMPDIR" get namespace default && helm list
    - {uri: {url: "http://elsewhere.invalid/", status_code: 418}}
`

// refusingProxy passes nothing on, and answers with a status that nothing else would.
func refusingProxy(t *testing.T) string {
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Host != "elsewhere.invalid" {
			t.Errorf("the proxy was asked for %s", r.Host)
		}
		w.WriteHeader(http.StatusTeapot)
	}))
	t.Cleanup(proxy.Close)
	return proxy.URL
}

func TestARoleReachesTheGatewayWhateverTheProxyVariablesSay(t *testing.T) {
	t.Parallel()
	dir := tc.Folder(t, map[string]string{
		"play.yml": behindAProxy, "own_client.py": ownClient,
		"library/own_client.py": "from ansible.module_utils.basic import AnsibleModule" + ownClient + "AnsibleModule({}).exit_json()",
	})
	for name, env := range map[string]string{
		"of the operator": "HTTP_PROXY=URL HTTPS_PROXY=URL ALL_PROXY=URL NO_PROXY=127.0.0.10 K8S_AUTH_NO_PROXY=other OF_THE_PLAY={}",
		"of the play":     `OF_THE_PLAY={"http_proxy":"URL","https_proxy":"URL","all_proxy":"URL","no_proxy":"other"}`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			req, _ := inCluster(t, nil)
			project := open(t.Context(), t, ansible.Config{Dir: dir, Env: strings.Fields(strings.ReplaceAll(env, "URL", refusingProxy(t)))})
			tc.Must(t, run(t, project.Playbook("play.yml"), req).err)
		})
	}
}

func TestACommandReachesTheGatewayWhateverTheProxyVariablesSay(t *testing.T) {
	t.Parallel()
	const withRequests = `
import requests
assert requests.get("http://elsewhere.invalid/").status_code == 418
config = api.api_client.configuration
assert requests.get(config.host, verify=config.ssl_ca_cert).status_code == 401
`
	own := "PYTHONPATH=" + tc.Folder(t, map[string]string{"sitecustomize.py": "mine = True"})
	for _, c := range []struct{ env, script string }{
		{"ALL_PROXY=URL no_proxy=127.0.0.10 NO_PROXY=127.0.0.1", ownClient + withRequests},
		{"http_proxy=URL https_proxy=URL " + own, ownClient + withRequests + "import sitecustomize; assert sitecustomize.mine"},
		// With no proxy of its own that it can use, as in older releases, the client leaves an exec to the environment.
		{"URL_FOR_LATER=URL", "import os; os.environ.update(https_proxy=os.environ['URL_FOR_LATER'], http_proxy='127.0.0.1')" + ownClient},
	} {
		req, _ := inCluster(t, nil)
		script := command.New("python3", "-c", c.script)
		script.Env = strings.Fields(strings.ReplaceAll(c.env, "=URL", "="+refusingProxy(t)))
		if got := run(t, script, req); got.err != nil {
			t.Errorf("with %s: %v", c.env, got.err)
		}
	}
}
