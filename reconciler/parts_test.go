package reconciler_test

// These tests are about how the parts are joined.

import (
	"context"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	ctrl "sigs.k8s.io/controller-runtime"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler"
	"github.com/playloop-io/playloop/reconciler/gateway"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/runner/command"
	"github.com/playloop-io/playloop/status"
)

func TestAPreviewRefusesASessionThatWrites(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	w := o.widget("w", fields{"want": "main"})
	o.Start(func(mgr ctrl.Manager) error {
		gate, err := gateway.New(mgr, gateway.Options{})
		tc.Must(t, err)
		defer gate.Close()
		run := func(work runner.Runner, opts gateway.SessionOptions) (*gateway.Session, error) {
			session, err := gate.OpenWith(t.Context(), w, opts)
			tc.Must(t, err)
			defer session.Close()
			_, err = work.Run(t.Context(), runner.Request{Object: w, Cluster: session, Preview: true})
			return session, err
		}
		for _, work := range []runner.Runner{runner.Func(o.build), command.New("true")} {
			_, err := run(work, gateway.SessionOptions{})
			tc.Contains(t, err, "DryRun: true")
		}
		session, err := run(runner.Func(o.build), gateway.SessionOptions{DryRun: true})
		tc.Equal(t, session.Diffs()[0].After.GetName(), "main")
		tc.Equal(t, session.Inventory().Written(), []corev1.ObjectReference{{APIVersion: "v1", Kind: "ConfigMap", Namespace: o.Namespace, Name: "main"}})
		return err
	})
	tc.Equal(t, o.existing("main"), "")
}

func TestAnInspectionDelaysNoRun(t *testing.T) {
	t.Parallel()
	o, opts := newOperator(t), waiting
	var slow atomic.Bool
	inspecting := make(chan struct{})
	opts.Children.Health = func(*unstructured.Unstructured) (string, bool) {
		if slow.Swap(false) {
			close(inspecting)
			<-t.Context().Done()
		}
		return "", true
	}
	o.start(o.build, opts)
	w := o.ready("w", fields{"want": "web"})
	slow.Store(true)
	o.report(o.manifest("web"), `{observedGeneration: 1}`)
	<-inspecting
	o.want(w, fields{"want": "web", "edit": "first"})
}

func TestAKindThatIsOnlyCalledEventIsRepaired(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	shared.Get(t).Install(t, tc.Definition("Event"))
	party := tc.Object("Event", o.Namespace, "party", nil)
	o.start(ensure(party), reconciler.Options{})
	o.ready("w", nil)
	o.Remove(party.DeepCopy())
	o.expect("w", "spec", "drift of Event party")
}

func TestAChildIsRepairedAfterItsCRDWasAway(t *testing.T) {
	t.Parallel()
	o, crd := newOperator(t), tc.Definition("Visitor")
	tc.Must(t, apiextensionsv1.AddToScheme(o.Scheme()))
	// The informer gets its refusal, and is then held in its back-off, as it would be after some seconds.
	var away atomic.Bool
	backingOff := make(chan struct{})
	o.intercept(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if !strings.HasSuffix(req.URL.Path, "/v1/visitors") || req.URL.Query().Get("limit") == "1" {
			return next.RoundTrip(req)
		}
		if away.Swap(false) {
			close(backingOff)
			<-req.Context().Done()
			return nil, req.Context().Err()
		}
		resp, err := next.RoundTrip(req)
		select {
		case <-backingOff:
		default:
			away.Store(err == nil && resp.StatusCode == http.StatusNotFound)
		}
		return resp, err
	})
	shared.Get(t).Install(t, crd.DeepCopy())
	visitor := tc.Object("Visitor", o.Namespace, "v", nil)
	o.start(ensure(visitor), reconciler.Options{Backoff: every(time.Hour)})
	w := o.ready("w", nil)
	o.Remove(crd.DeepCopy())
	<-backingOff

	shared.Get(t).Install(t, crd.DeepCopy())
	o.want(w, fields{"again": true})
	o.forgetRuns("w")
	o.Remove(visitor.DeepCopy())
	o.expect("w", "drift of Visitor v")
}

func TestAWatchWhoseFirstListWasCancelledEndsWithItsLastOwner(t *testing.T) {
	o := newOperator(t)
	cancels := make(chan context.CancelFunc, 1)
	listed := make(chan context.Context, 1)
	o.intercept(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if !followsConfigMaps(req) {
			return next.RoundTrip(req)
		}
		listed <- req.Context()
		(<-cancels)()
		<-req.Context().Done()
		return nil, req.Context().Err()
	})
	o.start(func(ctx context.Context, req runner.Request) (runner.Result, error) {
		ctx, cancel := context.WithCancel(ctx)
		cancels <- cancel
		c, _ := req.Cluster.Client()
		return runner.Result{}, waysToAsk["apply"](ctx, c, o.child("c"))
	}, reconciler.Options{Backoff: every(time.Hour), Triggers: reconciler.Triggers{Tracking: gateway.Tracking{ByNamespace: true}}})
	w := o.widget("w", nil)
	o.Await(w, "Ready", metav1.ConditionFalse)
	list := <-listed
	o.Remove(w)
	<-list.Done()
	tc.Equal(t, list.Err().Error(), context.Canceled.Error()) // and not its own deadline
}

func TestTwoManagersOfOneProcessDoNotWaitForEachOther(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	running := make(chan struct{})
	o.start(func(ctx context.Context, _ runner.Request) (runner.Result, error) {
		close(running)
		<-ctx.Done()
		return runner.Result{}, ctx.Err()
	}, reconciler.Options{Drain: -1, Status: status.None()})
	w := o.widget("w", nil)
	<-running
	o.start(succeed, reconciler.Options{})
	o.Await(w, "Ready", metav1.ConditionTrue)
}
