package verify

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/playloop-io/playloop/reconciler/internal/manifests"
)

// file has the objects of one manifest, in order.
type file struct {
	path    string
	objects []*unstructured.Unstructured
}

const definitionKind = "CustomResourceDefinition"

func (v *verifier) readInput() ([]file, error) {
	files, err := readFiles(v.Files)
	if err != nil {
		return nil, err
	}
	given := file{}
	for _, obj := range v.Objects {
		kind, err := apiutil.GVKForObject(obj, v.Scheme)
		if err != nil {
			return nil, err
		}
		content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(obj.DeepCopyObject())
		if err != nil {
			return nil, err
		}
		raw := &unstructured.Unstructured{Object: content}
		raw.SetGroupVersionKind(kind)
		given.objects = append(given.objects, raw)
	}
	files = append(files, given)
	for _, f := range files {
		for _, obj := range f.objects {
			if obj.GetName() == "" {
				return nil, f.errorf("a %s has no metadata.name: give it one", obj.GetKind())
			}
			// It may have been copied from a cluster.
			for _, field := range []string{"uid", "resourceVersion", "creationTimestamp", "managedFields", "generation"} {
				unstructured.RemoveNestedField(obj.Object, "metadata", field)
			}
		}
	}
	return files, nil
}

func readFiles(paths []string) (files []file, err error) {
	names, err := manifests.Find(paths...)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		objects, err := manifests.Read(name)
		if err != nil {
			return nil, err
		}
		files = append(files, file{name, objects})
	}
	return files, nil
}

func (f file) errorf(format string, args ...any) error {
	if f.path == "" {
		return fmt.Errorf(format, args...)
	}
	return fmt.Errorf("%s: %w", f.path, fmt.Errorf(format, args...))
}

// definitions returns the CRDs to install.
func (v *verifier) definitions(files []file) (all []*unstructured.Unstructured, err error) {
	more, err := readFiles(v.CRDs)
	if err != nil {
		return nil, err
	}
	for _, f := range slices.Concat(more, files) {
		for _, obj := range f.objects {
			_, isWhole, _ := unstructured.NestedMap(obj.Object, "spec", "names") // and no patch for kustomize
			if obj.GetKind() != definitionKind || !isWhole {
				continue
			}
			if obj.GetAPIVersion() != apiextensionsv1.SchemeGroupVersion.String() {
				return nil, f.errorf("Kubernetes no longer serves %s: rewrite the CRD as %s",
					obj.GetAPIVersion(), apiextensionsv1.SchemeGroupVersion)
			}
			unstructured.RemoveNestedField(obj.Object, "spec", "conversion") // no webhook runs here
			all = append(all, obj)
		}
	}
	return all, nil
}

// install makes the CRDs that are missing, and waits until their kinds are served.
func install(ctx context.Context, admin *rest.Config, definitions []*unstructured.Unstructured) error {
	c, err := client.New(quiet(admin), client.Options{})
	if err != nil {
		return err
	}
	for _, crd := range definitions {
		if err := c.Create(ctx, crd.DeepCopy()); client.IgnoreAlreadyExists(err) != nil {
			return fmt.Errorf("installing the CRD %s: %w", crd.GetName(), err)
		}
	}
	for _, raw := range definitions {
		var crd apiextensionsv1.CustomResourceDefinition
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(raw.Object, &crd); err != nil {
			return err
		}
		for _, version := range crd.Spec.Versions {
			if !version.Served {
				continue
			}
			list := &unstructured.UnstructuredList{}
			list.SetAPIVersion(crd.Spec.Group + "/" + version.Name)
			list.SetKind(crd.Spec.Names.Kind + "List")
			if err := eventually(ctx, func() error { return c.List(ctx, list) }); err != nil {
				return fmt.Errorf("the CRD %s is not served: %w", crd.Name, err)
			}
		}
	}
	return nil
}

func quiet(config *rest.Config) *rest.Config {
	config = rest.CopyConfig(config)
	config.QPS, config.WarningHandler = -1, rest.NoWarnings{}
	return config
}

// eventually waits for a minute at most until check returns nil.
func eventually(ctx context.Context, check func() error) error {
	var last error
	err := wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
		last = check()
		return last == nil, nil
	})
	if err != nil {
		return errors.Join(last, context.Cause(ctx))
	}
	return nil
}

// makeNamespaces makes those that the samples and their fixtures are in.
func (v *verifier) makeNamespaces(ctx context.Context, admin *rest.Config) error {
	c, err := client.New(quiet(admin), client.Options{})
	if err != nil {
		return err
	}
	for _, s := range v.samples {
		for _, obj := range append(slices.Clone(s.fixtures), s.object) {
			if obj.GetNamespace() == "" {
				continue
			}
			namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: obj.GetNamespace()}}
			if err := c.Create(ctx, namespace); client.IgnoreAlreadyExists(err) != nil {
				return fmt.Errorf("making the namespace %q: %w", obj.GetNamespace(), err)
			}
		}
	}
	return nil
}
