package reconciler_test

import (
	"context"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler"
	"github.com/playloop-io/playloop/runner"
)

func TestAControllersTimeoutBehindTheLimitIsAFailureAndNoShutdown(t *testing.T) {
	t.Parallel()
	o, limit, taken := newOperator(t), runner.Limit(1), make(chan struct{})
	holder, leave := context.WithCancel(t.Context())
	go func() {
		_, _ = limit(runner.Func(func(ctx context.Context, _ runner.Request) (runner.Result, error) {
			close(taken)
			<-ctx.Done()
			return runner.Result{}, nil
		})).Run(holder, runner.Request{})
	}()
	<-taken
	o.Start(func(mgr ctrl.Manager) error {
		r, err := reconciler.New(mgr, tc.Widget("", "", nil), limit(runner.Func(succeed)), reconciler.Options{})
		if err != nil {
			return err
		}
		return ctrl.NewControllerManagedBy(mgr).Named("own").WatchesRawSource(r.Source()).
			WithOptions(controller.Options{ReconciliationTimeout: time.Second}).Complete(r)
	})
	w := o.widget("w", nil)
	tc.Contains(t, o.AwaitEvent(w, "Failed"), "behind the limit of 1")
	leave()
	o.Await(w, "Ready", metav1.ConditionTrue)
}

func TestASecretInARefusedStatusIsMasked(t *testing.T) {
	t.Parallel()
	type schemas = map[string]apiextensionsv1.JSONSchemaProps
	crd := tc.Definition("Picky")
	crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties = schemas{
		"status": {Type: "object", XPreserveUnknownFields: new(true), Properties: schemas{"word": {Type: "string", Pattern: "^a$"}}},
	}
	shared.Get(t).Install(t, crd)
	o := newOperator(t)
	o.kind = "Picky"
	o.Put(&corev1.Secret{ObjectMeta: o.child("s").ObjectMeta, StringData: map[string]string{"a": "hunter2"}})
	o.start(func(ctx context.Context, req runner.Request) (runner.Result, error) {
		c, _ := req.Cluster.Client()
		var secret corev1.Secret
		err := c.Get(ctx, client.ObjectKey{Namespace: o.Namespace, Name: "s"}, &secret)
		return runner.Result{Status: fields{"word": string(secret.Data["a"])}}, err
	}, reconciler.Options{Backoff: every(time.Hour)})
	w := o.widget("w", nil)
	tc.Contains(t, o.Await(w, "Ready", metav1.ConditionFalse).Message, "status was refused", `"********"`)
	if shown := o.AwaitEvent(w, "Failed") + o.Log(); strings.Contains(shown, "hunter2") {
		t.Error(shown)
	}
}
