// Package test is the command test.
package test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/pflag"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/playloop-io/playloop/examples/ansible-operator/internal/metrics"
	"github.com/playloop-io/playloop/examples/ansible-operator/internal/setup"
	"github.com/playloop-io/playloop/reconciler"
	"github.com/playloop-io/playloop/reconciler/gateway"
	"github.com/playloop-io/playloop/reconciler/reconcilertest/verify"
	"github.com/playloop-io/playloop/reconciler/watches"
	"github.com/playloop-io/playloop/status"
)

// ErrFindings is no failure: it is how test comes to exit with 1.
var ErrFindings = errors.New("there are findings")

// command is one call of the command test.
type command struct {
	*setup.Flags
	set *pflag.FlagSet

	options                     verify.Options
	settingsFile, envtestIndex  string
	output, junitFile, rbacFile string
	jobs                        int
	verbose                     bool
}

// Run verifies the project in the current folder, on API servers of its own.
// It returns [ErrFindings] if a finding is not accepted.
func Run(ctx context.Context, args []string) error {
	began := time.Now()
	c, err := parse(args)
	if err != nil {
		return err
	}
	ctrl.SetLogger(logr.Discard())
	klog.SetLogger(logr.Discard())
	operator, err := c.readProject()
	if err != nil {
		return err
	}
	progress := newProgress(os.Stderr, !c.verbose)
	c.options.Progress = progress.show
	report, err := c.verify(setup.WithPlainLog(ctx), operator.env)
	progress.clear()
	if ctx.Err() != nil {
		return errors.New("interrupted")
	} else if err != nil {
		return err
	}
	report.Seconds = time.Since(began).Round(time.Millisecond).Seconds()
	if operator.electsLeader || c.LeaderElect {
		report.Rules = append(report.Rules, leaseRule())
	}
	if err := c.write(report); err != nil {
		return err
	}
	switch {
	case report.Incomplete():
		return errors.New("not every sample could be verified")
	case len(report.Open()) > 0:
		return ErrFindings
	}
	return nil
}

func parse(args []string) (c *command, err error) {
	c = &command{}
	c.Flags, err = setup.ParseFlags("test", args, c.addFlags)
	switch {
	case err != nil:
		return nil, err
	case c.set.NArg() > 0:
		return nil, fmt.Errorf("test takes only flags: for a file, write -f %s", c.set.Arg(0))
	case c.set.Changed("kubeconfig"):
		return nil, errors.New("test starts API servers of its own, and never uses a cluster: leave --kubeconfig out")
	case c.output != "text" && c.output != "json":
		return nil, fmt.Errorf("--output cannot be %q: choose text or json", c.output)
	case c.jobs < 1:
		return nil, errors.New("--jobs must be 1 or more")
	case c.options.TimeLimit < 0 || c.options.RunTimeout <= 0:
		return nil, errors.New("--time-limit must be 0 or more, and --run-timeout more than 0")
	}
	c.options.ProveRules = c.rbacFile != ""
	c.options.Repeat = c.repeat
	return c, nil
}

func (c *command) addFlags(set *pflag.FlagSet) {
	set.VisitAll(func(flag *pflag.Flag) { // the rest are taken, so that run's command line can be, and mean nothing here
		flag.Hidden = !strings.HasPrefix(flag.Name, "ansible-") && !seesProject[flag.Name]
	})
	o := &c.options
	set.StringArrayVarP(&o.Files, "filename", "f", nil, "a file or folder of samples (default "+samplesFolder+")")
	set.StringArrayVar(&o.CRDs, "crds", nil, "a file or folder of CRDs (default "+crdFolder+")")
	set.StringVarP(&o.Namespace, "namespace", "n", "default", "for the objects that name none")
	set.StringVar(&c.settingsFile, "settings", defaultSettings, "the file with answers for exec, and accepted findings")
	set.StringVar(&o.Case, "case", "", "run only this case, or those whose name begins with it")
	set.DurationVar(&o.TimeLimit, "time-limit", 7*time.Minute, "begin no case after this time; 0 runs them all")
	set.DurationVar(&o.RunTimeout, "run-timeout", 2*time.Minute, "fail a run that takes longer")
	set.IntVarP(&c.jobs, "jobs", "j", min(runtime.GOMAXPROCS(0), 8), "cases at a time, each on its own API server")
	set.StringVarP(&c.output, "output", "o", "text", "text or json")
	set.StringVar(&c.junitFile, "junit", "", "also write the result to this file, as JUnit XML")
	set.StringVar(&c.rbacFile, "write-rbac", "", "write the least ClusterRole for these runs to this file, and prove it")
	set.BoolVarP(&c.verbose, "verbose", "v", false, "print the operator's log, with each task")
	set.StringVar(&c.envtestIndex, "envtest-index", "", "the URL of a mirror's list of envtest releases")
	c.set = set
}

var seesProject = map[string]bool{"watches-file": true, "engine": true, "inject-owner-ref": true, "status": true}

// repeat returns this command line for one case, without the flags that only say where the result goes.
func (c *command) repeat(caseName string) string {
	words := []string{"ansible-operator", "test"}
	c.set.Visit(func(flag *pflag.Flag) {
		switch flag.Name {
		case "case", "output", "junit", "write-rbac", "time-limit", "jobs", "verbose", "envtest-index":
			return
		}
		values := []string{flag.Value.String()}
		if several, ok := flag.Value.(pflag.SliceValue); ok {
			values = several.GetSlice()
		}
		for _, value := range values {
			words = append(words, "--"+flag.Name+"="+quote(value))
		}
	})
	return strings.Join(append(words, "--case="+quote(caseName)), " ")
}

// quote makes one word for a shell.
func quote(word string) string {
	if word != "" && !strings.ContainsAny(word, " \t\n\"'`$&|;<>()*?[]{}#~!\\") {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

// verify starts Ansible and the API servers side by side, since each takes some seconds.
func (c *command) verify(ctx context.Context, env []string) (*verify.Report, error) {
	c.options.Progress("starting", 0, 0)
	jobs := c.jobs
	if strings.Count(c.options.Case, "/") >= 2 && !c.set.Changed("jobs") {
		jobs = min(jobs, 2)
	}
	servers := startServers(ctx, jobs, c.envtestIndex)
	defer servers.stop()

	roleMetrics, err := metrics.ServeRoles(prometheus.NewRegistry(), logr.Discard())
	if err != nil {
		return nil, err
	}
	defer roleMetrics.Close()
	project, err := c.OpenProject(ctx, append(env, "PLAYLOOP_METRICS_URL=http://"+roleMetrics.Addr+"/metrics")...)
	if err != nil {
		return nil, err
	}
	defer project.Close()
	all, err := watches.Load(ctx, c.WatchesFile, project, watches.Defaults{
		Verbosity: c.Verbosity, Status: c.Status, Transcript: c.verbose && c.LogEvents == "everything",
	})
	if err != nil {
		return nil, err
	}
	started, err := servers.wait()
	if err != nil {
		return nil, err
	}
	if c.verbose {
		c.options.Log = logr.FromContextOrDiscard(ctx)
	}
	var gateways []*gateway.Gateway
	defer func() {
		for _, each := range gateways {
			each.Close()
		}
	}()
	report, err := verify.Run(ctx, started, func(mgr ctrl.Manager) error {
		shared, err := gateway.New(mgr, gateway.Options{NoOwners: !c.InjectOwner})
		if err != nil {
			return err
		}
		gateways = append(gateways, shared)
		return register(mgr, all, shared)
	}, c.options)
	return report, cmp.Or(servers.failure(), err)
}

func register(mgr ctrl.Manager, all []watches.Watch, shared *gateway.Gateway) error {
	for _, w := range all {
		w.Options.Gateway = shared
		if w.Options.Children.Wait && w.Options.Status == status.Legacy() { // run would ask for --status=both
			w.Options.Status = status.Join(status.Legacy(), status.Standard())
		}
		if err := w.Register(mgr); err != nil {
			if _, missing := errors.AsType[*reconciler.MissingKindError](err); missing {
				return fmt.Errorf("there is no CRD for %s in %s: put it in %s, or name its file with --crds",
					w.Kind.Kind, w.Kind.GroupVersion(), crdFolder)
			}
			return err
		}
	}
	return nil
}
