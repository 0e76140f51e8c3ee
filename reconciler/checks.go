package reconciler

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/playloop-io/playloop/reconciler/internal/inventory"
	"github.com/playloop-io/playloop/reconciler/internal/kinds"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/status"
)

func kindOf(mgr manager.Manager, kind client.Object) (schema.GroupVersionKind, error) {
	if mgr == nil || kind == nil || reflect.TypeOf(kind).Kind() != reflect.Pointer || reflect.ValueOf(kind).IsNil() {
		return schema.GroupVersionKind{}, errors.New(
			"a reconciler needs a manager, and an empty object of its kind such as &webv1.Site{}",
		)
	}
	gvk, err := apiutil.GVKForObject(kind, mgr.GetScheme())
	switch {
	case runtime.IsNotRegisteredError(err):
		return gvk, fmt.Errorf(
			"%T is not in the manager's scheme: call its package's AddToScheme on mgr.GetScheme() first",
			kind,
		)
	case err != nil:
		return gvk, fmt.Errorf("the kind of %T is unknown: call SetGroupVersionKind on it: %w", kind, err)
	}
	return gvk, nil
}

func (o Options) validate(kind schema.GroupVersionKind) error {
	if o.Workers < 0 || o.Timeout < 0 {
		return errors.New("the options Workers and Timeout cannot be negative: leave them zero for the defaults")
	}
	if slices.Contains(o.Triggers.Sources, nil) {
		return errors.New("one of Triggers.Sources is nil")
	}
	if o.Rollout.MaxUnready < 0 {
		return errors.New("the option Rollout.MaxUnready cannot be negative: leave it zero to hold nothing back")
	}
	if len(o.Rollout.Revision) > 128 || !utf8.ValidString(o.Rollout.Revision) {
		return errors.New("the option Rollout.Revision must be text of at most 128 bytes: use a version or a commit")
	}
	if o.Children.Health != nil && !o.Children.Wait && o.Rollout.MaxUnready == 0 {
		return errors.New("the option Children.Health has no effect alone: set Children.Wait too")
	}
	if err := o.Finalizers.Validate(); err != nil {
		return err
	}
	for _, f := range o.Finalizers {
		if f.Name() == inventory.Finalizer {
			return fmt.Errorf("finalizer %q is Playloop's own: choose another name", f.Name())
		}
		if kinds.IsBuiltIn(kind) && !strings.Contains(f.Name(), "/") {
			return fmt.Errorf(
				`finalizer %q: on a built-in kind, the API server takes only names such as "example.com/cleanup"`,
				f.Name(),
			)
		}
	}
	return nil
}

// checkCluster asks the API server about the kind, and settles the status policy.
func (r *Reconciler) checkCluster(mgr manager.Manager) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()

	mapping, err := mgr.GetRESTMapper().RESTMapping(r.kind.GroupKind(), r.kind.Version)
	if meta.IsNoMatchError(err) {
		return &MissingKindError{Kind: r.kind}
	} else if err != nil {
		return fmt.Errorf("asking the API server about %s: %w", r.kind.Kind, err)
	}
	r.resource = mapping.Resource.GroupResource()
	clients, err := kubernetes.NewForConfigAndClient(mgr.GetConfig(), impatient(mgr.GetHTTPClient()))
	if err != nil {
		return err
	}
	r.discovery = clients.Discovery().RESTClient()
	served, err := clients.Discovery().ServerResourcesForGroupVersion(r.kind.GroupVersion().String())
	if err != nil {
		return fmt.Errorf("asking the API server about %s: %w", r.kind.Kind, err)
	}

	hasStatus := slices.ContainsFunc(
		served.APIResources,
		func(a metav1.APIResource) bool { return a.Name == mapping.Resource.Resource+"/status" },
	)
	switch {
	case kinds.IsBuiltIn(r.kind) && (r.options.Status == nil || !hasStatus):
		r.options.Status = status.None()
	case r.options.Status == nil:
		r.options.Status = status.Standard()
	}
	if r.options.Children.Wait && !showsHealth(r.options.Status) {
		return fmt.Errorf("setting up %s: waiting for children needs a Ready condition to show it: "+
			"use status.Standard, alone or in status.Join, or a policy that reads Report.Unhealthy", r.kind.Kind)
	}
	hasConditions := !reflect.DeepEqual(r.options.Status, status.None())
	r.showsRuns = hasStatus && hasConditions
	if !hasStatus && hasConditions {
		r.log.Error(
			&status.SubresourceError{CRD: mapping.Resource.GroupResource().String(), Version: r.kind.Version},
			"Objects will run, but show no status",
		)
	}

	denied := r.checkAccess(ctx, clients, mapping)
	if denied != nil && len(r.options.Namespaces) == 0 {
		r.log.Info("Unless the manager's cache is limited to namespaces, this controller cannot start",
			"reason", denied.Error())
		return nil
	}
	return denied
}

// showsHealth reports a policy for which an unhealthy child makes a difference.
func showsHealth(policy status.Policy) bool {
	healthy, unhealthy := map[string]any{}, map[string]any{}
	policy.Apply(healthy, status.Report{Phase: status.Succeeded})
	policy.Apply(unhealthy, status.Report{Phase: status.Succeeded, Unhealthy: "a child"})
	return !reflect.DeepEqual(healthy, unhealthy)
}

// checkAccess finds out now what the manager would report only as a cache that timed out.
func (r *Reconciler) checkAccess(ctx context.Context, clients kubernetes.Interface, mapping *meta.RESTMapping) error {
	namespaces := []string{""}
	if r.options.limitsNamespaces() && mapping.Scope.Name() == meta.RESTScopeNameNamespace {
		namespaces = r.options.Namespaces
	}
	for _, namespace := range namespaces {
		for _, verb := range []string{"list", "watch"} {
			asked := authorizationv1.ResourceAttributes{
				Verb:      verb,
				Group:     r.kind.Group,
				Resource:  mapping.Resource.Resource,
				Namespace: namespace,
			}
			review := &authorizationv1.SelfSubjectAccessReview{
				Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &asked},
			}
			// If the question cannot be asked, the cache gives the answer later.
			review, err := clients.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{})
			if err == nil && !review.Status.Allowed {
				return &runner.PermissionError{
					Verb: verb, Group: asked.Group, Resource: asked.Resource, Namespace: namespace,
					Err: fmt.Errorf("the operator may not %s its own kind", verb),
				}
			}
		}
	}
	return nil
}
