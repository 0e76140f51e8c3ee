package main

import (
	"strings"
	"testing"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/playloop-io/playloop/reconciler/reconcilertest"
	"github.com/playloop-io/playloop/reconciler/reconcilertest/verify"
	"github.com/playloop-io/playloop/runner/ansible"
)

func TestEachRunIsOneTrace(t *testing.T) {
	needsTools(t)
	project, err := ansible.Open(t.Context(), ansible.Config{FS: roles, Env: []string{"ANSIBLE_GATHERING=explicit"}})
	must(t, err)
	t.Cleanup(project.Close)
	spans := tracetest.NewSpanRecorder()
	tracer := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)).Tracer("test")
	c := reconcilertest.Envtest(t, nil)
	c.Config = withTracing(c.Config, tracer)
	operator := func(mgr ctrl.Manager) error { return setup(mgr, project, tracer) }
	stop := c.Start(operator)

	shop := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop", Labels: map[string]string{"greet": "true"}}}
	c.Put(shop)
	c.Read(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "welcome"}})
	c.Rerun(shop)

	traces := map[string][]string{}
	for _, span := range spans.Ended() {
		id := span.SpanContext().TraceID().String()
		traces[id] = append(traces[id], span.Name())
	}
	if len(traces) != 2 {
		t.Errorf("two runs have made the traces %v", traces)
	}
	for _, names := range traces {
		for _, want := range []string{"run shop", "Choose a greeting", "Publish it", "GET /api/v1/namespaces/shop/configmaps/welcome"} {
			if !strings.Contains(strings.Join(names, "\n"), want) {
				t.Errorf("a trace lacks %q: %q", want, names)
			}
		}
	}

	stop()
	another := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "another", Labels: shop.Labels}}
	c.Verify(operator, verify.Options{Objects: []client.Object{another}})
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
