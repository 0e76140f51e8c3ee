package testcluster

import (
	"context"
	"flag"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/google/go-cmp/cmp"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

// Shared is one cluster for a package's tests, started when the first one asks for it.
type Shared struct {
	Options Options
	once    sync.Once
	cluster *Cluster
	err     error

	buildOnce sync.Once
	binary    string
	buildErr  error
}

// Main is for TestMain.
func (s *Shared) Main(m *testing.M) {
	flag.Parse()
	log.SetLogger(logr.Discard())
	klog.SetLogger(logr.Discard())
	m.Run()
	s.Stop()
}

// Stop ends the cluster, if a test has asked for it. Main calls it.
func (s *Shared) Stop() {
	if s.cluster != nil {
		s.cluster.Stop()
	}
}

// NeedsTools leaves a test out of go test -short. In any other run, a missing tool fails it.
func NeedsTools(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("it needs the tools that make installs")
	}
}

// ExamplesNeedTools does the same for a package's examples, which cannot skip themselves. It is for TestMain.
func ExamplesNeedTools() {
	flag.Parse()
	if testing.Short() && flag.Lookup("test.skip").Value.String() == "" {
		_ = flag.Set("test.skip", "^Example") // the pattern is valid
	}
}

// Get fails the test if the cluster cannot start.
func (s *Shared) Get(t testing.TB) *Cluster {
	t.Helper()
	NeedsTools(t)
	s.once.Do(func() { s.cluster, s.err = Start(s.Options) })
	Must(t, s.err)
	return s.cluster
}

// Must ends the test at an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Eventually waits until check returns nil, and otherwise fails with its last error.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	defer cancel()
	// A long wait asks less often, and so leaves the cores to what it waits for.
	pace := wait.Backoff{Duration: 20 * time.Millisecond, Factor: 1.2, Cap: 100 * time.Millisecond, Steps: 10}
	var last error
	err := pace.DelayFunc().Until(ctx, true, true, func(context.Context) (bool, error) {
		last = check()
		return last == nil, nil
	})
	if err != nil {
		t.Fatal("gave up waiting:", last)
	}
}

// Client returns an administrator's client that reads live.
func (c *Cluster) Client(t testing.TB) client.WithWatch {
	t.Helper()
	cl, err := client.NewWithWatch(c.Config, client.Options{})
	Must(t, err)
	return cl
}

// Namespace makes a new one.
func (c *Cluster) Namespace(t testing.TB) string {
	t.Helper()
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}}
	Must(t, c.Client(t).Create(t.Context(), namespace))
	return namespace.Name
}

// Install adds a CRD and waits until it is served.
func (c *Cluster) Install(t testing.TB, crd *apiextensionsv1.CustomResourceDefinition) {
	t.Helper()
	_, err := envtest.InstallCRDs(
		c.Config,
		envtest.CRDInstallOptions{CRDs: []*apiextensionsv1.CustomResourceDefinition{crd}, MaxTime: time.Minute},
	)
	Must(t, err)
}

// User returns the credentials of a new user who holds only a Role with these rules.
func (c *Cluster) User(t testing.TB, namespace string, rules ...rbacv1.PolicyRule) (name string, config *rest.Config) {
	t.Helper()
	name = "user-" + rand.String(8)
	c.Grant(t, name, namespace, rules...)
	return name, c.Login(t, name)
}

var logins sync.Mutex // envtest's certificate authority is not safe for concurrent use

// Login returns credentials for a user name.
func (c *Cluster) Login(t testing.TB, name string) *rest.Config {
	t.Helper()
	logins.Lock()
	defer logins.Unlock()
	user, err := c.env.AddUser(envtest.User{Name: name}, &rest.Config{QPS: -1})
	Must(t, err)
	return user.Config()
}

// Grant gives a user a Role, and waits until the authorizer has seen it.
func (c *Cluster) Grant(t testing.TB, user, namespace string, rules ...rbacv1.PolicyRule) {
	t.Helper()
	admin, meta := c.Client(t), metav1.ObjectMeta{Namespace: namespace, Name: "role-" + rand.String(8)}
	Must(t, admin.Create(t.Context(), &rbacv1.Role{ObjectMeta: meta, Rules: rules}))
	Must(t, admin.Create(t.Context(), &rbacv1.RoleBinding{
		ObjectMeta: meta,
		RoleRef:    rbacv1.RoleRef{Kind: "Role", Name: meta.Name},
		Subjects:   []rbacv1.Subject{{Kind: "User", Name: user}},
	}))
	Eventually(t, func() error {
		review := &authorizationv1.SubjectAccessReview{
			Spec: authorizationv1.SubjectAccessReviewSpec{User: user, ResourceAttributes: &authorizationv1.ResourceAttributes{
				Namespace: namespace, Group: rules[0].APIGroups[0], Resource: rules[0].Resources[0], Verb: rules[0].Verbs[0],
			}},
		}
		if err := admin.Create(t.Context(), review); err != nil || !review.Status.Allowed {
			return fmt.Errorf("not allowed yet: %w", err)
		}
		return nil
	})
}

// Kubectl runs kubectl as the administrator, and returns what it printed.
func (c *Cluster) Kubectl(t testing.TB, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "kubectl", args...)
	cmd.Env = append(os.Environ(), "KUBECONFIG="+c.Kubeconfig, "KUBECACHEDIR="+t.TempDir())
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("kubectl %v: %v\n%s", args, err, out)
	}
	return string(out)
}

// FreeAddress returns a port on loopback that was free a moment ago.
func FreeAddress(t testing.TB) *net.TCPAddr {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	Must(t, err)
	defer listener.Close()
	return listener.Addr().(*net.TCPAddr)
}

// Folder returns a temporary folder that holds the given files.
func Folder(t testing.TB, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, content := range files {
		path := filepath.Join(dir, name)
		Must(t, os.MkdirAll(filepath.Dir(path), 0o700))
		Must(t, os.WriteFile(path, []byte(content), 0o600))
	}
	return dir
}

// Contains fails the test for each part that text lacks. An error stands for its text.
func Contains(t testing.TB, text any, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(fmt.Sprint(text), part) {
			t.Errorf("%q is missing from: %.3000v", part, text)
		}
	}
}

// Equal fails the test with the difference.
func Equal[T any](t testing.TB, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got)\n%s", diff)
	}
}
