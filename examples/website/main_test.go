package main

import (
	"os"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	webv1 "github.com/playloop-io/playloop/examples/website/api/v1"
	"github.com/playloop-io/playloop/reconciler/reconcilertest"
	"github.com/playloop-io/playloop/reconciler/reconcilertest/verify"
	"github.com/playloop-io/playloop/runner/ansible"
)

func newCluster(t *testing.T) *reconcilertest.Cluster {
	needsTools(t)
	scheme := runtime.NewScheme()
	must(t, webv1.AddToScheme(scheme))
	return reconcilertest.Envtest(t, scheme, "config/crd.yaml")
}

func operator(t *testing.T) func(ctrl.Manager) error {
	project, err := ansible.Open(t.Context(), ansible.Config{FS: roles, Env: []string{"ANSIBLE_GATHERING=explicit"}})
	must(t, err)
	t.Cleanup(project.Close)
	return func(mgr ctrl.Manager) error { return setup(mgr, project) }
}

func TestTheRolesAreSafeToRunAgain(t *testing.T) {
	c := newCluster(t)
	c.Verify(operator(t), verify.Options{
		Files: []string{"testdata/edited.yaml"},
		RBAC:  []string{"config/rbac.yaml"},
	})
}

// putFile creates the objects of a manifest.
func putFile(t *testing.T, c *reconcilertest.Cluster, path string) {
	content, err := os.ReadFile(path)
	must(t, err)
	for document := range strings.SplitSeq(string(content), "\n---\n") {
		obj := &unstructured.Unstructured{}
		must(t, yaml.Unmarshal([]byte(document), obj))
		must(t, client.NewNamespacedClient(c, "default").Create(t.Context(), obj))
	}
}

func TestLifeOfAWebsite(t *testing.T) {
	c := newCluster(t)
	for _, path := range []string{"config/rbac.yaml", "config/operator.yaml", "config/sample.yaml"} {
		putFile(t, c, path)
	}
	c.Config = rest.CopyConfig(c.Config)
	c.Config.Impersonate.UserName = "system:serviceaccount:default:website-operator"
	c.Start(operator(t))

	name := metav1.ObjectMeta{Namespace: "default", Name: "hello"}
	site, page, servers := &webv1.Website{ObjectMeta: name}, &corev1.ConfigMap{ObjectMeta: name}, &appsv1.Deployment{ObjectMeta: name}
	children := []client.Object{page, servers, &corev1.Service{ObjectMeta: name}}
	if message := c.Await(site, "Ready", metav1.ConditionFalse).Message; message != "Deployment default/hello: 0 of 2 available" {
		t.Errorf("with no Pods, the message is %q", message)
	}
	stopStandIn := c.StandIn()
	c.Await(site, "Ready", metav1.ConditionTrue)
	for _, child := range children {
		if c.Read(child); len(child.GetOwnerReferences()) != 1 || child.GetOwnerReferences()[0].UID != site.UID {
			t.Errorf("%T has the owners %v", child, child.GetOwnerReferences())
		}
	}
	if site.Status.URL != "http://hello.default.svc" || *servers.Spec.Replicas != 2 {
		t.Errorf("URL %q with %d replicas", site.Status.URL, *servers.Spec.Replicas)
	}

	c.Edit(site, func() { site.Spec.Content = "{{ 7 * 7 }}" })
	c.Await(site, "Ready", metav1.ConditionTrue)
	if c.Read(page); page.Data["index.html"] != "{{ 7 * 7 }}" {
		t.Errorf("the page is %q", page.Data)
	}

	c.Edit(site, func() { site.Spec.ServiceType = "Teleport" })
	failure := c.Await(site, "Ready", metav1.ConditionFalse).Message
	for _, want := range []string{`Unsupported value: "Teleport"`, `task "Expose the servers"`, "roles/site/tasks/main.yml:17"} {
		if !strings.Contains(failure, want) || !strings.Contains(c.AwaitEvent(site, "Failed"), want) {
			t.Errorf("the failure lacks %q: %s", want, failure)
		}
	}

	c.Edit(site, func() { site.Spec.ServiceType = "" })
	c.Await(site, "Ready", metav1.ConditionTrue)
	c.AwaitEvent(site, "Recovered")

	budget := &policyv1.PodDisruptionBudget{ObjectMeta: name}
	c.Read(budget)
	stopStandIn()
	c.Edit(site, func() { site.Spec.Replicas = new(int32(1)) })
	c.AwaitGone(budget)
	c.Await(site, "Ready", metav1.ConditionFalse)
	c.StandIn()
	c.Await(site, "Ready", metav1.ConditionTrue)

	c.Remove(site)
	c.AwaitEvent(site, "CleanedUp")
	archive := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "hello-archive"}}
	if c.Read(archive); archive.Data["index.html"] != "{{ 7 * 7 }}" || archive.OwnerReferences != nil {
		t.Errorf("the archive is %v", archive)
	}
	for _, child := range children {
		c.AwaitGone(child)
	}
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
		t.Skip("it needs an API server, and Ansible")
	}
}
