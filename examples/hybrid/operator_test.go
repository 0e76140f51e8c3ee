package main

import (
	"fmt"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/playloop-io/playloop/reconciler"
	"github.com/playloop-io/playloop/reconciler/reconcilertest"
	"github.com/playloop-io/playloop/reconciler/reconcilertest/verify"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/runner/ansible"
)

func newSite() (*SecureSite, *runtime.Scheme) {
	site, scheme := &SecureSite{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "shop"}}, runtime.NewScheme()
	site.Spec.Host, site.Spec.Replicas = "shop.example.com", 3
	addToScheme(scheme)
	return site, scheme
}

func operator(t *testing.T) func(ctrl.Manager) error {
	project, err := ansible.Open(t.Context(), ansible.Config{FS: roles, Env: []string{"ANSIBLE_GATHERING=explicit"}})
	must(t, err)
	t.Cleanup(project.Close)
	return func(mgr ctrl.Manager) error { return setup(mgr, project) }
}

func TestTheStepsAreSafeToRunAgain(t *testing.T) {
	needsTools(t)
	_, scheme := newSite()
	c := reconcilertest.Envtest(t, scheme, "config/crd.yaml")
	c.Verify(operator(t), verify.Options{Files: []string{"config/sample.yaml"}})
}

func TestGoAndARoleTakeTurns(t *testing.T) {
	needsTools(t)
	site, scheme := newSite()
	c := reconcilertest.Envtest(t, scheme, "config/crd.yaml")
	c.Start(operator(t))
	c.Put(site)

	servers := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "shop-servers"}}
	makeAvailable := func(n int32) {
		c.Eventually(func() error {
			c.Read(servers)
			servers.Status = appsv1.DeploymentStatus{ObservedGeneration: servers.Generation, Replicas: 3, ReadyReplicas: n, AvailableReplicas: n}
			return c.Status().Update(t.Context(), servers)
		})
	}
	makeAvailable(1)
	c.Eventually(func() error {
		if message := c.Await(site, "Ready", metav1.ConditionFalse).Message; message != "1 of 3 available" {
			return fmt.Errorf("the message is %q", message)
		}
		return nil
	})
	makeAvailable(3)
	c.Await(site, "Ready", metav1.ConditionTrue)

	secret := secretOf(site)
	c.Read(secret)
	pair, err := keyPair(secret)
	must(t, err)
	if serial := servers.Spec.Template.Annotations["web.example.com/serial"]; serial != "serial-"+pair.Leaf.SerialNumber.Text(16) {
		t.Errorf("the servers have %s, not the serial of the Secret", serial)
	}

	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: site.Namespace, Name: "last", Labels: map[string]string{"site": site.Name}},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "web", Image: "web"}}},
	}
	c.Put(pod)
	must(t, c.Delete(t.Context(), site))
	if message := c.Await(site, "Ready", metav1.ConditionFalse).Message; message != "Servers that have not stopped yet: 1" {
		t.Errorf("the message is %q", message)
	}
	c.Remove(pod)
	c.Remove(site)
	c.AwaitGone(servers) // nothing collects garbage here: the finalizers did it
	c.AwaitGone(secret)
}

func TestCertificateIsRenewedBeforeItExpires(t *testing.T) {
	site, scheme := newSite()
	c := reconcilertest.Fake(t, scheme)
	secret := secretOf(site)
	var err error
	secret.Data, err = selfSigned(site.Spec.Host, renewBefore+3*time.Second)
	must(t, err)
	c.Put(secret)
	c.Put(site)
	c.Start(func(mgr ctrl.Manager) error {
		return reconciler.Register(mgr, &SecureSite{}, runner.Typed(issueCertificate), reconciler.Options{})
	})

	c.Eventually(func() error {
		c.Read(site)
		if expires, _ := time.Parse(time.RFC3339, site.Status.Expires); time.Until(expires) < lifetime-time.Hour {
			return fmt.Errorf("it expires %q", site.Status.Expires)
		}
		return nil
	})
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
