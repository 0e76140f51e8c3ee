package test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/playloop-io/playloop/reconciler/reconcilertest/verify"
)

// downloadVersion is exact, so that a copy from an earlier day is found without the network.
const downloadVersion = "1.34.1"

const assetsVariable = "KUBEBUILDER_ASSETS"

// servers are throw-away API servers on loopback, each with its own etcd.
type servers struct {
	environments []*envtest.Environment
	errs         []error
	starting     sync.WaitGroup
}

// startServers returns at once. The index is where to find a download, or empty for envtest's own.
func startServers(count int, index string) *servers {
	s := &servers{errs: make([]error, count)}
	for range count {
		s.environments = append(s.environments, newEnvironment())
	}
	s.starting.Go(func() {
		next := 0
		if folder := os.Getenv(assetsVariable); folder != "" {
			s.errs[0] = checkAssets(folder)
		} else { // the others find what the first has downloaded
			s.errs[0] = download(s.environments, index)
			next = 1
		}
		if s.errs[0] != nil {
			return
		}
		for i := next; i < count; i++ {
			s.starting.Go(func() { _, s.errs[i] = s.environments[i].Start() })
		}
	})
	return s
}

func newEnvironment() *envtest.Environment {
	env := &envtest.Environment{
		UseExistingCluster:       new(false), // whatever USE_EXISTING_CLUSTER says
		ControlPlaneStartTimeout: 2 * time.Minute,
		ControlPlaneStopTimeout:  time.Minute,
	}
	env.ControlPlane.GetAPIServer().Configure().
		Set("advertise-address", "127.0.0.1").
		Set("endpoint-reconciler-type", "none").
		Set("disable-admission-plugins", "ServiceAccount,PersistentVolumeClaimResize"). // nothing here serves those
		Set("enable-priority-and-fairness", "false").
		Set("shutdown-watch-termination-grace-period", "1s")
	return env
}

func checkAssets(folder string) error {
	for _, program := range []string{"etcd", "kube-apiserver"} {
		if !exists(filepath.Join(folder, program)) {
			return fmt.Errorf("%s is %s, which has no %s: set it to a folder with etcd and kube-apiserver, "+
				"or unset it to have them downloaded", assetsVariable, folder, program)
		}
	}
	return nil
}

// download starts the first environment, which fetches the programs unless setup-envtest's folder has them.
func download(environments []*envtest.Environment, index string) error {
	folder, err := envtest.SetupEnvtestDefaultBinaryAssetsDirectory()
	if err == nil {
		for _, env := range environments {
			env.DownloadBinaryAssets, env.DownloadBinaryAssetsVersion = true, downloadVersion
			env.DownloadBinaryAssetsIndexURL, env.BinaryAssetsDirectory = index, folder
		}
		_, err = environments[0].Start()
	}
	if err != nil && environments[0].ControlPlane.GetAPIServer().Path == "" {
		return fmt.Errorf("etcd and kube-apiserver %s could not be downloaded. Without a network, "+
			"set %s to a folder that has both: %w", downloadVersion, assetsVariable, err)
	}
	return err
}

func (s *servers) wait() (started []verify.Server, err error) {
	s.starting.Wait()
	for i, env := range s.environments {
		if s.errs[i] != nil {
			return nil, fmt.Errorf("starting the API server: %w", s.errs[i])
		}
		started = append(started, verify.Server{Admin: env.Config})
	}
	return started, nil
}

// stop ends the programs, and removes their data.
func (s *servers) stop() {
	s.starting.Wait()
	var stopping sync.WaitGroup
	for i, env := range s.environments {
		stopping.Go(func() {
			if err := env.Stop(); err != nil && env.Config != nil && s.errs[i] == nil && !errors.Is(err, os.ErrProcessDone) {
				fmt.Fprintln(os.Stderr, "Warning: stopping the API server:", err)
			}
		})
	}
	stopping.Wait()
}
