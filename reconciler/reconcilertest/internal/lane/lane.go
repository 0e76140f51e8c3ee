// Package lane runs an operator on one API server, one run at a time, and can make any request of a run go wrong.
//
// The reconciler is the real one. It asks the lane before each run, so runs happen only while a method of the lane
// waits for them, and the objects stand still in between.
package lane

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/playloop-io/playloop/internal/redact"
	"github.com/playloop-io/playloop/reconciler/reconcilertest/internal/rights"
	"github.com/playloop-io/playloop/reconciler/reconcilertest/internal/standin"
)

// Options are what several lanes share.
type Options struct {
	Setup  func(manager.Manager) error
	Scheme *runtime.Scheme
	// Namespace, unless empty, is all that the manager sees.
	Namespace string
	Answers   []standin.Answer
	Log       logr.Logger
	// Timeout ends a run that takes longer.
	Timeout time.Duration
	Relay   *Relay
	// Rights and Secrets learn from every request.
	Rights  *rights.Recorder
	Secrets *redact.Secrets
}

// Lane is an operator and its API server. One goroutine at a time may call its methods.
type Lane struct {
	Options
	// Client is an administrator's. What it writes is undone by [Lane.Reset].
	Client  client.Client
	standIn *standin.StandIn
	watches []*Watch

	arrivals chan arrival
	endings  chan *Run
	// admitted has the latest run of each object, by UID, for the runner's goroutine to find.
	admitted sync.Map
	// working is held for reading while a runner works.
	working sync.RWMutex

	// subject is the object whose runs are asked for one by one. All others run as they come.
	subject types.UID
	objects map[types.UID]*progress
	// ignored are the objects that were there at the start, and those that a reset has deleted.
	ignored map[types.UID]bool

	manager manager.Manager
	stop    context.CancelFunc // nil before Start
	stopped chan struct{}
	failure error
}

// New hands a new manager to Setup. The manager has the rights of operator. The caller must stop the lane.
func New(ctx context.Context, admin, operator *rest.Config, opts Options) (_ *Lane, err error) {
	l := &Lane{
		Options: opts, arrivals: make(chan arrival), endings: make(chan *Run),
		objects: map[types.UID]*progress{}, ignored: map[types.UID]bool{}, stopped: make(chan struct{}),
	}
	l.standIn, err = standin.New(admin)
	if err != nil {
		return nil, err
	}
	if err := l.standIn.Start(opts.Answers); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			l.standIn.Stop()
		}
	}()
	l.standIn.Unattended = func(kind schema.GroupKind) bool { return !l.Watches(kind) }
	l.Client, err = client.New(l.through(admin), client.Options{Scheme: opts.Scheme, Mapper: l.standIn.Mapper})
	if err != nil {
		return nil, err
	}
	mgr, err := l.newManager(operator)
	if err != nil {
		return nil, err
	}
	if err := opts.Setup(harness{mgr, l}); err != nil {
		return nil, err
	}
	if len(l.watches) == 0 {
		return nil, errors.New("the set-up has added no reconciler: " +
			"call reconciler.Register or reconciler.New with the very manager that it is given")
	}
	if err := l.ignoreExisting(ctx); err != nil {
		return nil, err
	}
	l.manager = mgr
	return l, nil
}

// Start runs the manager. Lanes that share a scheme must all be set up before the first starts to read it.
func (l *Lane) Start() {
	var running context.Context
	running, l.stop = context.WithCancel(context.Background())
	go func() {
		defer close(l.stopped)
		l.failure = l.manager.Start(running)
	}()
}

// through returns a configuration whose requests pass the stand-in.
func (l *Lane) through(original *rest.Config) *rest.Config {
	config := rest.CopyConfig(original)
	config.QPS, config.WarningHandler = -1, rest.NoWarnings{}
	config.Wrap(l.standIn.Wrap)
	return config
}

func (l *Lane) newManager(operator *rest.Config) (manager.Manager, error) {
	opts := manager.Options{
		Scheme:     l.Scheme,
		Logger:     l.Log,
		Metrics:    metricsserver.Options{BindAddress: "0"},
		Controller: config.Controller{SkipNameValidation: new(true)},
	}
	if l.Namespace != "" {
		opts.Cache.DefaultNamespaces = map[string]cache.Config{l.Namespace: {}}
	}
	recorded := l.through(operator)
	recorded.Wrap(l.Rights.Wrap)
	return manager.New(recorded, opts)
}

func (l *Lane) ignoreExisting(ctx context.Context) error {
	for _, w := range l.watches {
		list := &unstructured.UnstructuredList{}
		list.SetGroupVersionKind(w.Kind.GroupVersion().WithKind(w.Kind.Kind + "List"))
		if err := l.Client.List(ctx, list); err != nil {
			return err
		}
		for _, obj := range list.Items {
			l.ignored[obj.GetUID()] = true
		}
	}
	return nil
}

// Reset takes the API server back to where it was at the start.
func (l *Lane) Reset(ctx context.Context) error {
	for uid, p := range l.objects {
		l.ignored[uid] = true
		if p.running != nil {
			p.running.kill()
		}
	}
	l.working.Lock()
	defer l.working.Unlock()
	err := l.standIn.Undo(ctx, func(obj standin.Object) { l.ignored[obj.GetUID()] = true })
	for _, p := range l.objects {
		if p.waiting != nil {
			l.skip(*p.waiting)
		}
	}
	l.subject, l.objects = "", map[types.UID]*progress{}
	if err != nil {
		return fmt.Errorf("cleaning up between two cases: %w", err)
	}
	return nil
}

// Stop removes what is left, and ends the manager.
func (l *Lane) Stop(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 20*time.Second)
	defer cancel()
	err := l.Reset(ctx)
	if l.stop != nil {
		l.stop()
		<-l.stopped
	}
	l.standIn.Stop()
	return errors.Join(err, l.failure)
}
