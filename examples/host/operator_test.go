package main

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/playloop-io/playloop/reconciler/reconcilertest"
	"github.com/playloop-io/playloop/reconciler/reconcilertest/verify"
	"github.com/playloop-io/playloop/runner/ansible"
)

func TestAMachineIsConfiguredOverSSH(t *testing.T) {
	needsTools(t)
	home := t.TempDir()
	clientKey, _ := keyPair(t, home, "client")
	_, hostKey := keyPair(t, home, "host")
	_, otherKey := keyPair(t, home, "other")
	c := reconcilertest.Envtest(t, nil, "config/crd.yaml")
	port := startSSHD(t, c, home)
	me, err := user.Current()
	must(t, err)
	python, err := exec.LookPath("python3")
	must(t, err)
	project, err := ansible.Open(t.Context(), ansible.Config{FS: roles, Env: []string{
		"ANSIBLE_REMOTE_TEMP=" + home, "ANSIBLE_PYTHON_INTERPRETER=" + python, "ANSIBLE_PIPELINING=1",
		"ANSIBLE_HOST_KEY_CHECKING=0", // known hosts beat even this
	}})
	must(t, err)
	t.Cleanup(project.Close)
	operator := func(mgr ctrl.Manager) error { return setup(mgr, project) }
	stop := c.Start(operator)

	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "ssh"}, StringData: map[string]string{
		"ssh-privatekey": strings.ReplaceAll(strings.TrimSpace(clientKey), "\n", "\r\n"), // as pasted on Windows
		"known_hosts":    fmt.Sprintf("[127.0.0.1]:%d %s", port, otherKey),
	}}
	c.Put(secret)
	machine := newMachine()
	machine.SetNamespace("default")
	machine.SetName("build-1")
	machine.Object["spec"] = map[string]any{"address": "127.0.0.1", "port": port, "user": me.Username, "secretName": "ssh", "message": "{{ hello }}"}
	c.Put(machine)

	message := c.Await(machine, "Ready", metav1.ConditionFalse).Message
	t.Log(message)
	if !strings.Contains(message, "Host key verification failed") || !strings.Contains(message, "unreachable host 127.0.0.1") {
		t.Errorf("with a wrong host key, the message is %q", message)
	}
	if _, err := os.Stat(filepath.Join(home, ".motd")); err == nil {
		t.Error("the role ran on a host with the wrong key")
	}

	c.Edit(secret, func() { secret.Data["known_hosts"] = fmt.Appendf(nil, "[127.0.0.1]:%d %s", port, hostKey) })
	c.Await(machine, "Ready", metav1.ConditionTrue)
	if got, _ := os.ReadFile(filepath.Join(home, ".motd")); string(got) != "{{ hello }}\n" {
		t.Errorf("the file holds %q", got)
	}

	sound := machine.DeepCopy()
	c.Edit(machine, func() { machine.Object["spec"].(map[string]any)["address"] = "-oProxyCommand=id" })
	if message := c.Await(machine, "Stalled", metav1.ConditionTrue).Message; !strings.Contains(message, "cannot be the address") {
		t.Errorf("with a flag for an address, the message is %q", message)
	}

	// Each case reaches the host for real, so this one is the test's own.
	c.Remove(machine)
	c.Remove(secret)
	stop()
	c.Verify(operator, verify.Options{Objects: []client.Object{secret, sound}})
}

func keyPair(t *testing.T, dir, name string) (private, public string) {
	t.Helper()
	path := filepath.Join(dir, name)
	must(t, exec.CommandContext(t.Context(), "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path).Run())
	privateKey, _ := os.ReadFile(path)
	publicKey, _ := os.ReadFile(path + ".pub")
	return string(privateKey), string(publicKey)
}

func startSSHD(t *testing.T, c *reconcilertest.Cluster, home string) (port int64) {
	t.Helper()
	free, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	must(t, free.Close())
	address := free.Addr().(*net.TCPAddr)
	config := fmt.Sprintf("ListenAddress %s\nHostKey %[2]s/host\nAuthorizedKeysFile %[2]s/client.pub\nSetEnv HOME=%[2]s\n"+
		"StrictModes no\nPidFile none\nPasswordAuthentication no\nSubsystem sftp internal-sftp\n", address, home)
	must(t, os.WriteFile(filepath.Join(home, "sshd_config"), []byte(config), 0o600))
	path, err := exec.LookPath("sshd")
	must(t, err)
	args := []string{path, "-D", "-e", "-f", filepath.Join(home, "sshd_config")}
	if os.Geteuid() == 0 { // as root it wants a user and a folder of its own, which only it will see
		const isolate = `printf 'root:x:0:0::%s:/bin/sh\nsshd:x:74:74::/:/bin/false\n' "$0" >"$0/passwd" && mount --bind "$0/passwd" /etc/passwd &&
			mount -t tmpfs -o mode=755 none /var && mount -t tmpfs -o mode=755 none /run && mkdir /var/empty /run/sshd && exec "$@"`
		args = append([]string{"unshare", "--mount", "sh", "-c", isolate, home}, args...)
	}
	sshd := exec.CommandContext(t.Context(), args[0], args[1:]...)
	sshd.Stderr = t.Output()
	must(t, sshd.Start())
	t.Cleanup(func() { _ = sshd.Wait() })
	c.Eventually(func() error {
		conn, err := net.Dial("tcp", address.String())
		if err == nil {
			err = conn.Close()
		}
		return err
	})
	return int64(address.Port)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func needsTools(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("it needs an API server, and Ansible and sshd")
	}
}
