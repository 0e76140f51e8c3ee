// Package controlplane runs a throw-away etcd and kube-apiserver on this machine.
//
// It does not start them through envtest. That executes Go templates, for which the linker keeps every method of every
// type: each operator would pay for it with 12 MiB of memory. And envtest's programs outlive a process that is killed.
package controlplane

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

const (
	loopback     = "127.0.0.1"
	startTimeout = 2 * time.Minute
	// etcdSocket is in the plane's folder, where no other user can reach it. It is relative, since a socket's path
	// must be short, and etcd wants something like a port in it.
	etcdSocket = "unix://etcd:0"
)

// Plane is one API server with its etcd.
type Plane struct {
	// Admin has all rights.
	Admin *rest.Config

	folder  string
	running sync.WaitGroup
	life    context.Context // it ends with either program, for that program's reason
	end     context.CancelCauseFunc
}

// Start runs the programs of a folder, and returns once the API server is ready. The context bounds only the start.
func Start(ctx context.Context, programs string) (p *Plane, err error) {
	for range 3 {
		p, err = start(ctx, programs)
		lostItsPort := err != nil && strings.Contains(err.Error(), "address already in use") // no port can be reserved
		if !lostItsPort {
			break
		}
	}
	return p, err
}

func start(ctx context.Context, programs string) (*Plane, error) {
	folder, err := os.MkdirTemp("", "playloop-cluster-")
	if err != nil {
		return nil, err
	}
	p := &Plane{folder: folder}
	p.life, p.end = context.WithCancelCause(context.WithoutCancel(ctx))
	if err := p.launch(ctx, programs); err != nil {
		p.Stop()
		return nil, err
	}
	return p, nil
}

func (p *Plane) launch(ctx context.Context, programs string) error {
	port, err := freePort()
	if err != nil {
		return err
	}
	p.Admin, err = writeCredentials(p.folder, port)
	if err != nil {
		return err
	}
	p.running.Go(func() { p.end(p.run(filepath.Join(programs, "etcd"), etcdFlags(p.folder))) })
	p.running.Go(func() { p.end(p.run(filepath.Join(programs, "kube-apiserver"), serverFlags(p.folder, port))) })
	return p.waitUntilReady(ctx)
}

// Err says which program has ended, and why. It is nil while both run.
func (p *Plane) Err() error { return context.Cause(p.life) }

// Stop kills the programs, and removes their data.
func (p *Plane) Stop() {
	p.end(nil)
	p.running.Wait()
	_ = os.RemoveAll(p.folder) // it is in the temporary folder, and holds nothing of the user's
}

func etcdFlags(folder string) []string {
	return []string{
		"--data-dir=" + filepath.Join(folder, "data"),
		"--listen-client-urls=" + etcdSocket,
		"--advertise-client-urls=" + etcdSocket,
		"--listen-peer-urls=unix://peer:0",
		"--unsafe-no-fsync",
		"--log-level=error",
	}
}

func serverFlags(folder, port string) []string {
	return []string{
		"--etcd-servers=" + etcdSocket,
		"--bind-address=" + loopback,
		"--advertise-address=" + loopback,
		"--secure-port=" + port,
		"--cert-dir=" + folder,
		"--tls-cert-file=server.crt",
		"--tls-private-key-file=server.key",
		"--token-auth-file=tokens.csv",
		"--authorization-mode=RBAC",
		"--service-account-issuer=https://" + loopback,
		"--service-account-key-file=accounts.key",
		"--service-account-signing-key-file=accounts.key",
		"--service-cluster-ip-range=10.0.0.0/24",
		"--allow-privileged",
		"--endpoint-reconciler-type=none",
		"--disable-admission-plugins=ServiceAccount,PersistentVolumeClaimResize", // nothing here serves those
		"--enable-priority-and-fairness=false",
	}
}

func freePort() (string, error) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.ParseIP(loopback)})
	if err != nil {
		return "", err
	}
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port), listener.Close()
}

// writeCredentials writes the files that serverFlags name, and returns how an administrator connects.
func writeCredentials(folder, port string) (*rest.Config, error) {
	certificate, key, err := cert.GenerateSelfSignedCertKey(loopback, nil, nil)
	if err != nil {
		return nil, err
	}
	accountsKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return nil, err
	}
	token := rand.Text()
	for name, content := range map[string][]byte{
		"server.crt":   certificate,
		"server.key":   key,
		"accounts.key": accountsKey,
		"tokens.csv":   []byte(token + ",admin,admin,system:masters\n"),
	} {
		if err := os.WriteFile(filepath.Join(folder, name), content, 0o600); err != nil {
			return nil, err
		}
	}
	return &rest.Config{
		Host:            "https://" + net.JoinHostPort(loopback, port),
		BearerToken:     token,
		TLSClientConfig: rest.TLSClientConfig{CAData: certificate},
		QPS:             -1, // nobody else uses this server
	}, nil
}

// run returns why the program has ended, with the last lines that it printed.
func (p *Plane) run(program string, flags []string) error {
	name := filepath.Base(program)
	log, err := os.Create(filepath.Join(p.folder, name+".log"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.CommandContext(p.life, program, flags...)
	cmd.Dir = p.folder
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = processAttributes()
	ended := cmp.Or(cmd.Run(), errors.New("exit status 0"))
	return fmt.Errorf("%s ended (%w): %s", name, ended, p.lastLinesOf(name))
}

func (p *Plane) lastLinesOf(program string) string {
	printed, _ := os.ReadFile(filepath.Join(p.folder, program+".log"))
	lines := strings.Split(strings.TrimSpace(string(printed)), "\n")
	return strings.Join(lines[max(0, len(lines)-3):], "\n")
}

// waitUntilReady also waits for the namespace default, which the API server makes in the background.
func (p *Plane) waitUntilReady(ctx context.Context) error {
	client, err := rest.HTTPClientFor(p.Admin)
	if err != nil {
		return err
	}
	defer client.CloseIdleConnections()
	isReady := func(ctx context.Context) (bool, error) {
		for _, path := range []string{"/readyz", "/api/v1/namespaces/default"} {
			if _, err := read(ctx, client, p.Admin.Host+path); err != nil {
				return false, p.Err()
			}
		}
		return true, nil
	}
	err = wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, startTimeout, true, isReady)
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("kube-apiserver is not ready after %s: %s", startTimeout, p.lastLinesOf("kube-apiserver"))
	}
	return err
}
