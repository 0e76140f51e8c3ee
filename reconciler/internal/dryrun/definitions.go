package dryrun

import (
	"net/http"
	"reflect"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/playloop-io/playloop/reconciler/internal/inventory"
)

// A CRD that the run has only pretended to make is not served. This file stands in for its discovery.

func definitionKey(resource schema.GroupResource) inventory.Key {
	definitions := schema.GroupResource{Group: apiextensionsv1.GroupName, Resource: "customresourcedefinitions"}
	return inventory.Key{Resource: definitions, Name: resource.String()}
}

func (e *staged) changesSchema() bool {
	return e.now != nil && (e.stored == nil || !reflect.DeepEqual(e.stored.Object["spec"], e.now.Object["spec"]))
}

// establish gives a new CRD the conditions that it gets at once, and that clients wait for.
func establish(definition *object) {
	conditions := []any{
		map[string]any{"type": "NamesAccepted", "status": "True"},
		map[string]any{"type": "Established", "status": "True"},
	}
	_ = unstructured.SetNestedSlice(definition.Object, conditions, "status", "conditions") // the status is a map
}

// stagedKinds returns each version of each CRD that the run has made or changed.
func (s *Stage) stagedKinds() (kinds []metav1.APIResource) {
	for _, key := range s.order {
		if !key.IsDefinition() || !s.objects[key].changesSchema() {
			continue
		}
		var definition apiextensionsv1.CustomResourceDefinition
		// The server has validated it.
		_ = runtime.DefaultUnstructuredConverter.FromUnstructured(s.objects[key].now.Object, &definition)
		spec := definition.Spec
		for _, version := range spec.Versions {
			if version.Served {
				kinds = append(kinds, metav1.APIResource{
					Group: spec.Group, Version: version.Name, Kind: spec.Names.Kind, ShortNames: spec.Names.ShortNames,
					Name: spec.Names.Plural, SingularName: spec.Names.Singular,
					Namespaced: spec.Scope == apiextensionsv1.NamespaceScoped,
					Verbs:      []string{"create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"},
				})
			}
		}
	}
	return kinds
}

// emptyList returns the list of a kind that only the stage has, or nil if the call is for another.
func (x exchange) emptyList() *object {
	for _, kind := range x.stagedKinds() {
		if kind.Group == x.Resource.Group && kind.Version == x.Version && kind.Name == x.Resource.Resource {
			list := &object{Object: map[string]any{"metadata": map[string]any{}, "items": []any{}}}
			list.SetGroupVersionKind(schema.GroupVersionKind{Group: kind.Group, Version: kind.Version, Kind: kind.Kind + "List"})
			return list
		}
	}
	return nil
}

// discover answers a read of anything that is no resource.
func (x exchange) discover() (*http.Response, error) {
	x.mu.Lock()
	kinds := x.stagedKinds()
	x.mu.Unlock()
	path := strings.Trim(strings.TrimPrefix(x.req.URL.Path, strings.TrimSuffix(x.prefix, "/")), "/")
	if path == "apis" && len(kinds) > 0 {
		return x.respond(x.groupsWith(kinds))
	}
	kinds = slices.DeleteFunc(kinds, func(kind metav1.APIResource) bool {
		return path != "apis/"+kind.Group+"/"+kind.Version
	})
	if len(kinds) > 0 {
		return x.respond(x.resourcesWith(kinds))
	}
	return x.next.RoundTrip(x.req)
}

func (x exchange) groupsWith(kinds []metav1.APIResource) (*object, int, error) {
	var list metav1.APIGroupList
	if err := x.fetch(&list); err != nil {
		return nil, 0, err
	}
	for _, kind := range kinds {
		version := metav1.GroupVersionForDiscovery{GroupVersion: kind.Group + "/" + kind.Version, Version: kind.Version}
		at := slices.IndexFunc(list.Groups, func(group metav1.APIGroup) bool { return group.Name == kind.Group })
		if at < 0 {
			at = len(list.Groups)
			list.Groups = append(list.Groups, metav1.APIGroup{Name: kind.Group, PreferredVersion: version})
		}
		if !slices.Contains(list.Groups[at].Versions, version) {
			list.Groups[at].Versions = append(list.Groups[at].Versions, version)
		}
	}
	return asAnswer(&list)
}

func (x exchange) resourcesWith(kinds []metav1.APIResource) (*object, int, error) {
	list := metav1.APIResourceList{GroupVersion: kinds[0].Group + "/" + kinds[0].Version}
	list.APIVersion, list.Kind = "v1", "APIResourceList"
	if err := x.fetch(&list); err != nil && !apierrors.IsNotFound(err) {
		return nil, 0, err
	}
	for _, kind := range kinds {
		kind.Group, kind.Version = "", "" // they are those of the list
		if !slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Name == kind.Name }) {
			list.APIResources = append(list.APIResources, kind)
		}
	}
	return asAnswer(&list)
}

// fetch reads the request's own path in plain JSON. Clients that ask for aggregated discovery take that too.
func (x exchange) fetch(into any) error {
	answer, _, err := x.ask(http.MethodGet, x.req.URL.Path, nil, "", nil)
	if err != nil {
		return err
	}
	return runtime.DefaultUnstructuredConverter.FromUnstructured(answer.Object, into)
}

func asAnswer(typed any) (*object, int, error) {
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(typed)
	return &object{Object: fields}, http.StatusOK, err
}

// Mapper returns one for the run's Go client, which also knows the kinds that the run has defined.
func (s *Stage) Mapper(served meta.RESTMapper) meta.RESTMapper { return mapper{served, s} }

type mapper struct {
	meta.RESTMapper
	stage *Stage
}

func (m mapper) RESTMapping(kind schema.GroupKind, versions ...string) (*meta.RESTMapping, error) {
	mapping, err := m.RESTMapper.RESTMapping(kind, versions...)
	if meta.IsNoMatchError(err) {
		if staged, missing := m.staged().RESTMapping(kind, versions...); missing == nil {
			return staged, nil
		}
	}
	return mapping, err
}

func (m mapper) KindFor(resource schema.GroupVersionResource) (schema.GroupVersionKind, error) {
	kind, err := m.RESTMapper.KindFor(resource)
	if meta.IsNoMatchError(err) {
		if staged, missing := m.staged().KindFor(resource); missing == nil {
			return staged, nil
		}
	}
	return kind, err
}

func (m mapper) staged() meta.RESTMapper {
	m.stage.mu.Lock()
	defer m.stage.mu.Unlock()
	staged := meta.NewDefaultRESTMapper(nil)
	for _, kind := range m.stage.stagedKinds() {
		api, scope := schema.GroupVersion{Group: kind.Group, Version: kind.Version}, meta.RESTScopeRoot
		if kind.Namespaced {
			scope = meta.RESTScopeNamespace
		}
		staged.AddSpecific(api.WithKind(kind.Kind), api.WithResource(kind.Name), api.WithResource(kind.SingularName), scope)
	}
	return staged
}
