package reconciler_test

import (
	"context"
	"flag"
	"fmt"
	"os"
	"runtime"
	"testing"

	"go.uber.org/goleak"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/controller"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler"
	"github.com/playloop-io/playloop/reconciler/finalizer"
	"github.com/playloop-io/playloop/reconciler/gateway"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/runner/command"
)

var leakObjects = flag.Int("leak-objects", 200, "how many objects come and go in TestManyObjectsLeaveNothingBehind")

func TestManyObjectsLeaveNothingBehind(t *testing.T) {
	o := newOperator(t)
	t.Setenv("TMPDIR", t.TempDir())
	before := goleak.IgnoreCurrent()
	var r *reconciler.Reconciler
	stop := o.Start(func(mgr ctrl.Manager) (err error) {
		r, err = reconciler.New(mgr, tc.Widget("", "", nil), runner.Func(func(ctx context.Context, req runner.Request) (runner.Result, error) {
			if spec(req, "process") == true {
				return command.New("true").Run(ctx, req)
			}
			return stampChild(ctx, req)
		}), reconciler.Options{
			Finalizers: finalizer.Chain{finalizer.New("x.io/f", runner.Func(succeed))}, Triggers: reconciler.Triggers{Tracking: gateway.Tracking{References: true, ByNamespace: true}},
		})
		if err != nil {
			return err
		}
		return ctrl.NewControllerManagedBy(mgr).Named("leaks").WatchesRawSource(r.Source()).WithOptions(controller.Options{MaxConcurrentReconciles: 4}).Complete(r)
	})
	comeAndGo := func(from, to int) {
		for i := from; i < to; i++ {
			o.widget(fmt.Sprint("w", i), fields{"process": i%20 == 0})
		}
		for i := from; i < to; i++ {
			w := tc.Widget(o.Namespace, fmt.Sprint("w", i), nil)
			o.Await(w, "Ready", metav1.ConditionTrue)
			tc.Must(t, o.Delete(t.Context(), w))
		}
	}
	count := func() [4]int {
		descriptors, _ := os.ReadDir("/proc/self/fd")
		files, _ := os.ReadDir(os.TempDir())
		return [4]int{runtime.NumGoroutine(), len(descriptors), len(files), r.Remembered()}
	}
	awaitLevel := func(want [4]int) {
		o.Eventually(func() error {
			if got := count(); got[0] > want[0] || got[1] > want[1] || got[2] > 0 || got[3] > 0 {
				return fmt.Errorf("goroutines, descriptors, files and objects are %v, and were %v", got, want)
			}
			return nil
		})
	}
	comeAndGo(0, 2) // starts the proxy
	awaitLevel([4]int{1 << 20, 1 << 20})
	start := count()
	comeAndGo(2, 2+*leakObjects)
	awaitLevel(start)

	stop()
	o.Eventually(func() error {
		// client-go keeps its connections for the next client.
		return goleak.Find(before, goleak.IgnoreAnyFunction("golang.org/x/net/http2.(*ClientConn).readLoop"), goleak.IgnoreAnyFunction("net/http.(*http2ClientConn).readLoop"))
	})
}
