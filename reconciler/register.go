package reconciler

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	eventrecord "k8s.io/client-go/tools/record"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/playloop-io/playloop/internal/live"
	"github.com/playloop-io/playloop/reconciler/gateway"
	"github.com/playloop-io/playloop/reconciler/internal/children"
	"github.com/playloop-io/playloop/reconciler/internal/drift"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/status"
)

// Register is [New], with a controller added to the manager.
func Register(mgr manager.Manager, kind client.Object, run runner.Runner, opts Options) error {
	r, err := New(mgr, kind, run, opts)
	if err != nil {
		return err
	}
	c, err := controller.New(r.options.Name, mgr,
		controller.Options{Reconciler: r, MaxConcurrentReconciles: r.options.Workers})
	if err != nil {
		return fmt.Errorf("adding the controller for %s (Options.Name gives it another name): %w", r.kind.Kind, err)
	}
	return c.Watch(r.Source())
}

// New returns a Reconciler for a kind: an empty typed object, or an
// unstructured one with its apiVersion and kind. It asks the API server about
// that kind, and reports any wrong set-up now and not at the first run.
func New(mgr manager.Manager, kind client.Object, run runner.Runner, opts Options) (*Reconciler, error) {
	gvk, err := kindOf(mgr, kind)
	if err != nil {
		return nil, err
	}
	r := &Reconciler{
		options: opts.withDefaults(gvk.Kind), runner: run, kind: gvk,
		prototype:  reflect.New(reflect.TypeOf(kind).Elem()).Interface().(client.Object),
		httpClient: mgr.GetHTTPClient(), cache: mgr.GetCache(), client: liveClient{mgr.GetClient(), mgr.GetAPIReader()},
	}
	r.prototype.GetObjectKind().SetGroupVersionKind(gvk)
	if err := errors.Join(runner.Validate(run), r.options.validate(gvk)); err != nil {
		return nil, fmt.Errorf("setting up %s: %w", gvk.Kind, err)
	}
	r.harness = harnessOf(mgr)
	r.runner, r.options = r.harness.Intercept(gvk, r.runner, r.options)
	if err := r.checkCluster(mgr); err != nil {
		return nil, err
	}
	r.status = status.NewWriter(r.client, r.options.Status)
	if r.metrics, err = newRunMetrics(r.options.Name); err != nil {
		return nil, err
	}
	if err := r.attach(mgr); err != nil {
		return nil, err
	}
	return r, mgr.Add(r.complainIfUnwatched(mgr.GetLogger()))
}

// attach sets up the parts that must stop with the manager.
func (r *Reconciler) attach(mgr manager.Manager) error {
	// The RBAC of existing operators grants core/v1 Events only, and the manager's recorder for those is deprecated.
	core, err := corev1client.NewForConfigAndClient(mgr.GetConfig(), impatient(mgr.GetHTTPClient()))
	if err != nil {
		return err
	}
	gate, ownGateway := r.options.Gateway, r.options.Gateway == nil
	if ownGateway {
		if gate, err = gateway.New(mgr, gateway.Options{}); err != nil {
			return err
		}
	}
	r.gateway = gate
	r.tracker = drift.Track(
		gate, drift.Rules(r.options.Triggers.Tracking), drift.Listener{Changed: r.changed, NotReleased: r.notReleased},
	)

	if r.options.Children.Prune {
		if !r.tracker.GivesOwners() {
			return errPruneWithoutOwners
		}
		r.pruner = &children.Pruner{Client: r.client, Controller: r.options.Name, UserOf: r.tracker.UserOf}
		r.pruner.RollCall.Wake, r.pruner.RollCall.Patience = r.resumePruning, rollCallPatience
	}
	if r.options.Children.Wait {
		if r.monitor, err = r.newMonitor(mgr); err != nil {
			return err
		}
	}

	broadcaster := eventrecord.NewBroadcaster()
	broadcaster.StartRecordingToSink(&eventSink{
		EventSink: &corev1client.EventSinkImpl{Interface: core.Events("")},
		log:       mgr.GetLogger().WithValues("controller", r.options.Name),
	})
	r.recorder = broadcaster.NewRecorder(mgr.GetScheme(), corev1.EventSource{Component: r.options.Name})

	var end context.CancelFunc
	r.lifetime, end = context.WithCancel(context.Background())
	if r.pruner != nil {
		pruners.Store(r, nil)
		context.AfterFunc(r.lifetime, func() { pruners.Delete(r) })
	}
	if r.monitor != nil {
		context.AfterFunc(r.lifetime, r.monitor.queue.ShutDown)
		for range healthWorkers {
			go r.followHealth(log.IntoContext(r.lifetime, mgr.GetLogger().WithValues("controller", r.options.Name)))
		}
	}
	return mgr.Add(afterControllers{mgr.GetCache(), func() {
		end()
		broadcaster.Shutdown()
		if ownGateway {
			gate.Close()
		}
	}})
}

// impatient is for the callers that pass no context, and would wait for ever for a reply.
func impatient(c *http.Client) *http.Client {
	limited := *c
	limited.Timeout = live.Timeout
	return &limited
}

// afterControllers calls stop when the manager stops its caches: once the
// controllers have drained, or at once if the leader lease was lost. An
// ordinary runnable would be stopped before them, or along with them.
type afterControllers struct {
	cache cache.Cache
	stop  func()
}

func (a afterControllers) GetCache() cache.Cache { return a.cache }

func (a afterControllers) Start(ctx context.Context) error {
	<-ctx.Done()
	a.stop()
	return nil
}

// MissingKindError means that the API server does not serve a kind.
type MissingKindError struct{ Kind schema.GroupVersionKind }

func (e *MissingKindError) Error() string {
	return fmt.Sprintf(
		"the CRD for %s is not installed, or does not serve version %s: apply it with kubectl before the operator starts",
		e.Kind.GroupKind(), e.Kind.Version,
	)
}
