package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"net/http"
	"os"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // for a kubeconfig that uses OIDC
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/playloop-io/playloop/events"
	"github.com/playloop-io/playloop/reconciler"
	"github.com/playloop-io/playloop/reconciler/gateway"
	"github.com/playloop-io/playloop/reconciler/watches"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/runner/ansible"
	"github.com/playloop-io/playloop/status"
)

func run(ctx context.Context, f *flags) error {
	logger := zap.New(zap.UseFlagOptions(&f.zap))
	ctrl.SetLogger(logger)
	klog.SetLogger(logger)
	if os.Getenv("GOGC") == "" {
		paceCollector()
	}

	roleMetrics, err := serveRoleMetrics(logger)
	if err != nil {
		return err
	}
	defer roleMetrics.Close()
	project, err := f.openProject(ctx, "PLAYLOOP_METRICS_URL=http://"+roleMetrics.Addr+"/metrics")
	if err != nil {
		return err
	}
	defer project.Close()
	all, err := watches.Load(ctx, f.watchesFile, project, watches.Defaults{
		Resync:     f.resync,
		Workers:    f.workers,
		Verbosity:  f.verbosity,
		Status:     f.status,
		Transcript: f.debugLogs || f.logEvents == "everything",
	})
	if err != nil {
		return err
	}

	for _, w := range all {
		if w.Options.Children.Wait && f.status == status.Legacy() {
			return fmt.Errorf(
				"%s has waitForChildren, which shows in the Ready condition, and the legacy conditions have none: "+
					"add --status=both",
				w.Kind.Kind,
			)
		}
	}

	mgr, err := f.newManager(all, project)
	if err != nil {
		return err
	}
	shared, err := gateway.New(mgr, gateway.Options{NoOwners: !f.injectOwner, Port: f.proxyPort})
	if err != nil {
		return err
	}
	defer shared.Close()
	limit := func(r runner.Runner) runner.Runner { return r }
	if f.maxRuns > 0 {
		limit = runner.Limit(f.maxRuns)
	}
	measure := newPeerMetrics()
	shard, _ := f.selector.Requirements()
	for _, w := range all {
		w.Runner, w.Cleanup = limit(measure(w.Kind, w.Runner)), limit(measure(w.Kind, w.Cleanup))
		w.Options.Gateway, w.Options.Namespaces, w.Options.Drain = shared, watchNamespaces(), f.drain()
		w.Options.Selector = w.Options.Selector.Add(shard...)
		if f.logEvents == "nothing" && !f.debugLogs {
			w.Options.Observer = events.Multi()
		}
		if err := w.Register(mgr); err != nil {
			return err
		}
	}
	return mgr.Start(ctx)
}

func (f *flags) newManager(all []watches.Watch, project *ansible.Project) (ctrl.Manager, error) {
	config, err := ctrl.GetConfig()
	if err != nil {
		return nil, fmt.Errorf("there is no cluster to run against: set KUBECONFIG, or run in a pod: %w", err)
	}
	config.WarningHandlerWithContext = log.NewKubeAPIWarningLogger(log.KubeAPIWarningLoggerOptions{Deduplicate: true})
	opts := ctrl.Options{
		Metrics:                metricsserver.Options{BindAddress: f.metricsAddress, SecureServing: f.metricsSecure},
		HealthProbeBindAddress: f.probeAddress,
		MapperProvider:         impatientMapper,
		Cache: cache.Options{
			DefaultTransform:  cache.TransformStripManagedFields(),
			DefaultNamespaces: map[string]cache.Config{},
		},

		LeaderElection:          f.leaderElect,
		LeaderElectionID:        f.leaderID,
		LeaderElectionNamespace: f.leaderNamespace,
		LeaseDuration:           &f.leaseDuration,
		RenewDeadline:           &f.renewDeadline,
		RetryPeriod:             new(min(2*time.Second, f.renewDeadline/4)),
		GracefulShutdownTimeout: &f.shutdownTimeout,
	}
	for _, namespace := range watchNamespaces() {
		opts.Cache.DefaultNamespaces[namespace] = cache.Config{}
	}
	if f.metricsRBAC {
		opts.Metrics.FilterProvider = requireRBAC
	}
	if !f.http2 {
		opts.Metrics.TLSOpts = append(opts.Metrics.TLSOpts, func(c *tls.Config) { c.NextProtos = []string{"http/1.1"} })
	}
	var kinds []client.Object
	for _, w := range all {
		kinds = append(kinds, w.Object)
	}
	mgr, err := ctrl.NewManager(config, reconciler.Shard(opts, f.selector, kinds...))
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

// impatientMapper is the usual one with a deadline. It takes no context, and every request waits behind its discovery.
func impatientMapper(config *rest.Config, c *http.Client) (meta.RESTMapper, error) {
	limited := *c
	limited.Timeout = 30 * time.Second
	return apiutil.NewDynamicRESTMapper(config, &limited)
}

// watchNamespaces returns one empty name for all namespaces.
func watchNamespaces() []string {
	if names := strings.Fields(strings.ReplaceAll(os.Getenv("WATCH_NAMESPACE"), ",", " ")); len(names) > 0 {
		return names
	}
	return []string{cache.AllNamespaces}
}

// drain leaves the manager the time to write the last outcomes.
func (f *flags) drain() time.Duration {
	switch {
	case f.shutdownTimeout < 0:
		return math.MaxInt64
	case f.shutdownTimeout == 0:
		return -1
	}
	return f.shutdownTimeout - min(5*time.Second, f.shutdownTimeout/6)
}
