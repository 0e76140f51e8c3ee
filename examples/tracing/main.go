// Command tracing is an operator whose runs are OpenTelemetry traces.
package main

import (
	"context"
	"embed"
	"net/http"
	"os"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/playloop-io/playloop/reconciler"
	"github.com/playloop-io/playloop/runner/ansible"
)

//go:embed all:roles
var roles embed.FS

func main() {
	ctrl.SetLogger(zap.New())
	if err := run(ctrl.SetupSignalHandler()); err != nil {
		ctrl.Log.Error(err, "The operator has stopped")
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	project, err := ansible.Open(ctx, ansible.Config{FS: roles})
	if err != nil {
		return err
	}
	defer project.Close()
	tracer := sdktrace.NewTracerProvider(sdktrace.WithSyncer(logExporter{})).Tracer("greeter")
	mgr, err := ctrl.NewManager(
		withTracing(ctrl.GetConfigOrDie(), tracer),
		ctrl.Options{Metrics: server.Options{BindAddress: "0"}},
	)
	if err != nil {
		return err
	}
	if err := setup(mgr, project, tracer); err != nil {
		return err
	}
	return mgr.Start(ctx)
}

func withTracing(config *rest.Config, tracer trace.Tracer) *rest.Config {
	config = rest.CopyConfig(config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return tracedTransport{tracer, next} })
	return config
}

func setup(mgr ctrl.Manager, project *ansible.Project, tracer trace.Tracer) error {
	return reconciler.Register(mgr, &corev1.Namespace{}, traced{tracer, project.Role("greet")}, reconciler.Options{
		Selector: labels.SelectorFromSet(labels.Set{"greet": "true"}),
	})
}

// logExporter stands where an OTLP exporter would.
type logExporter struct{}

func (logExporter) Shutdown(context.Context) error { return nil }

func (logExporter) ExportSpans(_ context.Context, spans []sdktrace.ReadOnlySpan) error {
	for _, span := range spans {
		ctrl.Log.Info(
			"Span", "trace", span.SpanContext().TraceID(), "name", span.Name(), "took", span.EndTime().Sub(span.StartTime()),
		)
	}
	return nil
}
