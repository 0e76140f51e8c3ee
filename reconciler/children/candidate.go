package children

import (
	"cmp"
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/playloop-io/playloop/reconciler/internal/inventory"
	"github.com/playloop-io/playloop/reconciler/internal/kinds"
)

// candidate is an object that carries one of an owner's labels.
type candidate struct {
	inventory.Key
	place  place
	object *metav1.PartialObjectMetadata
}

func (c *candidate) String() string { return inventory.Name(c.place.kind.Kind, c.Namespace, c.Name) }

func (c *candidate) meta() *metav1.ObjectMeta { return &c.object.ObjectMeta }

func (c *candidate) address() inventory.Address {
	return inventory.Address{Key: c.Key, Version: c.object.GroupVersionKind().Version}
}

func (c *candidate) history(mark inventory.Mark) history { return historyOf(mark, c.Key, c.meta()) }

// isProven reports a child that a run of this very owner, under this controller, has made or joined.
func (c *candidate) isProven(mark inventory.Mark) bool {
	return c.history(mark).state != unknown || !c.place.shared && mark.ProofOn(c.meta(), c.Key) != inventory.Unproven
}

// isMeantToGo reports a child of which someone has said that it may be pruned.
func (c *candidate) isMeantToGo() bool { return c.object.Annotations[PruneAnnotation] == "true" }

// list returns what carries the owner's labels and is not terminating, and the places that it could not see.
func (s *sweep) list(ctx context.Context, mustSee func(place) bool) (found []*candidate, failed places) {
	for _, where := range s.declared {
		there, err := s.listIn(ctx, where)
		found = append(found, there...)
		if err != nil && (mustSee(where) || !apierrors.IsForbidden(err)) {
			failed = append(failed, where)
			s.blind = true
			s.fail("Nothing of the kind "+where.String()+" is pruned, since it could not be listed", err)
		}
	}
	return found, failed
}

func (s *sweep) listIn(ctx context.Context, where place) ([]*candidate, error) {
	mapper := s.asRun.RESTMapper()
	mapping, err := mapper.RESTMapping(where.kind)
	if err == nil {
		found, err := s.listAs(ctx, where, mapping)
		if !apierrors.IsNotFound(err) { // or else that version is no longer served
			return found, err
		}
	}

	// A mapper knows no more of an aggregated API that is down than of a CRD that is gone.
	var version string
	err = insist(ctx, func() (err error) {
		version, err = kinds.VersionOf(ctx, s.pruner.discovery, where.kind)
		return err
	})
	if version == "" {
		return nil, err
	}
	mapping, err = mapper.RESTMapping(where.kind, version)
	if err != nil {
		return nil, err
	}
	return s.listAs(ctx, where, mapping)
}

func (s *sweep) listAs(ctx context.Context, where place, mapping *meta.RESTMapping) (found []*candidate, _ error) {
	owner := s.mark.Owner
	var byLabel client.ListOption = client.MatchingLabels{inventory.MarkLabel: string(owner.UID)}
	if where.shared {
		byLabel = client.HasLabels{owner.UserKey()}
	}
	inNamespace := client.InNamespace(cmp.Or(where.namespace, owner.Key.Namespace))
	list := &metav1.PartialObjectMetadataList{}
	list.SetGroupVersionKind(mapping.GroupVersionKind.GroupVersion().WithKind(where.kind.Kind + "List"))
	err := insist(ctx, func() error { return s.asRun.List(ctx, list, inNamespace, byLabel) })
	asShared := place{kind: where.kind, namespace: where.namespace, shared: true}
	for i := range list.Items {
		object := &list.Items[i]
		object.SetGroupVersionKind(mapping.GroupVersionKind)
		// A maker that has become a user has both labels. It has the shared place only once a run has named the child.
		isUser := owner.IsUserOf(&object.ObjectMeta)
		isFoundHere := isUser == where.shared || isUser && !slices.Contains(s.declared, asShared)
		if object.DeletionTimestamp == nil && isFoundHere {
			key := inventory.Key{Resource: mapping.Resource.GroupResource(), Namespace: object.Namespace, Name: object.Name}
			found = append(found, &candidate{key, where, object})
		}
	}
	return found, err
}

// edit patches in what change does to the metadata of a child, if anything.
func (s *sweep) edit(ctx context.Context, c *candidate, change func(*metav1.ObjectMeta)) error {
	return s.onLatest(ctx, c, func() error {
		after := c.meta().DeepCopy()
		change(after)
		return s.patch(ctx, c, inventory.LoosePatch(c.meta(), after))
	})
}

func (s *sweep) patch(ctx context.Context, c *candidate, body []byte) error {
	if body == nil || s.dryRun {
		return nil
	}
	patch := client.RawPatch(types.MergePatchType, body)
	return c.refresh(func(into *metav1.PartialObjectMetadata) error {
		return insist(ctx, func() error { return s.asRun.Patch(ctx, into, patch, client.FieldOwner(inventory.OwnerManager)) })
	})
}

// onLatest calls write, and after a conflict reads the child and calls it again. A namesake is NotFound.
func (s *sweep) onLatest(ctx context.Context, c *candidate, write func() error) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		err := write()
		if !apierrors.IsConflict(err) {
			return err
		}
		read := func(into *metav1.PartialObjectMetadata) error {
			return insist(ctx, func() error { return s.asRun.Get(ctx, client.ObjectKeyFromObject(into), into) })
		}
		return cmp.Or(c.refresh(read), err)
	})
}

// refresh replaces the child's metadata with the answer to a request.
func (c *candidate) refresh(request func(into *metav1.PartialObjectMetadata) error) error {
	answer := &metav1.PartialObjectMetadata{TypeMeta: c.object.TypeMeta}
	answer.Namespace, answer.Name = c.Namespace, c.Name
	if err := request(answer); err != nil {
		return err
	}
	if answer.UID != c.object.UID {
		return apierrors.NewNotFound(c.Resource, c.Name)
	}
	c.object.ObjectMeta = answer.ObjectMeta
	return nil
}
