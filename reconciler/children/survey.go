package children

import (
	"context"
	"slices"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/playloop-io/playloop/reconciler/internal/inventory"
	"github.com/playloop-io/playloop/reconciler/internal/kinds"
)

// survey finds the places of owners that have lost theirs while the operator was down. It lists every kind
// by the label of the mark, which is dear, so it does that once for all owners.
type survey struct {
	mu sync.Mutex
	// done has the namespaces that have been searched, and "" for the whole cluster.
	done map[string]bool
	// denied has the namespaced kinds that may not be listed across the cluster.
	denied []schema.GroupVersionKind
	found  map[types.UID]places // each with its namespace in full
}

// recoverPlaces gives an owner back the places that a kubectl replace has taken off while nothing remembered them.
func (s *sweep) recoverPlaces(ctx context.Context) {
	if !s.memory.mayHaveLostPlaces {
		return
	}
	found, err := s.pruner.survey.placesOf(ctx, s.pruner, s.mark.Owner)
	var lost places
	for _, where := range found {
		lost = append(lost, s.placeIn(where.kind, where.namespace))
	}
	if err == nil && len(lost) > 0 {
		s.memory.complete = false
		err = s.redeclare(ctx, lost, nil)
	}
	if client.IgnoreNotFound(err) != nil {
		s.fail("It could not be found out where the children are", err)
		return
	}
	s.memory.mayHaveLostPlaces = false
}

func (v *survey) placesOf(ctx context.Context, p *Pruner, owner inventory.Owner) (places, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if !v.done[""] {
		all, err := storedKinds(ctx, p.discovery)
		if err != nil {
			return nil, err
		}
		v.found = map[types.UID]places{}
		v.denied, err = v.search(ctx, p.reader, all, "")
		if err != nil {
			return nil, err
		}
		v.done = map[string]bool{"": true}
	}
	if namespace := owner.Key.Namespace; !v.done[namespace] { // many operators hold only a Role
		if _, err := v.search(ctx, p.reader, v.denied, namespace); err != nil {
			return nil, err
		}
		v.done[namespace] = true
	}
	return v.found[owner.UID], nil
}

// search returns the kinds that it may not list.
func (v *survey) search(
	ctx context.Context, reader client.Reader, all []schema.GroupVersionKind, namespace string,
) (denied []schema.GroupVersionKind, _ error) {
	for _, kind := range all {
		list := &metav1.PartialObjectMetadataList{}
		list.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
		err := insist(ctx, func() error {
			return reader.List(ctx, list, client.InNamespace(namespace), client.HasLabels{inventory.MarkLabel})
		})
		switch {
		case apierrors.IsForbidden(err):
			denied = append(denied, kind)
		case ctx.Err() != nil:
			return nil, ctx.Err()
		}
		// One kind that does not answer must not keep all owners waiting.
		for _, child := range list.Items {
			uid := types.UID(child.Labels[inventory.MarkLabel])
			v.found[uid] = v.found[uid].with(place{kind: kind.GroupKind(), namespace: child.Namespace})
		}
	}
	return denied, nil
}

// storedKinds returns each kind that a run could have made a child of, in one version.
func storedKinds(ctx context.Context, discovery rest.Interface) (all []schema.GroupVersionKind, _ error) {
	groups, err := kinds.Groups(ctx, discovery)
	if err != nil {
		return nil, err
	}
	seen := sets.New[schema.GroupKind]()
	for _, group := range groups {
		for _, version := range group.Versions {
			api := schema.GroupVersion{Group: group.Name, Version: version.Version}
			served, _ := kinds.Served(ctx, discovery, api) // an API that is down has nothing to list
			for _, resource := range served {
				kind := api.WithKind(resource.Kind)
				isStored := slices.Contains(resource.Verbs, "list") && slices.Contains(resource.Verbs, "delete")
				// Endpoints have the labels of their Service, and so have the slices.
				isDerived := slices.Contains([]string{"events", "endpoints", "endpointslices"}, resource.Name)
				if isStored && !isDerived && !strings.Contains(resource.Name, "/") && !seen.Has(kind.GroupKind()) {
					seen.Insert(kind.GroupKind())
					all = append(all, kind)
				}
			}
		}
	}
	return all, nil
}
