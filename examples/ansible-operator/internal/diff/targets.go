package diff

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/playloop-io/playloop/reconciler/watches"
)

// target is an object to preview. With an error, it only names what could not be read.
type target struct {
	*unstructured.Unstructured
	err error
}

func (d *differ) targets(ctx context.Context) ([]target, error) {
	if d.all {
		return d.allStored(ctx), nil
	}
	targets, err := d.inFiles()
	if err != nil {
		return nil, err
	}
	for _, argument := range d.set.Args() {
		named, err := d.stored(ctx, argument)
		if err != nil {
			return nil, err
		}
		targets = append(targets, named)
	}
	targets = slices.DeleteFunc(targets, func(t target) bool {
		return t.err == nil && !d.Selector.Matches(labels.Set(t.GetLabels()))
	})
	if len(targets) == 0 {
		return nil, fmt.Errorf("none of the objects has the labels %s", d.Selector)
	}
	return targets, nil
}

func (d *differ) allStored(ctx context.Context) (targets []target) {
	namespace, where := d.namespace, "the namespace "+d.namespace+": choose another with -n, or all with -A"
	if d.allNamespaces {
		namespace, where = "", "any namespace"
	}
	for _, w := range d.watches {
		own, _ := w.Options.Selector.Requirements()
		list := &unstructured.UnstructuredList{}
		list.SetGroupVersionKind(w.Kind.GroupVersion().WithKind(w.Kind.Kind + "List"))
		selector := client.MatchingLabelsSelector{Selector: d.Selector.Add(own...)}
		if err := d.mgr.GetAPIReader().List(ctx, list, client.InNamespace(namespace), selector); err != nil {
			targets = append(targets, target{emptyObject(w.Kind), fmt.Errorf("listing %s: %w", w.Kind.GroupKind(), err)})
		}
		for i := range list.Items {
			targets = append(targets, target{Unstructured: &list.Items[i]})
		}
	}
	if len(targets) == 0 {
		fmt.Fprintln(os.Stderr, "Warning: there is no object to preview in", where)
	}
	return targets
}

func emptyObject(kind schema.GroupVersionKind) *unstructured.Unstructured {
	obj := &unstructured.Unstructured{}
	obj.SetGroupVersionKind(kind)
	return obj
}

// stored reads KIND/NAME. The kind may be in any case, singular or plural, and with its group.
func (d *differ) stored(ctx context.Context, argument string) (target, error) {
	kind, name, _ := strings.Cut(argument, "/")
	if name == "" {
		return target{}, fmt.Errorf("%q names no object: write KIND/NAME", argument)
	}
	resource := schema.ParseGroupResource(strings.ToLower(kind)).WithVersion("")
	meant, _ := d.mgr.GetRESTMapper().KindsFor(resource) // none, if unknown
	at := slices.IndexFunc(d.watches, func(w watches.Watch) bool {
		return strings.EqualFold(w.Kind.Kind, kind) || slices.Contains(meant, w.Kind)
	})
	if at < 0 {
		return target{}, d.noWatch(kind)
	}
	named := target{Unstructured: emptyObject(d.watches[at].Kind)}
	named.SetName(name)
	d.place(named.Unstructured)
	if err := d.mgr.GetAPIReader().Get(ctx, client.ObjectKeyFromObject(named), named.Unstructured); err != nil {
		named.err = fmt.Errorf("reading %s in the namespace %s: %w", argument, d.namespace, err)
	}
	return named, nil
}

// place gives an object the namespace that it would be applied in.
func (d *differ) place(obj *unstructured.Unstructured) {
	namespaced, err := d.mgr.GetClient().IsObjectNamespaced(obj)
	switch {
	case err != nil: // its preview tells of that
	case !namespaced:
		obj.SetNamespace("")
	case obj.GetNamespace() == "":
		obj.SetNamespace(d.namespace)
	}
}

func (d *differ) noWatch(kind string) error {
	var kinds []string
	for _, w := range d.watches {
		kinds = append(kinds, w.Kind.Kind+" of "+w.Kind.GroupVersion().String())
	}
	return fmt.Errorf("%s has no watch for %s, only for %s", d.WatchesFile, kind, strings.Join(kinds, ", "))
}

// inFiles returns the watched objects in the files of -f. It passes over the other kinds that come with them.
func (d *differ) inFiles() (targets []target, _ error) {
	others := map[string]bool{}
	for _, path := range d.files {
		files, err := manifestsIn(path, d.recursive)
		if err != nil {
			return nil, err
		}
		for _, file := range files {
			objects, err := readManifest(file)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", file, err)
			}
			for _, obj := range objects {
				if d.resemblesWatched(obj.GroupVersionKind()) {
					targets = append(targets, d.fromFile(file, obj))
				} else {
					others[obj.GetKind()+" of "+obj.GetAPIVersion()] = true
				}
			}
		}
	}
	kinds := strings.Join(slices.Sorted(maps.Keys(others)), ", ")
	switch {
	case len(d.files) > 0 && len(targets)+len(others) == 0:
		return nil, fmt.Errorf("%s: it has no object", strings.Join(d.files, ", "))
	case len(others) > 0 && len(targets) == 0:
		return nil, d.noWatch(kinds)
	case len(others) > 0:
		fmt.Fprintln(os.Stderr, "These kinds have no watch, and runs see them as they are in the cluster:", kinds)
	}
	return targets, nil
}

// resemblesWatched is also true for another version or spelling of a watched kind, which must not pass in silence.
func (d *differ) resemblesWatched(kind schema.GroupVersionKind) bool {
	return slices.ContainsFunc(d.watches, func(w watches.Watch) bool {
		return w.Kind.Group == kind.Group && strings.EqualFold(w.Kind.Kind, kind.Kind)
	})
}

func (d *differ) fromFile(file string, obj *unstructured.Unstructured) target {
	given := target{Unstructured: obj}
	switch own := obj.GetNamespace(); {
	case !slices.ContainsFunc(d.watches, func(w watches.Watch) bool { return w.Kind == obj.GroupVersionKind() }):
		given.err = d.noWatch(obj.GetKind() + " of " + obj.GetAPIVersion())
	case obj.GetName() == "":
		given.err = errors.New(file + ": a " + obj.GetKind() + " needs a metadata.name")
	case own != "" && own != d.namespace && d.set.Changed("namespace"):
		const conflict = "%s puts %s in the namespace %s, and -n says %s: leave one out"
		given.err = fmt.Errorf(conflict, file, obj.GetName(), own, d.namespace)
	}
	d.place(obj)
	return given
}
