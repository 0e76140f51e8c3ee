package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	webv1 "github.com/playloop-io/playloop/examples/website/api/v1"
	"github.com/playloop-io/playloop/reconciler"
	"github.com/playloop-io/playloop/reconciler/finalizer"
	"github.com/playloop-io/playloop/runner"
)

type validator struct{}

func (validator) ValidateCreate(_ context.Context, site *webv1.Website) (admission.Warnings, error) {
	if site.Spec.Content == "lorem ipsum" {
		return nil, errors.New("spec.content is a placeholder")
	}
	return nil, nil
}

func (v validator) ValidateUpdate(ctx context.Context, old, site *webv1.Website) (admission.Warnings, error) {
	if old.Generation == site.Generation { // the spec is the same, as when a finalizer comes or goes
		return nil, nil
	}
	return v.ValidateCreate(ctx, site)
}

func (validator) ValidateDelete(context.Context, *webv1.Website) (admission.Warnings, error) {
	return nil, nil
}

func addWebhook(mgr ctrl.Manager) error {
	return ctrl.NewWebhookManagedBy(mgr, &webv1.Website{}).WithValidator(validator{}).Complete()
}

// The guide's section on webhooks quotes this validator.
func TestAWebhookInTheSameManager(t *testing.T) {
	c, namespace := newCluster(t), "default"
	placeholder := func(name string) *webv1.Website {
		return &webv1.Website{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Spec: webv1.WebsiteSpec{Content: "lorem ipsum"}}
	}
	older := placeholder("from-before-the-rule")
	c.Put(older)

	configuration := &admissionv1.ValidatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: "websites"},
		Webhooks: []admissionv1.ValidatingWebhook{{
			Name: "websites.web.example.com", AdmissionReviewVersions: []string{"v1"}, SideEffects: new(admissionv1.SideEffectClassNone),
			ClientConfig: admissionv1.WebhookClientConfig{Service: &admissionv1.ServiceReference{Path: new("/validate-web-example-com-v1-website")}},
			Rules: []admissionv1.RuleWithOperations{{
				Operations: []admissionv1.OperationType{admissionv1.Create, admissionv1.Update},
				Rule:       admissionv1.Rule{APIGroups: []string{"web.example.com"}, APIVersions: []string{"v1"}, Resources: []string{"websites"}},
			}},
		}},
	}
	hooks := envtest.WebhookInstallOptions{ValidatingWebhooks: []*admissionv1.ValidatingWebhookConfiguration{configuration}}
	must(t, hooks.Install(c.Config))
	t.Cleanup(func() { must(t, errors.Join(c.Delete(context.Background(), configuration), hooks.Cleanup())) })

	mgr, err := ctrl.NewManager(c.Config, ctrl.Options{
		Scheme: c.Scheme(), Metrics: server.Options{BindAddress: "0"},
		WebhookServer: webhook.NewServer(webhook.Options{Host: hooks.LocalServingHost, Port: hooks.LocalServingPort, CertDir: hooks.LocalServingCertDir}),
	})
	must(t, err)
	nothing := runner.Func(func(context.Context, runner.Request) (runner.Result, error) { return runner.Result{}, nil })
	must(t, errors.Join(addWebhook(mgr), reconciler.Register(mgr, &webv1.Website{}, nothing, reconciler.Options{
		Name: "with-webhook-" + rand.Text(), Finalizers: finalizer.Chain{finalizer.New("web.example.com/archive", nothing)},
	})))
	stopped := make(chan error)
	go func() { stopped <- mgr.Start(t.Context()) }()
	t.Cleanup(func() { must(t, <-stopped) })

	c.Eventually(func() error {
		err := c.Create(t.Context(), placeholder("new"), client.DryRunAll)
		if err == nil || !strings.Contains(err.Error(), "is a placeholder") {
			return fmt.Errorf("the webhook does not answer yet: %w", err)
		}
		return nil
	})
	c.Await(older, "Ready", metav1.ConditionTrue)
	if !slices.Equal(older.Finalizers, []string{"web.example.com/archive"}) {
		t.Errorf("the finalizers are %v", older.Finalizers)
	}
	err = c.Patch(t.Context(), older, client.RawPatch(types.MergePatchType, []byte(`{"spec": {"replicas": 3}}`)))
	if err == nil || !strings.Contains(err.Error(), "is a placeholder") {
		t.Errorf("an edit of the spec has led to %v", err)
	}
	c.Remove(older)
}
