package reconciler_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler"
	"github.com/playloop-io/playloop/reconciler/gateway"
	"github.com/playloop-io/playloop/runner"
)

var runID = regexp.MustCompile(`\. Run (\w{10})$`)

// expectChanges waits for as many Changed Events as it is given, compares them without their ids, and deletes them.
func (o *operator) expectChanges(obj client.Object, want ...string) {
	o.t.Helper()
	var events []corev1.Event
	o.Eventually(func() error {
		var list corev1.EventList
		err := o.List(o.t.Context(), &list, client.InNamespace(o.Namespace),
			client.MatchingFields{"reason": "Changed", "involvedObject.name": obj.GetName()})
		if events = list.Items; err != nil || len(events) < len(want) {
			return fmt.Errorf("%d Events of changes, want %q (%w)", len(events), want, err)
		}
		return nil
	})
	var got []string
	for _, event := range events {
		id := runID.FindStringSubmatch(event.Message)
		if id == nil || !strings.Contains(o.Log(), `"run"="`+id[1]) {
			o.t.Errorf("%q names no run of the log", event.Message)
		}
		got = append(got, runID.ReplaceAllString(event.Message, ""))
		tc.Must(o.t, o.Delete(o.t.Context(), &event))
	}
	tc.Equal(o.t, got, want)
}

// database makes a StatefulSet, and a Secret unless there is one.
func database(ctx context.Context, req runner.Request) (runner.Result, error) {
	c, err := req.Cluster.Client()
	if err != nil {
		return runner.Result{}, err
	}
	named := metav1.ObjectMeta{Namespace: req.Object.GetNamespace(), Name: req.Object.GetName()}
	secret := &corev1.Secret{ObjectMeta: named, StringData: map[string]string{"password": "correct-horse"}}
	if err := client.IgnoreAlreadyExists(c.Create(ctx, secret)); err != nil {
		return runner.Result{}, err
	}
	set := &appsv1.StatefulSet{ObjectMeta: named}
	_, err = controllerutil.CreateOrUpdate(ctx, c, set, func() error {
		labels := map[string]string{"app": named.Name}
		set.Spec.Replicas, set.Spec.Selector, set.Spec.Template.Labels = new(int32(1)), &metav1.LabelSelector{MatchLabels: labels}, labels
		set.Spec.Template.Spec.Containers = []corev1.Container{{Name: "db", Image: fmt.Sprint("db:", spec(req, "version"))}}
		return nil
	})
	return runner.Result{}, err
}

func TestARunThatChangedSomethingHasOneEvent(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	o.start(database, reconciler.Options{})
	db := o.widget("db", fields{"version": "1"})
	o.expectChanges(db, "For generation 1 of the spec: created Secret db, created StatefulSet db")

	set := &appsv1.StatefulSet{ObjectMeta: o.child("db").ObjectMeta}
	scale := client.RawPatch(types.MergePatchType, []byte(`{"spec":{"replicas":3}}`))
	tc.Must(t, o.Patch(t.Context(), set, scale, client.FieldOwner("kubectl-scale")))
	o.expectChanges(db, "Repaired after an edit by kubectl-scale: changed StatefulSet db (spec.replicas)")

	o.annotate(db, reconciler.RunAnnotation, "changes nothing")
	o.expect("db", "spec", "drift of StatefulSet db", "requested")
	o.setSpec(db, fields{"version": "2"})
	o.expectChanges(db, "For generation 2 of the spec: changed StatefulSet db (spec.template.spec.containers[0].image)")

	o.Remove(&corev1.Secret{ObjectMeta: set.ObjectMeta})
	o.expectChanges(db, "Repaired after the deletion of Secret db: created Secret db")
}

func TestEachWayToWriteIsNamedOnlyIfItChangesSomething(t *testing.T) {
	t.Parallel()
	work := func(ctx context.Context, req runner.Request) (runner.Result, error) {
		c, _ := req.Cluster.Client()
		ns, value := req.Object.GetNamespace(), spec(req, "value").(string)
		named := func(name string) *corev1.ConfigMap {
			return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: ns, Name: name}}
		}
		put := named("put")
		put.Data = map[string]string{"key": value}
		patch := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"data":{"key":%q}}`, value))
		secret := corev1apply.Secret("applied", ns).WithStringData(map[string]string{"password": value, "of-" + value: "1"})
		return runner.Result{}, errors.Join(
			c.Apply(ctx, secret, client.FieldOwner("test")),
			c.Patch(ctx, named("patched"), patch),
			c.Update(ctx, put),
			c.Create(ctx, named("scratch")), c.Delete(ctx, named("scratch")),
			client.IgnoreNotFound(c.Delete(ctx, named("old"))),
			c.Create(ctx, named("dry"), client.DryRunAll),
			c.Status().Patch(ctx, req.Object, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"status":{"run":%q}}`, req.ID))),
		)
	}
	for _, tracking := range []gateway.Tracking{{}, {IgnoreChildren: true}} {
		o := newOperator(t)
		for _, name := range []string{"patched", "put", "old"} {
			o.Put(o.child(name))
		}
		o.start(work, reconciler.Options{Triggers: reconciler.Triggers{Tracking: tracking}})
		w := o.widget("w", fields{"value": "first-value"})
		o.expectChanges(w, "For generation 1 of the spec: deleted ConfigMap old, changed ConfigMap patched (data.key), "+
			"changed ConfigMap put (data.key), created Secret applied")
		o.annotate(w, reconciler.RunAnnotation, "changes nothing")
		o.expect("w", "spec", "requested")
		o.setSpec(w, fields{"value": "second-value"})
		o.expectChanges(w, "For generation 2 of the spec: changed ConfigMap patched (data.key), changed ConfigMap put (data.key), "+
			"changed Secret applied (data.of-********, data.password)")
	}
}

func TestManyChangesAreCountedAndLogged(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	o.start(func(ctx context.Context, req runner.Request) (runner.Result, error) {
		c, _ := req.Cluster.Client()
		for i := range 60 {
			tc.Must(t, client.IgnoreAlreadyExists(c.Create(ctx, o.child(fmt.Sprintf("c%02d", i)))))
		}
		return runner.Result{}, errors.New("it fails in the end")
	}, reconciler.Options{})
	w := o.widget("w", nil)
	tc.Contains(t, o.AwaitEvent(w, "Changed"), "ConfigMap c09, and 50 more, which the log names (50 created)")
	tc.Contains(t, o.Log(), "created ConfigMap "+o.Namespace+"/c59")
}

func TestEventsOfChangesThatCannotBeWrittenHoldUpNoFailure(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	o.Config = rest.CopyConfig(o.Config)
	o.Config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripFunc(func(req *http.Request) (*http.Response, error) {
			if strings.HasSuffix(req.URL.Path, "/events") {
				body, _ := req.GetBody()
				if sent, _ := io.ReadAll(body); bytes.Contains(sent, []byte("Changed")) {
					<-t.Context().Done()
				}
			}
			return next.RoundTrip(req)
		})
	})
	o.start(func(ctx context.Context, req runner.Request) (runner.Result, error) {
		_, err := stampChild(ctx, req)
		return runner.Result{}, errors.Join(err, errors.New("it fails in the end"))
	}, reconciler.Options{})
	tc.Contains(t, o.AwaitEvent(o.widget("w", nil), "Failed"), "it fails in the end")
}
