package verify_test

import (
	"context"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler"
	"github.com/playloop-io/playloop/reconciler/reconcilertest/verify"
	"github.com/playloop-io/playloop/runner"
)

type fields = map[string]any

// shared is for the tests that are not parallel, since a verifier wants an API server to itself.
var shared tc.Shared

func TestMain(m *testing.M) { shared.Main(m) }

func ownServer(t *testing.T) verify.Server {
	cluster, err := tc.Start(tc.Options{})
	tc.Must(t, err)
	t.Cleanup(cluster.Stop)
	return verify.Server{Admin: cluster.Config}
}

func sharedServer(t *testing.T) verify.Server { return verify.Server{Admin: shared.Get(t).Config} }

func widget(spec fields) *unstructured.Unstructured { return tc.Widget("default", "w", spec) }

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: "default", Name: name} }

func setupFor(run runner.Runner, opts reconciler.Options) func(manager.Manager) error {
	return func(mgr manager.Manager) error { return reconciler.Register(mgr, tc.Widget("", "", nil), run, opts) }
}

func verifyOn(t *testing.T, server verify.Server, run runner.Runner, own reconciler.Options, opts verify.Options) *verify.Report {
	t.Helper()
	if opts.Objects == nil && opts.Files == nil {
		opts.Objects = []client.Object{widget(fields{"size": int64(1)})}
	}
	report, err := verify.Run(t.Context(), []verify.Server{server}, setupFor(run, own), opts)
	tc.Must(t, err)
	return report
}

// expect takes the open findings, each as "check: object problem: fields". No report may show a password.
func expect(t *testing.T, report *verify.Report, want ...string) {
	t.Helper()
	var got []string
	for _, f := range report.Open() {
		line := string(f.Check) + ": " + f.Object + " " + f.Problem
		for _, field := range f.Fields {
			line += ": " + field.Path
		}
		got = append(got, line)
	}
	text := report.String()
	if strings.Join(got, "\n") != strings.Join(want, "\n") || report.Incomplete() || strings.Contains(text, "hunter") {
		t.Fatalf("want the findings %q, and no password:\n%s", want, text)
	}
}

// run is what a Go runner of these tests works with.
type run struct {
	client.Client
	ctx     context.Context
	request runner.Request
	spec    fields
	result  runner.Result
}

func inGo(work func(*run) error) runner.Runner {
	return runner.Typed(func(ctx context.Context, obj *unstructured.Unstructured, req runner.Request) (runner.Result, error) {
		c, err := req.Cluster.Client()
		if err != nil {
			return runner.Result{}, err
		}
		r := &run{Client: c, ctx: ctx, request: req}
		r.spec, _ = obj.Object["spec"].(fields)
		err = work(r)
		return r.result, err
	})
}

func (r *run) all(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func object(apiVersion, kind, name string, content fields) *unstructured.Unstructured {
	obj := &unstructured.Unstructured{Object: content}
	obj.SetAPIVersion(apiVersion)
	obj.SetKind(kind)
	obj.SetNamespace("default")
	obj.SetName(name)
	return obj
}

// get returns nil for an object that is not there, and after an error.
func (r *run) get(kind, name string) (*unstructured.Unstructured, error) {
	obj := object("v1", kind, name, nil)
	if err := r.Get(r.ctx, client.ObjectKeyFromObject(obj), obj); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return obj, nil
}

func (r *run) apply(obj *unstructured.Unstructured) error {
	return r.Apply(r.ctx, client.ApplyConfigurationFromUnstructured(obj), client.FieldOwner("test"), client.ForceOwnership)
}

func (r *run) configMap(name string, data fields) error {
	if data == nil {
		return r.apply(object("v1", "ConfigMap", name, nil))
	}
	return r.apply(object("v1", "ConfigMap", name, fields{"data": data}))
}

func (r *run) secret(name, password string) error {
	return r.apply(object("v1", "Secret", name, fields{"stringData": fields{"password": password}}))
}

// password returns the one in a Secret, which it makes with the given one if there is none.
func (r *run) password(name, ifMissing string) (string, error) {
	secret := &corev1.Secret{ObjectMeta: named(name)}
	err := r.Get(r.ctx, client.ObjectKeyFromObject(secret), secret)
	if err == nil || client.IgnoreNotFound(err) != nil {
		return string(secret.Data["password"]), err
	}
	return ifMissing, r.secret(name, ifMissing)
}

func podTemplate(app, config string) fields {
	return fields{
		"metadata": fields{"labels": fields{"app": app}, "annotations": fields{"config": config}},
		"spec":     fields{"containers": []any{fields{"name": "main", "image": "image"}}},
	}
}

func (r *run) deployment(name string, replicas int64, config string) error {
	return r.apply(object("apps/v1", "Deployment", name, fields{"spec": fields{
		"replicas": replicas, "selector": fields{"matchLabels": fields{"app": name}}, "template": podTemplate(name, config),
	}}))
}
