package fakeapi

import (
	"net/http"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
)

// delete takes one object or, with no name, all that the selectors match. The caller holds the lock.
func (s *server) delete(w http.ResponseWriter, r request, body []byte) error {
	options := metav1.DeleteOptions{DryRun: r.URL.Query()["dryRun"]}
	if len(body) > 0 { // a server then ignores the options in the URL
		sent, err := s.decode(r, body)
		if err != nil {
			return err
		}
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(sent.Object, &options); err != nil {
			return err
		}
	}
	if r.Name != "" {
		obj, err := s.find(r)
		if err != nil {
			return err
		}
		obj, err = s.deleteOne(r, obj, options)
		if err == nil {
			reply(w, http.StatusOK, as(r, obj))
		}
		return err
	}
	doomed, err := s.selected(r)
	if err != nil {
		return err
	}
	for _, obj := range doomed {
		r.Name = obj.GetName()
		if _, err := s.deleteOne(r, obj, options); err != nil {
			return err
		}
	}
	reply(w, http.StatusOK, listOf(r, metav1.ListMeta{}, doomed))
	return nil
}

func (s *server) deleteOne(
	r request, old *unstructured.Unstructured, options metav1.DeleteOptions,
) (*unstructured.Unstructured, error) {
	if p := options.Preconditions; p != nil {
		if p.UID != nil && *p.UID != old.GetUID() ||
			p.ResourceVersion != nil && *p.ResourceVersion != old.GetResourceVersion() {
			return nil, r.conflict("a precondition failed")
		}
	}
	if old.GetDeletionTimestamp() != nil {
		return old, nil
	}
	obj := old.DeepCopy()
	if name := finalizerFor(r.kind, options); name != "" && !slices.Contains(obj.GetFinalizers(), name) {
		obj.SetFinalizers(append(obj.GetFinalizers(), name))
	}
	stays := len(obj.GetFinalizers()) > 0
	if stays {
		obj.SetDeletionTimestamp(new(metav1.Now()))
		obj.SetDeletionGracePeriodSeconds(new(int64(0)))
		if r.kind.hasGeneration() {
			obj.SetGeneration(obj.GetGeneration() + 1)
		}
	}
	if len(options.DryRun) == 0 {
		s.commit(r.key(), obj, !stays)
	}
	return obj, nil
}

// finalizerFor returns the one by which a server leaves an object to the garbage collector, or "".
func finalizerFor(k *kind, options metav1.DeleteOptions) string {
	policy := metav1.DeletePropagationBackground
	if options.PropagationPolicy != nil {
		policy = *options.PropagationPolicy
	} else if k.builtIn && (k.Kind == "Job" || k.Kind == "ReplicationController") {
		policy = metav1.DeletePropagationOrphan
	}
	return map[metav1.DeletionPropagation]string{
		metav1.DeletePropagationOrphan:     metav1.FinalizerOrphanDependents,
		metav1.DeletePropagationForeground: metav1.FinalizerDeleteDependents,
	}[policy]
}
