// Package kinds asks the API server which kinds it serves. Unlike a RESTMapper, it tells an API that is gone from one that is down.
package kinds

import (
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
)

// IsBuiltIn tells Kubernetes' own kinds from custom ones.
func IsBuiltIn(kind schema.GroupVersionKind) bool {
	// The author's own kinds may be in client-go's scheme too, but not in these groups.
	return !strings.Contains(kind.Group, ".") ||
		strings.HasSuffix(kind.Group, ".k8s.io") && clientgoscheme.Scheme.Recognizes(kind)
}

// Served returns the resources and subresources of one version of an API.
func Served(ctx context.Context, discovery rest.Interface, api schema.GroupVersion) ([]metav1.APIResource, error) {
	root := "apis"
	if api.Group == "" {
		root = "api"
	}
	var served metav1.APIResourceList
	err := discovery.Get().AbsPath(root, api.Group, api.Version).Do(ctx).Into(&served)
	return served.APIResources, err
}

// Groups returns the core API and all that are registered, whether or not they answer.
func Groups(ctx context.Context, discovery rest.Interface) ([]metav1.APIGroup, error) {
	var all metav1.APIGroupList
	err := discovery.Get().AbsPath("apis").Do(ctx).Into(&all)
	core := metav1.GroupVersionForDiscovery{GroupVersion: "v1", Version: "v1"}
	return append(all.Groups, metav1.APIGroup{Versions: []metav1.GroupVersionForDiscovery{core}}), err
}

// VersionOf returns a version in which a kind is served, or "" if no API serves it any more.
func VersionOf(ctx context.Context, discovery rest.Interface, kind schema.GroupKind) (string, error) {
	groups, err := Groups(ctx, discovery)
	at := slices.IndexFunc(groups, func(group metav1.APIGroup) bool { return group.Name == kind.Group })
	if err != nil || at < 0 {
		return "", err
	}
	var unanswered error
	for _, version := range groups[at].Versions {
		served, err := Served(ctx, discovery, schema.GroupVersion{Group: kind.Group, Version: version.Version})
		if err != nil && !apierrors.IsNotFound(err) {
			unanswered = fmt.Errorf("the API %s does not answer: %w", version.GroupVersion, err)
		}
		if slices.ContainsFunc(served, func(r metav1.APIResource) bool { return r.Kind == kind.Kind }) {
			return version.Version, nil
		}
	}
	return "", unanswered
}
