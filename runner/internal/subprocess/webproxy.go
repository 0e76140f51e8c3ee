package subprocess

import (
	"cmp"
	"embed"
	"io/fs"
	"os"
	"slices"
	"strings"
)

const gatewayHost = "127.0.0.1"

//go:embed python/sitecustomize.py
var python embed.FS

// PythonSite is a folder for [Env.WithPythonSite]. It keeps Python's Kubernetes client from taking a web proxy
// to the gateway.
var PythonSite, _ = fs.Sub(python, "python") // the name is valid

// WithPythonSite has each Python load the copy of [PythonSite] in dir.
func (e Env) WithPythonSite(dir string) Env {
	if own := e.Get("PYTHONPATH"); own != "" {
		dir += string(os.PathListSeparator) + own
	}
	return e.With("PYTHONPATH", dir)
}

// AddPythonSite gives the run a copy of [PythonSite] of its own. A failure fails the job.
func (w *Workspace) AddPythonSite() {
	dir := w.Mkdir("site")
	w.Env, w.err = w.Env.WithPythonSite(dir), cmp.Or(w.err, os.CopyFS(dir, PythonSite))
}

// bypassingProxy exempts the gateway for the clients that heed NO_PROXY, such as curl. Go's do so unasked.
func (e Env) bypassingProxy() Env {
	isSet := func(name string) bool { return e.Get(name)+e.Get(strings.ToUpper(name)) != "" }
	if !slices.ContainsFunc([]string{"https_proxy", "http_proxy", "all_proxy"}, isSet) {
		return e
	}
	lower, upper := e.Get("no_proxy"), e.Get("NO_PROXY") // clients differ in which one they prefer
	e = e.With("no_proxy", withGateway(cmp.Or(lower, upper))).With("NO_PROXY", withGateway(cmp.Or(upper, lower)))
	// This is how kubernetes.core learns of the exemptions for other clusters.
	return e.With("K8S_AUTH_NO_PROXY", withGateway(cmp.Or(e.Get("K8S_AUTH_NO_PROXY"), lower, upper)))
}

func withGateway(hosts string) string {
	if hosts == "*" || slices.Contains(strings.Split(hosts, ","), gatewayHost) {
		return hosts
	}
	return strings.TrimPrefix(hosts+","+gatewayHost, ",")
}
