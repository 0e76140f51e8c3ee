// Package testcluster starts a real control plane on loopback, for the tests, the demo and the benchmark.
package testcluster

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
)

// Options say what a cluster has besides etcd and kube-apiserver.
type Options struct {
	// CRDs are files or folders, installed along with the Widget and Gadget kinds.
	CRDs []string
	// GarbageCollector starts kube-controller-manager.
	GarbageCollector bool
	// Workloads starts it too, with the controllers of the kinds that run Pods. No scheduler or kubelet runs,
	// so a test writes the status of each Pod.
	Workloads bool
	// Audit has the API server log the writes of users that [Cluster.Audited] has made, for [Cluster.Writes].
	Audit bool
}

// Cluster is a running control plane.
type Cluster struct {
	// Config is an administrator's, and Kubeconfig the path of a file that says the same.
	Config     *rest.Config
	Kubeconfig string

	env             *envtest.Environment
	stopControllers func()
	auditDir        string
}

// Start takes its programs from PATH. It never reads the user's kubeconfig.
func Start(opts Options) (_ *Cluster, err error) {
	paths := map[string]string{}
	for _, name := range []string{"etcd", "kube-apiserver", "kubectl", "kube-controller-manager"} {
		paths[name], err = exec.LookPath(name)
		if err != nil {
			return nil, fmt.Errorf("%w: run this through make, which installs it", err)
		}
	}
	c := &Cluster{stopControllers: func() {}, env: &envtest.Environment{
		UseExistingCluster: new(false), CRDs: definitions(), CRDDirectoryPaths: opts.CRDs, ErrorIfCRDPathMissing: true,
		ControlPlaneStartTimeout: 2 * time.Minute, ControlPlaneStopTimeout: time.Minute,
		CRDInstallOptions: envtest.CRDInstallOptions{MaxTime: time.Minute},
		ControlPlane: envtest.ControlPlane{
			Etcd: &envtest.Etcd{
				Path: paths["etcd"],
			},
			APIServer:   &envtest.APIServer{Path: paths["kube-apiserver"]},
			KubectlPath: paths["kubectl"],
		},
	}}
	c.env.ControlPlane.APIServer.Configure().
		Set("advertise-address", "127.0.0.1").
		Set("endpoint-reconciler-type", "none").Set("service-cluster-ip-range", "10.0.0.0/16").
		Set("shutdown-watch-termination-grace-period", "1s").Set("kubelet-preferred-address-types", "InternalIP").
		Set("enable-admission-plugins", "OwnerReferencesPermissionEnforcement") // as OpenShift does
	defer func() {
		if err != nil {
			c.Stop()
		}
	}()
	if opts.Audit {
		if err := c.configureAudit(); err != nil {
			return nil, err
		}
	}
	c.Config, err = c.env.Start()
	if err != nil {
		return nil, err
	}
	c.Config.QPS = -1
	c.Kubeconfig = filepath.Join(c.env.ControlPlane.APIServer.CertDir, "admin.kubeconfig")
	if err := os.WriteFile(c.Kubeconfig, c.env.KubeConfig, 0o600); err != nil {
		return nil, err
	}
	switch {
	case opts.Workloads:
		err = c.startControllers(paths["kube-controller-manager"], "garbagecollector,"+workloadControllers)
	case opts.GarbageCollector:
		err = c.startControllers(paths["kube-controller-manager"], "garbagecollector")
	}
	return c, err
}

const workloadControllers = "deployment,replicaset,replicationcontroller,statefulset,daemonset," +
	"job,ttl-after-finished,horizontalpodautoscaling"

func (c *Cluster) startControllers(path, names string) error {
	manager := exec.Command(path, "--kubeconfig="+c.Kubeconfig, "--controllers="+names, "--leader-elect=false",
		"--secure-port=0", "--kube-api-qps=500", "--kube-api-burst=500", "--horizontal-pod-autoscaler-sync-period=1s")
	if err := manager.Start(); err != nil {
		return err
	}
	c.stopControllers = func() { _, _ = manager.Process.Kill(), manager.Wait() }
	return nil
}

// Stop ends the programs and removes their data.
func (c *Cluster) Stop() {
	c.stopControllers()
	defer os.RemoveAll(c.auditDir)
	if err := c.env.Stop(); err != nil && !errors.Is(err, os.ErrProcessDone) {
		fmt.Fprintln(os.Stderr, "stopping the control plane:", err)
	}
}
