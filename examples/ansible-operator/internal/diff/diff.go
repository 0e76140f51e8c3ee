// Package diff is the command diff.
package diff

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/go-logr/logr"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/playloop-io/playloop/examples/ansible-operator/internal/setup"
	"github.com/playloop-io/playloop/reconciler"
	"github.com/playloop-io/playloop/reconciler/diff"
	"github.com/playloop-io/playloop/reconciler/watches"
)

// ErrChanges is no failure: it is how diff comes to exit with 1.
var ErrChanges = errors.New("there would be changes, or something could not be previewed")

// differ is one call of the command diff.
type differ struct {
	*setup.Flags
	files                              []string
	namespace, labels, output, context string
	all, allNamespaces, recursive      bool
	set                                *pflag.FlagSet

	mgr     ctrl.Manager
	watches []watches.Watch
}

// Run prints what runs would change, and changes nothing. It returns [ErrChanges] unless that is sure to be nothing.
func Run(ctx context.Context, args []string) error {
	d, err := parse(args)
	if err != nil {
		return err
	}
	ctrl.SetLogger(logr.Discard())
	klog.SetLogger(logr.Discard())
	if err := d.connect(); err != nil {
		return err
	}
	ctx = setup.WithPlainLog(ctx)
	project, err := d.OpenProject(ctx)
	if err != nil {
		return err
	}
	defer project.Close()
	d.watches, err = watches.Load(ctx, d.WatchesFile, project, watches.Defaults{Verbosity: d.Verbosity, Status: d.Status})
	if err != nil {
		return err
	}
	targets, err := d.targets(ctx)
	if err != nil {
		return err
	}
	plans, err := d.previewAll(ctx, targets)
	if err != nil {
		return err
	}
	printer := diff.Print
	if d.output == "json" {
		printer = diff.PrintJSON
	}
	if err := printer(os.Stdout, plans...); err != nil {
		return err
	}
	return verdict(plans)
}

func parse(args []string) (d *differ, err error) {
	d = &differ{}
	d.Flags, err = setup.ParseFlags("diff", args, func(set *pflag.FlagSet) {
		set.StringSliceVarP(&d.files, "filename", "f", nil, "a manifest or a folder of them; - is standard input")
		set.BoolVarP(&d.recursive, "recursive", "R", false, "also read the folders within those of -f")
		set.BoolVar(&d.all, "all", false, "preview every watched object of the namespace")
		set.BoolVarP(&d.allNamespaces, "all-namespaces", "A", false, "preview every watched object of all namespaces")
		set.StringVarP(&d.labels, "labels", "l", "", "preview only the objects that match this label selector")
		set.StringVarP(&d.namespace, "namespace", "n", "", "the objects' namespace (default the kubeconfig's)")
		set.StringVarP(&d.output, "output", "o", "diff", "diff or json")
		set.StringVar(&d.context, "context", "", "the kubeconfig's context (default its current one)")
		d.set = set
	})
	if err != nil {
		return nil, err
	}
	wanted, err := labels.ParseToRequirements(d.labels)
	if err != nil {
		return nil, fmt.Errorf("-l must be a label selector such as tier=web: %w", err)
	}
	d.Selector = d.Selector.Add(wanted...)

	hasFiles, hasNames := len(d.files) > 0, d.set.NArg() > 0
	d.all = d.all || d.allNamespaces || d.labels != "" && !hasFiles && !hasNames
	switch {
	case d.all && (hasFiles || hasNames), !d.all && hasFiles == hasNames:
		return nil, errors.New("name the objects in one way: diff -f FILE, diff KIND/NAME -n NAMESPACE, or diff --all")
	case d.output != "diff" && d.output != "json":
		return nil, fmt.Errorf("--output cannot be %q: choose diff or json", d.output)
	}
	return d, nil
}

// connect makes a manager that is never started, and so takes no port.
func (d *differ) connect() error {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath, _ = d.set.GetString("kubeconfig")
	kubeconfig := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(
		rules,
		&clientcmd.ConfigOverrides{CurrentContext: d.context},
	)
	config, err := kubeconfig.ClientConfig()
	if err != nil {
		return fmt.Errorf("there is no cluster to compare with: set KUBECONFIG: %w", err)
	}
	if d.namespace == "" {
		d.namespace, _, _ = kubeconfig.Namespace() // it has loaded
	}
	config.QPS = -1
	d.mgr, err = ctrl.NewManager(
		config,
		ctrl.Options{Metrics: metricsserver.Options{BindAddress: "0"}, MapperProvider: setup.NewRESTMapper},
	)
	return err
}

// verdict returns the error that decides the exit status.
func verdict(plans []reconciler.Plan) error {
	var result error
	failures := 0
	for _, plan := range plans {
		if plan.Err != nil {
			failures++
		} else if !plan.ChangesNothing() {
			result = ErrChanges
		}
	}
	switch {
	case failures == 0:
		return result
	case len(plans) == 1:
		return plans[0].Err
	}
	return fmt.Errorf("the preview has failed for %d of %d objects", failures, len(plans))
}
