// Package diff is the command diff.
package diff

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	"github.com/spf13/pflag"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/playloop-io/playloop/events"
	"github.com/playloop-io/playloop/examples/ansible-operator/internal/setup"
	"github.com/playloop-io/playloop/reconciler"
	"github.com/playloop-io/playloop/reconciler/gateway"
	"github.com/playloop-io/playloop/reconciler/watches"
	"github.com/playloop-io/playloop/runner"
)

// ErrChanges is no failure: it is how diff comes to exit with 1.
var ErrChanges = errors.New("there would be changes")

// maxManifest is far more than the API server takes of one object.
const maxManifest = 16 << 20

// differ is one call of the command diff.
type differ struct {
	*setup.Flags
	file, namespace, output, context string
	set                              *pflag.FlagSet

	mgr     ctrl.Manager
	watches []watches.Watch
}

// Run prints what a run would change, and changes nothing. It returns [ErrChanges] if that is anything.
func Run(ctx context.Context, args []string) (err error) {
	d := &differ{}
	d.Flags, err = setup.ParseFlags("diff", args, func(set *pflag.FlagSet) {
		set.StringVarP(&d.file, "filename", "f", "", "a manifest of objects, new or edited; - is standard input")
		set.StringVarP(&d.namespace, "namespace", "n", "", "the object's namespace (default the kubeconfig's)")
		set.StringVarP(&d.output, "output", "o", "diff", "diff or json")
		set.StringVar(&d.context, "context", "", "the kubeconfig's context (default its current one)")
		d.set = set
	})
	switch {
	case err != nil:
		return err
	case d.set.NArg() > 1, (d.file == "") == (d.set.NArg() == 0):
		return errors.New("diff takes one object: write diff -f FILE, or diff KIND/NAME -n NAMESPACE for one that is stored")
	case d.output != "diff" && d.output != "json":
		return fmt.Errorf("--output cannot be %q: choose diff or json", d.output)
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
	d.watches, err = watches.Load(ctx, d.WatchesFile, project, watches.Defaults{Verbosity: d.Verbosity})
	if err != nil {
		return err
	}
	objects, err := d.objects(ctx)
	if err != nil {
		return err
	}

	var all []change
	for _, obj := range objects {
		changes, failure := d.preview(ctx, obj)
		all, err = append(all, changes...), errors.Join(err, failure)
	}
	if d.output == "json" {
		printJSON(os.Stdout, all, err)
	} else {
		printDiff(os.Stdout, all, isColourful(os.Stdout))
	}
	if err == nil && len(all) > 0 {
		return ErrChanges
	}
	return err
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

func (d *differ) objects(ctx context.Context) ([]*unstructured.Unstructured, error) {
	if d.file == "" {
		obj, err := d.stored(ctx, d.set.Arg(0))
		return []*unstructured.Unstructured{obj}, err
	}
	objects, err := readManifest(d.file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", d.file, err)
	}
	for _, obj := range objects {
		if own := obj.GetNamespace(); own != "" && own != d.namespace && d.set.Changed("namespace") {
			return nil, fmt.Errorf(
				"%s puts %s in the namespace %s, and -n says %s: leave one out",
				d.file,
				obj.GetName(),
				own,
				d.namespace,
			)
		}
	}
	return objects, nil
}

func readManifest(name string) (objects []*unstructured.Unstructured, err error) {
	file := os.Stdin
	if name != "-" {
		file, err = os.Open(name)
		if err != nil {
			return nil, err
		}
		defer file.Close()
	}
	content, err := io.ReadAll(
		transform.NewReader(io.LimitReader(file, maxManifest+1), unicode.BOMOverride(transform.Nop)),
	)
	if err != nil || len(content) > maxManifest {
		return nil, cmp.Or(err, errors.New("it is over the limit of 16 MiB: give fewer objects"))
	}
	for documents := yaml.NewYAMLOrJSONDecoder(bytes.NewReader(content), 4096); ; {
		var document json.RawMessage
		obj := &unstructured.Unstructured{}
		switch err := documents.Decode(&document); {
		case errors.Is(err, io.EOF) && objects == nil:
			return nil, errors.New("it has no object")
		case errors.Is(err, io.EOF):
			return objects, nil
		case err != nil:
			return nil, fmt.Errorf("it is not valid YAML: %w", err)
		case len(document) == 0 || string(document) == "null":
			continue
		}
		if err := obj.UnmarshalJSON(document); err != nil || obj.GetAPIVersion() == "" || obj.GetName() == "" {
			return nil, fmt.Errorf("object %d needs an apiVersion, a kind and a metadata.name", len(objects)+1)
		}
		obj.SetResourceVersion("") // it is a manifest, even if it was saved from the cluster
		objects = append(objects, obj)
	}
}

// stored reads KIND/NAME. The kind may be in any case, singular or plural, and with its group.
func (d *differ) stored(ctx context.Context, argument string) (*unstructured.Unstructured, error) {
	kind, name, _ := strings.Cut(argument, "/")
	if name == "" {
		return nil, fmt.Errorf("%q names no object: write KIND/NAME", argument)
	}
	resource := schema.ParseGroupResource(strings.ToLower(kind)).WithVersion("")
	meant, _ := d.mgr.GetRESTMapper().KindsFor(resource) // none, if unknown
	at := slices.IndexFunc(d.watches, func(w watches.Watch) bool {
		return strings.EqualFold(w.Kind.Kind, kind) || slices.Contains(meant, w.Kind)
	})
	if at < 0 {
		return nil, d.noWatch(kind)
	}
	obj := &unstructured.Unstructured{}
	obj.SetGroupVersionKind(d.watches[at].Kind)
	if err := d.mgr.GetAPIReader().Get(ctx, client.ObjectKey{Namespace: d.namespace, Name: name}, obj); err != nil {
		return nil, fmt.Errorf("reading %s in the namespace %s: %w", argument, d.namespace, err)
	}
	return obj, nil
}

func (d *differ) noWatch(kind string) error {
	var kinds []string
	for _, w := range d.watches {
		kinds = append(kinds, w.Kind.Kind+" of "+w.Kind.GroupVersion().String())
	}
	return fmt.Errorf("%s has no watch for %s, only for %s", d.WatchesFile, kind, strings.Join(kinds, ", "))
}

func (d *differ) preview(ctx context.Context, obj *unstructured.Unstructured) ([]change, error) {
	at := slices.IndexFunc(d.watches, func(w watches.Watch) bool { return w.Kind == obj.GroupVersionKind() })
	if at < 0 {
		return nil, d.noWatch(obj.GetKind() + " of " + obj.GetAPIVersion())
	}
	namespaced, _ := d.mgr.GetClient().IsObjectNamespaced(obj) // New tells of an error
	if namespaced && obj.GetNamespace() == "" {
		obj.SetNamespace(d.namespace)
	}
	gate, err := gateway.New(d.mgr, gateway.Options{NoOwners: !d.InjectOwner})
	if err != nil {
		return nil, err
	}
	defer gate.Close()

	w, mask := d.watches[at], func(text string) string { return text }
	learningSecrets := func(play runner.Runner) runner.Func {
		return func(ctx context.Context, req runner.Request) (runner.Result, error) {
			mask = req.Cluster.(*gateway.Session).Mask
			return play.Run(ctx, req)
		}
	}
	w.Options.Gateway, w.Options.Children.Wait, w.Options.Observer = gate, false, events.HandlerFunc(printWarning)
	if w.Finalizer != "" {
		w.Options.Finalizers = append(w.Options.Finalizers, cleanup{w.Finalizer, learningSecrets(w.Cleanup)})
	}
	r, err := reconciler.New(d.mgr, w.Object, learningSecrets(w.Runner), w.Options)
	if err != nil {
		return nil, err
	}
	changes, err := r.Preview(ctx, obj)
	shown := make([]change, len(changes))
	for i := range changes {
		shown[i] = forPeople(changes[i], mask)
	}
	return shown, err
}

func printWarning(_ context.Context, event events.Event) {
	if warning, ok := event.(events.Warning); ok {
		fmt.Fprintln(os.Stderr, "Warning:", warning.Message)
	}
}

// cleanup is a finalizer under whatever name the watches file gives it.
type cleanup struct {
	name string
	play runner.Runner
}

func (c cleanup) Name() string { return c.name }

func (c cleanup) Finalize(ctx context.Context, req runner.Request) (runner.Result, error) {
	return c.play.Run(ctx, req)
}
