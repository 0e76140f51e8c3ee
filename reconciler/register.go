package reconciler

import (
	"errors"
	"fmt"
	"net/http"
	"reflect"

	"k8s.io/apimachinery/pkg/runtime/schema"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/playloop-io/playloop/internal/live"
	"github.com/playloop-io/playloop/internal/revision"
	"github.com/playloop-io/playloop/reconciler/children"
	"github.com/playloop-io/playloop/reconciler/gateway"
	"github.com/playloop-io/playloop/reconciler/internal/announce"
	"github.com/playloop-io/playloop/reconciler/internal/drift"
	"github.com/playloop-io/playloop/reconciler/internal/execute"
	"github.com/playloop-io/playloop/reconciler/internal/metrics"
	"github.com/playloop-io/playloop/reconciler/internal/rollout"
	"github.com/playloop-io/playloop/reconciler/internal/sealed"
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
		prototype: reflect.New(reflect.TypeOf(kind).Elem()).Interface().(client.Object),
		cache:     mgr.GetCache(), client: live.Client(mgr.GetClient(), mgr.GetAPIReader()),
	}
	r.log = mgr.GetLogger().WithValues("controller", r.options.Name)
	r.prototype.GetObjectKind().SetGroupVersionKind(gvk)
	if err := errors.Join(runner.Validate(run), r.options.validate(gvk)); err != nil {
		return nil, fmt.Errorf("setting up %s: %w", gvk.Kind, err)
	}
	if r.options.Rollout.Revision == "" {
		r.options.Rollout.Revision = revision.Sum(revision.Executable(), revision.Of(run))
	}
	r.harness = harnessOf(mgr)
	r.runner, r.options = r.harness.Intercept(gvk, r.runner, r.options)
	if err := r.checkCluster(mgr); err != nil {
		return nil, err
	}
	if err := r.assemble(mgr); err != nil {
		return nil, err
	}
	return r, mgr.Add(manager.RunnableFunc(r.complainIfUnwatched))
}

// assemble makes the parts. None of them starts a goroutine before a controller starts the source.
func (r *Reconciler) assemble(mgr manager.Manager) (err error) {
	r.status = status.NewWriter(r.client, r.options.Status)
	r.ownStatus = status.NewWriter(r.client, status.None())
	r.metrics, err = metrics.ForController(r.options.Name)
	if err != nil {
		return err
	}
	r.siblings, err = siblingsIn(mgr)
	if err != nil {
		return err
	}
	core, err := corev1client.NewForConfigAndClient(mgr.GetConfig(), impatient(mgr.GetHTTPClient()))
	if err != nil {
		return err
	}
	r.announcer = announce.New(r.siblings.lifetime, core, r.options.Name, r.log)

	gate := r.options.Gateway
	if gate == nil {
		gate, err = r.siblings.defaultGateway(mgr)
		if err != nil {
			return err
		}
	}
	tracker := gate.Track(r.options.Triggers.Tracking, nil)
	r.tracker = sealed.Open(tracker) // the schedule needs to know more of a change than a gateway.Change says
	r.tracker.Listen(drift.Listener{Changed: r.changed, NotReleased: r.notReleased})
	if err := r.assembleChildren(mgr, gate); err != nil {
		return err
	}
	r.executor = &execute.Executor{
		Runner:     r.runner,
		Finalizers: r.options.Finalizers,
		Client:     r.client,
		Gateway:    gate,
		Tracker:    tracker,
		Pruner:     r.pruner,
		Timeout:    r.options.Timeout,
	}
	return nil
}

func (r *Reconciler) assembleChildren(mgr manager.Manager, gate *gateway.Gateway) (err error) {
	if r.options.Children.Prune {
		if !r.tracker.GivesOwners() {
			return errors.New("pruning deletes only what an object owns, and the gateway gives no owners: " +
				"switch off pruning, or NoOwners (--inject-owner-ref=false)")
		}
		r.pruner, err = children.NewPruner(mgr, r.options.Name)
		if err != nil {
			return err
		}
	}
	if r.options.Rollout.MaxUnready > 0 && !r.options.Triggers.Once {
		r.gate = rollout.NewGate(r.options.Rollout.Revision, r.options.Rollout.MaxUnready)
	}
	if r.options.Children.Wait || r.gate != nil {
		r.monitor, err = children.NewMonitor(mgr, gate, children.MonitorOptions{
			Changed:     r.healthChanged,
			Health:      r.options.Children.Health,
			ByNamespace: r.options.Triggers.Tracking.ByNamespace,
		})
	}
	return err
}

// impatient is for the callers that pass no context, and would wait for ever for a reply.
func impatient(c *http.Client) *http.Client {
	limited := *c
	limited.Timeout = live.Timeout
	return &limited
}

// MissingKindError means that the API server does not serve a kind.
type MissingKindError struct{ Kind schema.GroupVersionKind }

func (e *MissingKindError) Error() string {
	return fmt.Sprintf(
		"the CRD for %s is not installed, or does not serve version %s: apply it with kubectl before the operator starts",
		e.Kind.GroupKind(), e.Kind.Version,
	)
}
