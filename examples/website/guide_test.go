package main

import (
	"context"
	"errors"

	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	webv1 "github.com/playloop-io/playloop/examples/website/api/v1"
	"github.com/playloop-io/playloop/reconciler"
	"github.com/playloop-io/playloop/reconciler/reconcilertest"
	"github.com/playloop-io/playloop/reconciler/watches"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/runner/ansible"
	"github.com/playloop-io/playloop/status"
)

// The manual quotes this file.

func publish(ctx context.Context, site *webv1.Website, req runner.Request) (runner.Result, error) {
	if site.Spec.Content == "" {
		return runner.Result{}, reconcile.TerminalError(errors.New("spec.content is empty: write something"))
	}
	c, err := req.Cluster.Client()
	if err != nil {
		return runner.Result{}, err
	}
	page := corev1ac.ConfigMap(site.Name, site.Namespace).WithData(map[string]string{"index.html": site.Spec.Content})
	err = c.Apply(ctx, page, client.FieldOwner("website"), client.ForceOwnership)
	return runner.Result{Status: map[string]any{"url": "http://" + site.Name}}, err
}

func TestPublish(t *testing.T) {
	scheme := runtime.NewScheme()
	must(t, webv1.AddToScheme(scheme))
	site := &webv1.Website{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "hello"}}
	c := reconcilertest.Fake(t, scheme) // or Envtest(t, scheme, "config/crd.yaml")
	c.Start(func(mgr ctrl.Manager) error {
		return reconciler.Register(mgr, &webv1.Website{}, runner.Typed(publish), reconciler.Options{})
	})
	c.Put(site)
	c.Await(site, "Stalled", metav1.ConditionTrue) // it has no content
	c.Edit(site, func() { site.Spec.Content = "Hello" })
	c.Await(site, "Ready", metav1.ConditionTrue)
	if c.Rerun(site) != status.Succeeded || site.Status.URL != "http://hello" {
		t.Errorf("the status is %+v", site.Status)
	}
	c.Remove(site)
}

func Example_triggers() {
	_ = reconciler.Options{
		Timeout: 10 * time.Minute,
		Triggers: reconciler.Triggers{
			Interrupt: true,
			Resync:    func(client.Object) time.Duration { return time.Hour },
		},
	}
}

func Example_limit() {
	var project *ansible.Project
	limit := runner.Limit(2)
	site, archive := limit(project.Role("site")), limit(project.Role("archive"))
	_, _ = site, archive
}

func Example_ownController() {
	_ = func(mgr ctrl.Manager, project *ansible.Project) error {
		r, err := reconciler.New(mgr, &webv1.Website{}, project.Role("site"), reconciler.Options{})
		if err != nil {
			return err
		}
		return ctrl.NewControllerManagedBy(mgr).Named("website").
			WithOptions(controller.Options{MaxConcurrentReconciles: 4}).WatchesRawSource(r.Source()).Complete(r)
	}
}

func Example_watches() {
	_ = func(ctx context.Context, mgr ctrl.Manager, project *ansible.Project, checkQuota runner.Runner) error {
		all, err := watches.Load(ctx, "watches.yaml", project, watches.Defaults{Resync: 10 * time.Hour})
		for _, w := range all {
			w.Runner = runner.Sequence(checkQuota, w.Runner)
			err = errors.Join(err, w.Register(mgr))
		}
		return err
	}
}

func Example_shard() {
	shard := labels.SelectorFromSet(labels.Set{"shard": "a"})
	options := ctrl.Options{LeaderElection: true, LeaderElectionID: "website"}
	mgr, err := ctrl.NewManager(ctrl.GetConfigOrDie(), reconciler.Shard(options, shard, &webv1.Website{}))
	_, _ = mgr, err
}
