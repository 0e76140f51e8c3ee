// Package reconcilertest tests an operator as a whole: its runner, finalizers
// and conditions, behind the real reconciler in a real manager.
//
//	c := reconcilertest.Fake(t, scheme) // or Envtest
//	c.Start(setup)                      // what main does with its manager
//	c.Put(site)
//	c.Await(site, "Ready", metav1.ConditionTrue)
//	c.Remove(site)
package reconcilertest

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/playloop-io/playloop/internal/live"
	"github.com/playloop-io/playloop/reconciler"
	"github.com/playloop-io/playloop/reconciler/reconcilertest/internal/standin"
)

// Cluster is an API server for one test. Its own methods end the test at an
// error, and show the operator's log when the test has failed.
type Cluster struct {
	// Client reads live.
	client.Client
	// Config is what the manager gets. Set it before Start to run with fewer rights.
	Config *rest.Config
	// Namespace, if set before Start, is all that the manager sees.
	Namespace string
	// Timeout bounds each wait. It starts at two minutes.
	Timeout time.Duration

	t    testing.TB
	fake bool
	// admin is Config as it was at first.
	admin   *rest.Config
	standIn *standin.StandIn
	mu      sync.Mutex
	log     strings.Builder
	// outcomes has, for each value of the run annotation, how the first run that saw it ended.
	outcomes sync.Map
}

// Connect uses an API server that is running, such as one that a package's
// tests share. It adds the built-in kinds to scheme, which may be nil.
func Connect(t testing.TB, config *rest.Config, scheme *runtime.Scheme) *Cluster {
	t.Helper()
	quietRootLogger()
	c := &Cluster{Config: config, Timeout: 2 * time.Minute, t: t, admin: config}
	var err error
	c.standIn, err = standin.New(config)
	c.must(err)
	c.Client, err = client.New(c.followed(config), client.Options{Scheme: withBuiltIns(t, scheme)})
	c.must(err)
	t.Cleanup(func() {
		if logged := c.Log(); t.Failed() && logged != "" {
			t.Log("the operator's log ends:\n" + logged[max(0, len(logged)-20000):])
		}
	})
	return c
}

// Envtest starts etcd and kube-apiserver from KUBEBUILDER_ASSETS for this test,
// with the CRDs in the given files or folders. Nothing collects garbage there, or runs Pods,
// but see [Cluster.StandIn].
func Envtest(t testing.TB, scheme *runtime.Scheme, crds ...string) *Cluster {
	t.Helper()
	quietRootLogger()
	env := &envtest.Environment{
		UseExistingCluster:       new(false),
		CRDDirectoryPaths:        crds,
		ErrorIfCRDPathMissing:    true,
		ControlPlaneStartTimeout: 2 * time.Minute,
		ControlPlaneStopTimeout:  time.Minute,
		CRDInstallOptions:        envtest.CRDInstallOptions{MaxTime: time.Minute},
	}
	env.ControlPlane.GetAPIServer().
		Configure().
		Set("advertise-address", "127.0.0.1").
		Set("endpoint-reconciler-type", "none").
		Set("disable-admission-plugins", "ServiceAccount,PersistentVolumeClaimResize") // nothing here serves those
	config, err := env.Start()
	t.Cleanup(func() { _ = env.Stop() }) // it fails only for what did not start
	if err != nil {
		t.Fatalf("starting the API server (setup-envtest installs it, and says what to set KUBEBUILDER_ASSETS to): %v", err)
	}
	return Connect(t, config, scheme)
}

// quietRootLogger keeps controller-runtime from printing a stack trace in a test that has set no logger
// after 30 seconds. Only the first call of SetLogger counts, so one that TestMain has set stays.
var quietRootLogger = sync.OnceFunc(func() { log.SetLogger(logr.Discard()) })

func withBuiltIns(t testing.TB, scheme *runtime.Scheme) *runtime.Scheme {
	t.Helper()
	if scheme == nil {
		scheme = runtime.NewScheme()
	}
	if scheme.Recognizes(corev1.SchemeGroupVersion.WithKind("Pod")) { // another test may be reading it
		return scheme
	}
	if err := clientgoscheme.AddToScheme(scheme); err != nil {
		t.Fatal(err)
	}
	return scheme
}

// Start hands a new manager to setup, and runs it until stop is called or the test ends.
func (c *Cluster) Start(setup func(manager.Manager) error) (stop func()) {
	c.t.Helper()
	opts := manager.Options{
		Scheme:     c.Scheme(),
		Metrics:    metricsserver.Options{BindAddress: "0"},
		Controller: config.Controller{SkipNameValidation: new(true)},
		Logger:     c.logger(),
	}
	if c.Namespace != "" {
		opts.Cache.DefaultNamespaces = map[string]cache.Config{c.Namespace: {}}
	}
	mgr, err := manager.New(c.followed(c.Config), opts)
	c.must(err)
	c.must(setup(followingManager{mgr, &c.outcomes}))
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- mgr.Start(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			c.t.Errorf("the manager failed: %v", err)
		}
	})
	c.t.Cleanup(stop)
	return stop
}

// followed returns a configuration whose writes the stand-in knows of, should the test come to ask for it.
func (c *Cluster) followed(original *rest.Config) *rest.Config {
	config := rest.CopyConfig(original)
	config.Wrap(c.standIn.Wrap)
	return config
}

func (c *Cluster) logger() logr.Logger {
	return funcr.New(func(_, line string) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.log.WriteString(line + "\n")
	}, funcr.Options{})
}

// Log returns what the managers have logged.
func (c *Cluster) Log() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.log.String()
}

// Put creates obj.
func (c *Cluster) Put(obj client.Object) {
	c.t.Helper()
	c.must(c.Create(c.t.Context(), obj))
}

// Edit reads obj, calls change, and patches in the difference.
func (c *Cluster) Edit(obj client.Object, change func()) {
	c.t.Helper()
	c.Read(obj)
	before := obj.DeepCopyObject().(client.Object)
	change()
	c.must(c.Patch(c.t.Context(), obj, client.MergeFrom(before)))
}

// Read waits until an object of obj's name exists, and fills obj with it.
func (c *Cluster) Read(obj client.Object) {
	c.t.Helper()
	c.Eventually(func() error {
		_, err := c.refresh(obj)
		return err
	})
}

func (c *Cluster) refresh(obj client.Object) (*unstructured.Unstructured, error) {
	obj.SetUID("") // a namesake will do
	raw, err := live.Get(c.t.Context(), c.Client, obj)
	if err != nil {
		return nil, err
	}
	return raw, live.Store(raw, obj)
}

// Await waits until a condition has the given status for obj's current generation. It refreshes obj.
func (c *Cluster) Await(obj client.Object, conditionType string, want metav1.ConditionStatus) (found metav1.Condition) {
	c.t.Helper()
	c.Eventually(func() error {
		raw, err := c.refresh(obj)
		if err != nil {
			return err
		}
		var read struct {
			Status struct {
				Conditions []metav1.Condition `json:"conditions"`
			} `json:"status"`
		}
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(raw.Object, &read); err != nil {
			return err
		}
		for _, found = range read.Status.Conditions {
			current := found.ObservedGeneration == 0 || found.ObservedGeneration == obj.GetGeneration()
			if found.Type == conditionType && found.Status == want && current {
				return nil
			}
		}
		return fmt.Errorf(
			"%s is not %s for generation %d: %+v", conditionType, want, obj.GetGeneration(), read.Status.Conditions,
		)
	})
	return found
}

// AwaitEvent waits for a Kubernetes Event about obj with the given reason, and returns its message.
func (c *Cluster) AwaitEvent(obj client.Object, reason string) (message string) {
	c.t.Helper()
	c.Eventually(func() error {
		var list corev1.EventList
		if err := c.List(c.t.Context(), &list, client.InNamespace(obj.GetNamespace())); err != nil {
			return err
		}
		for _, event := range list.Items {
			if event.InvolvedObject.UID == obj.GetUID() && event.Reason == reason {
				message = event.Message
				return nil
			}
		}
		return fmt.Errorf("%s has no Event with the reason %s", obj.GetName(), reason)
	})
	return message
}

// Remove deletes obj, and waits until its finalizers have let it go.
func (c *Cluster) Remove(obj client.Object) {
	c.t.Helper()
	if obj.GetUID() == "" { // or a child that is repaired at once would never seem to have gone
		if stored, err := live.Get(c.t.Context(), c.Client, obj); err == nil {
			obj = stored
		}
	}
	c.must(client.IgnoreNotFound(c.Delete(c.t.Context(), obj)))
	c.AwaitGone(obj)
}

// AwaitGone waits until obj no longer exists.
func (c *Cluster) AwaitGone(obj client.Object) {
	c.t.Helper()
	c.Eventually(func() error {
		raw, err := live.Get(c.t.Context(), c.Client, obj)
		if apierrors.IsNotFound(err) {
			return nil
		} else if err != nil {
			return err
		}
		return fmt.Errorf(
			"%s is still there, with the finalizers %v and the status %v",
			obj.GetName(), raw.GetFinalizers(), raw.Object["status"],
		)
	})
}

// Eventually waits until check returns nil, and otherwise fails with its last error.
func (c *Cluster) Eventually(check func() error) {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), c.Timeout)
	defer cancel()
	// A long wait asks less often, and so leaves the cores to what it waits for.
	pace := wait.Backoff{Duration: 20 * time.Millisecond, Factor: 1.2, Cap: 100 * time.Millisecond, Steps: 10}
	var last error
	err := pace.DelayFunc().Until(ctx, true, true, func(context.Context) (bool, error) {
		last = check()
		return last == nil, nil
	})
	if err != nil {
		c.t.Fatalf("gave up after %v: %v", c.Timeout, last)
	}
}

func (c *Cluster) must(err error) {
	c.t.Helper()
	if _, missing := errors.AsType[*reconciler.MissingKindError](err); c.fake && (missing || meta.IsNoMatchError(err)) {
		c.t.Fatalf("reconcilertest.Fake serves only the kinds in its scheme. Add an unstructured one with "+
			"scheme.AddKnownTypeWithName(kind, &unstructured.Unstructured{}): %v", err)
	}
	if err != nil {
		c.t.Fatal(err)
	}
}
