package reconciler_test

// These tests put something into a gap: before a watch is up, while the operator is down, or inside one request.

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler"
	"github.com/playloop-io/playloop/reconciler/finalizer"
	"github.com/playloop-io/playloop/reconciler/gateway"
	"github.com/playloop-io/playloop/runner"
)

func followsConfigMaps(req *http.Request) bool {
	return req.Method == http.MethodGet && strings.HasSuffix(req.URL.Path, "/configmaps")
}

func TestWhatASlowWatchHasMissedIsRepaired(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	slow, letIn := context.WithCancel(t.Context())
	defer letIn()
	o.intercept(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if followsConfigMaps(req) {
			<-slow.Done()
		}
		return next.RoundTrip(req)
	})
	o.start(waysToAsk["apply"].runner(), reconciler.Options{})
	w := o.ready("w", fields{"value": "a"}) // once the run has given up waiting for the watch
	o.Remove(o.child("c"))
	letIn()
	o.awaitChild("a", w)
}

func TestAWatchThatIsRefusedAfterItHadWorkedCatchesUp(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	nobody, err := rest.TransportFor(shared.Get(t).Login(t, "nobody"))
	tc.Must(t, err)
	watching, hangUp := context.WithCancel(t.Context())
	var refused atomic.Bool
	o.intercept(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		switch {
		case followsConfigMaps(req) && refused.Load():
			next = nobody
		case followsConfigMaps(req) && watching.Err() == nil:
			req = req.WithContext(watching)
		}
		return next.RoundTrip(req)
	})
	o.start(waysToAsk["apply"].runner(), reconciler.Options{})
	w := o.ready("w", fields{"value": "a"})
	refused.Store(true)
	hangUp()
	o.Eventually(func() error {
		if !strings.Contains(o.Log(), "may not watch") {
			return errors.New("there is no warning")
		}
		return nil
	})
	o.Remove(o.child("c"))
	refused.Store(false)
	o.awaitChild("a", w)
}

func TestAChildThatGotKeepWhileTheOperatorWasDownIsReleased(t *testing.T) {
	t.Parallel()
	// The first is released by what the run reads, and the second by what the watch lists.
	for name, c := range map[string]struct {
		tracking gateway.Tracking
		next     string
	}{"not watched": {gateway.Tracking{IgnoreChildren: true}, "c"}, "no longer asked for": {next: "other"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			o, opts := newOperator(t), reconciler.Options{Triggers: reconciler.Triggers{Tracking: c.tracking}}
			asksFor := func(name string) runner.Func {
				return func(ctx context.Context, req runner.Request) (runner.Result, error) {
					api, _ := req.Cluster.Client()
					return runner.Result{}, waysToAsk["update if it differs"](ctx, api, o.child(name))
				}
			}
			stop := o.start(asksFor("c"), opts)
			o.awaitChild("", o.ready("w", nil))
			stop()
			o.annotate(o.child("c"), gateway.KeepAnnotation, "true")
			o.start(asksFor(c.next), opts)
			o.awaitChild("")
		})
	}
}

func TestAnApplyWhoseRunIsCancelledLeavesNoOrphan(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	cancels := make(chan context.CancelFunc, 1)
	o.intercept(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		resp, err := next.RoundTrip(req)
		if err == nil && req.Method == http.MethodPatch && strings.HasSuffix(req.URL.Path, "/configmaps/c") {
			(<-cancels)() // the server has stored it, and nobody waits for the answer
			return nil, errors.Join(context.Canceled, resp.Body.Close())
		}
		return resp, err
	})
	o.start(func(ctx context.Context, req runner.Request) (runner.Result, error) {
		ctx, cancel := context.WithCancel(ctx)
		cancels <- cancel
		return waysToAsk["apply"].runner()(ctx, req)
	}, reconciler.Options{Backoff: every(time.Hour)})
	w := o.widget("w", fields{"value": "a"})
	o.Await(w, "Ready", metav1.ConditionFalse)
	o.awaitChild("a", w)
}

func TestAPauseThatLandsDuringTheFinalizerPatchStopsTheRun(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	var once sync.Once
	o.intercept(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if req.Method == http.MethodPatch && strings.HasSuffix(req.URL.Path, "/widgets/w") {
			once.Do(func() { o.annotate(tc.Widget(o.Namespace, "w", nil), reconciler.PausedAnnotation, "true") })
		}
		return next.RoundTrip(req)
	})
	o.start(succeed, reconciler.Options{Finalizers: finalizer.Chain{finalizer.New("x.io/f", runner.Func(succeed))}})
	w := o.widget("w", nil)
	o.Await(w, "Paused", metav1.ConditionTrue)
	tc.Equal(t, fmt.Sprint(w.GetFinalizers(), o.causes("w")), "[x.io/f] []")
}
