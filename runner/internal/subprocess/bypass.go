package subprocess

import (
	"slices"
	"strings"
)

// overridesKubeconfig reports a variable that a client prefers to its kubeconfig, for the server or the identity.
func overridesKubeconfig(name string) bool {
	switch {
	case name == "K8S_AUTH_KUBECONFIG": // each run gets its own
		return false
	case name == "K8S_AUTH_NO_PROXY", strings.HasPrefix(name, "K8S_AUTH_PROXY"): // the gateway is exempt from proxies
		return false
	}
	return strings.HasPrefix(name, "K8S_AUTH_") || strings.HasPrefix(name, "HELM_KUBE") || name == "KUBERNETES_MASTER"
}

// locatesPodsServer reports a variable with which a client connects as the pod. Most try that before a kubeconfig.
func locatesPodsServer(name string) bool {
	return name == "KUBERNETES_SERVICE_HOST" || name == "KUBERNETES_SERVICE_PORT"
}

// KubeconfigOverrides names the variables that someone has set to choose a server or an identity.
// A run with a Cluster does not get them.
func (e Env) KubeconfigOverrides() []string {
	var names []string
	for _, entry := range e {
		if name, _, _ := strings.Cut(entry, "="); overridesKubeconfig(name) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// withKubeconfig has every client use that file, and nothing else. Past the gateway a child
// would get no owner, a run would have the operator's identity, and a preview would write.
func (e Env) withKubeconfig(file string) Env {
	kept := slices.DeleteFunc(slices.Clone(e), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return overridesKubeconfig(name) || locatesPodsServer(name)
	})
	return kept.With("KUBECONFIG", file).With("K8S_AUTH_KUBECONFIG", file).bypassingProxy()
}
