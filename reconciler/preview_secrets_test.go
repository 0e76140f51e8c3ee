package reconciler_test

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/url"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler"
	"github.com/playloop-io/playloop/reconciler/diff"
	"github.com/playloop-io/playloop/runner"
)

func (o *operator) secret(name, password string) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: o.child(name).ObjectMeta, StringData: map[string]string{"password": password}}
}

// copyPassword puts the password from the Secret that spec.secret names into a ConfigMap, in several forms.
func (o *operator) copyPassword(ctx context.Context, req runner.Request) (runner.Result, error) {
	c, _ := req.Cluster.Client()
	settings := o.child("settings")
	if name, _ := spec(req, "secret").(string); name != "" {
		secret := &corev1.Secret{}
		tc.Must(o.t, c.Get(ctx, client.ObjectKey{Namespace: o.Namespace, Name: name}, secret))
		settings.Data = settingsWith(string(secret.Data["password"]))
	}
	return runner.Result{}, c.Update(ctx, settings)
}

func settingsWith(password string) map[string]string {
	return map[string]string{
		"plain": password,
		"file":  "host: db\nurl: db://me:" + url.QueryEscape(password) + "@db\nport: 1\n",
		"basic": base64.StdEncoding.EncodeToString([]byte("me:" + password)),
	}
}

// logged returns a plan in each form in which a program may log it.
func logged(t *testing.T, plan reconciler.Plan) string {
	var out strings.Builder
	tc.Must(t, diff.Print(&out, plan))
	tc.Must(t, diff.PrintJSON(&out, plan))
	tc.Must(t, json.NewEncoder(&out).Encode(plan))
	for _, change := range plan.Changes {
		fmt.Fprintf(&out, "%+v %#v", change, change)
	}
	return out.String()
}

func TestAPreviewHidesThePasswordThatAnEditReplaces(t *testing.T) {
	t.Parallel()
	o, admin := newOperator(t), shared.Get(t).Config
	_, cannotList := shared.Get(t).User(t, o.Namespace, rbacv1.PolicyRule{
		APIGroups: []string{"", tc.Group}, Resources: []string{"configmaps", "secrets", "widgets"}, Verbs: []string{"get", "update", "patch"},
	})
	settings, old := o.child("settings"), o.secret("old", "SESAME old/1")
	settings.Data = settingsWith("SESAME old/1")
	for _, obj := range []client.Object{settings, old, o.secret("new", "SESAME new/2"), tc.Widget(o.Namespace, "w", fields{"secret": "old"})} {
		o.Put(obj)
	}
	check := func(plan reconciler.Plan, shown ...string) {
		t.Helper()
		tc.Must(t, plan.Err)
		text := logged(t, plan)
		if strings.Contains(text, "SESAME") || strings.Contains(text, base64.StdEncoding.EncodeToString([]byte("SESAME"))) {
			t.Errorf("a password shows:\n%s", text)
		}
		tc.Contains(t, text, shown...)
	}
	plan := func(secret string) reconciler.Plan {
		return o.planAs(admin, runner.Func(o.copyPassword), reconciler.Options{}, tc.Widget(o.Namespace, "w", fields{"secret": secret}))
	}
	const hunk = "-    url: db://me:********@db\n+    url: db://me:********(changed)@db\n"
	check(plan("new"), hunk)
	check(plan(""), "-    url: db://me:********@db\n")
	check(o.planAs(cannotList, runner.Func(o.copyPassword), reconciler.Options{}, tc.Widget(o.Namespace, "w", fields{})))

	o.Edit(old, func() { old.Data["password"] = []byte("SESAME rotated/3") }) // the old one is now in no Secret
	check(plan("old"), hunk)
}

func TestAPreviewIsSafeToLogAndCanBeUnmasked(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	plan := o.plan(
		`create {apiVersion: v1, kind: Secret, metadata: {name: s, annotations: {kubectl.kubernetes.io/last-applied-configuration: SESAME-earlier}},
			stringData: {password: SESAME, operator: playloop}}`,
		"create {apiVersion: test.playloop.io/v1, kind: Unknown, metadata: {name: u}}")
	if text := logged(t, plan); strings.Contains(text, "SESAME") || strings.Contains(text, "U0VTQU1F") {
		t.Errorf("a password shows:\n%s", text)
	}
	tc.Contains(t, plan.Changes[0].Unmasked().After.Object["data"], "password:U0VTQU1F")
	tc.Contains(t, plan.Err, "test.playloop.io") // the object's own group is no secret
}
