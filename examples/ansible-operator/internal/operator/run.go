// Package operator is the command run.
package operator

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"os"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	ctrlmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/playloop-io/playloop/events"
	"github.com/playloop-io/playloop/examples/ansible-operator/internal/metrics"
	"github.com/playloop-io/playloop/examples/ansible-operator/internal/setup"
	"github.com/playloop-io/playloop/reconciler"
	"github.com/playloop-io/playloop/reconciler/gateway"
	"github.com/playloop-io/playloop/reconciler/watches"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/runner/ansible"
	"github.com/playloop-io/playloop/status"
)

// Run runs the operator until ctx ends. The version and the commit are the binary's, for its metrics.
func Run(ctx context.Context, args []string, version, commit string) error {
	f, err := setup.ParseFlags("run", args, nil)
	if err != nil {
		return err
	}
	logger := zap.New(zap.UseFlagOptions(&f.Zap))
	ctrl.SetLogger(logger)
	klog.SetLogger(logger)
	if os.Getenv("GOGC") == "" {
		paceCollector()
	}

	roleMetrics, err := metrics.ServeRoles(ctrlmetrics.Registry, logger)
	if err != nil {
		return err
	}
	defer roleMetrics.Close()
	project, err := f.OpenProject(ctx, "PLAYLOOP_METRICS_URL=http://"+roleMetrics.Addr+"/metrics")
	if err != nil {
		return err
	}
	defer project.Close()
	all, err := watches.Load(ctx, f.WatchesFile, project, watches.Defaults{
		Resync:     f.Resync,
		Workers:    f.Workers,
		Verbosity:  f.Verbosity,
		Status:     f.Status,
		Transcript: f.DebugLogs || f.LogEvents == "everything",
	})
	if err != nil {
		return err
	}

	for _, w := range all {
		if w.Options.Children.Wait && f.Status == status.Legacy() {
			return fmt.Errorf(
				"%s has waitForChildren, which shows in the Ready condition, and the legacy conditions have none: "+
					"add --status=both",
				w.Kind.Kind,
			)
		}
	}

	mgr, err := newManager(f, all, project)
	if err != nil {
		return err
	}
	shared, err := gateway.New(mgr, gateway.Options{NoOwners: !f.InjectOwner, Port: f.ProxyPort})
	if err != nil {
		return err
	}
	defer shared.Close()
	limit := func(r runner.Runner) runner.Runner { return r }
	if f.MaxRuns > 0 {
		limit = runner.Limit(f.MaxRuns)
	}
	runs := metrics.NewRuns(ctrlmetrics.Registry, version, commit)
	shard, _ := f.Selector.Requirements()
	for _, w := range all {
		w.Runner = limit(runs.Measure(w.Kind, w.Runner))
		w.Cleanup = limit(runs.Measure(w.Kind, w.Cleanup))
		w.Options.Gateway = shared
		w.Options.Namespaces = watchNamespaces()
		w.Options.Drain = drainTime(f.ShutdownTimeout)
		w.Options.Selector = w.Options.Selector.Add(shard...)
		if f.LogEvents == "nothing" && !f.DebugLogs {
			w.Options.Observer = events.Multi()
		}
		if err := w.Register(mgr); err != nil {
			return err
		}
	}
	return mgr.Start(ctx)
}

func newManager(f *setup.Flags, all []watches.Watch, project *ansible.Project) (ctrl.Manager, error) {
	config, err := ctrl.GetConfig()
	if err != nil {
		return nil, fmt.Errorf("there is no cluster to run against: set KUBECONFIG, or run in a pod: %w", err)
	}
	config.WarningHandlerWithContext = log.NewKubeAPIWarningLogger(log.KubeAPIWarningLoggerOptions{Deduplicate: true})
	opts := ctrl.Options{
		Metrics:                metricsserver.Options{BindAddress: f.MetricsAddress, SecureServing: f.MetricsSecure},
		HealthProbeBindAddress: f.ProbeAddress,
		MapperProvider:         setup.NewRESTMapper,
		Cache: cache.Options{
			DefaultTransform:  cache.TransformStripManagedFields(),
			DefaultNamespaces: map[string]cache.Config{},
		},

		LeaderElection:          f.LeaderElect,
		LeaderElectionID:        f.LeaderID,
		LeaderElectionNamespace: f.LeaderNamespace,
		LeaseDuration:           &f.LeaseDuration,
		RenewDeadline:           &f.RenewDeadline,
		RetryPeriod:             new(min(2*time.Second, f.RenewDeadline/4)),
		GracefulShutdownTimeout: &f.ShutdownTimeout,
	}
	for _, namespace := range watchNamespaces() {
		opts.Cache.DefaultNamespaces[namespace] = cache.Config{}
	}
	if f.MetricsRBAC {
		opts.Metrics.FilterProvider = metrics.RequireRBAC
	}
	if !f.HTTP2 {
		opts.Metrics.TLSOpts = append(opts.Metrics.TLSOpts, func(c *tls.Config) { c.NextProtos = []string{"http/1.1"} })
	}
	var kinds []client.Object
	for _, w := range all {
		kinds = append(kinds, w.Object)
	}
	mgr, err := ctrl.NewManager(config, reconciler.Shard(opts, f.Selector, kinds...))
	if meta.IsNoMatchError(err) {
		return nil, fmt.Errorf("a CRD is not installed: apply it with kubectl before the operator starts: %w", err)
	} else if err != nil {
		return nil, err
	}
	return mgr, errors.Join(
		mgr.AddHealthzCheck("ping", healthz.Ping), mgr.AddReadyzCheck("ping", healthz.Ping),
		mgr.AddHealthzCheck("healthz", healthz.Ping), mgr.AddReadyzCheck("readyz", healthz.Ping), // the peer's paths
		mgr.AddHealthzCheck("workers", reconciler.Healthz), mgr.AddHealthzCheck("ansible", project.Healthz))
}

// watchNamespaces returns one empty name for all namespaces.
func watchNamespaces() []string {
	if names := strings.Fields(strings.ReplaceAll(os.Getenv("WATCH_NAMESPACE"), ",", " ")); len(names) > 0 {
		return names
	}
	return []string{cache.AllNamespaces}
}

// drainTime is how long runs may go on at a shutdown. It leaves the manager the time to write the last outcomes.
func drainTime(shutdownTimeout time.Duration) time.Duration {
	switch {
	case shutdownTimeout < 0:
		return math.MaxInt64
	case shutdownTimeout == 0:
		return -1
	}
	return shutdownTimeout - min(5*time.Second, shutdownTimeout/6)
}
