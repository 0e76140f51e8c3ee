package fakeapi

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func (s *server) write(w http.ResponseWriter, r *http.Request, obj *unstructured.Unstructured) error {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.Method == http.MethodDelete {
		return s.delete(w, r, obj, body)
	}
	ctx, code, kind, namespace := r.Context(), http.StatusOK, obj.GroupVersionKind(), obj.GetNamespace()
	toStatus, patchType := strings.HasSuffix(r.Pattern, "/status"), types.PatchType(r.Header.Get("Content-Type"))
	isWhole := r.Method == http.MethodPost || r.Method == http.MethodPut || patchType == types.ApplyYAMLPatchType
	if isWhole {
		if err := yaml.Unmarshal(body, &obj.Object); err != nil {
			return err
		}
		obj.SetGroupVersionKind(kind)
		obj.SetNamespace(namespace)
	}
	before := empty(kind, namespace, obj.GetName())
	existed := obj.GetName() != "" && s.client.Get(ctx, client.ObjectKeyFromObject(obj), before) == nil
	if !existed && isWhole {
		code = http.StatusCreated
	}

	// The fake client does nothing at all in a dry run, where a server gives the same answer as for a real one.
	c, dryRun := s.client, r.URL.Query().Has("dryRun")
	if dryRun && existed {
		managed := before.DeepCopy()
		_ = s.withManagers.Get(ctx, client.ObjectKeyFromObject(obj), managed) // it has just been read
		c = s.newClient(managed)
	} else if dryRun {
		c = s.newClient()
	}
	switch {
	case r.Method == http.MethodPost:
		err = c.Create(ctx, obj)
	case r.Method == http.MethodPut && toStatus:
		err = c.Status().Update(ctx, obj)
	case r.Method == http.MethodPut:
		err = c.Update(ctx, obj)
	case patchType == types.ApplyYAMLPatchType && !toStatus:
		err = apply(ctx, c, obj, r.URL.Query(), existed)
	case toStatus:
		err = c.Status().Patch(ctx, obj, client.RawPatch(patchType, body))
	default:
		err = c.Patch(ctx, obj, client.RawPatch(patchType, body))
	}
	if apierrors.IsNotFound(err) && existed && before.GetDeletionTimestamp() != nil { // the last finalizer went
		obj, err = before, nil
	}
	if err != nil {
		return err
	}
	if _ = c.Get(ctx, client.ObjectKeyFromObject(obj), obj); dryRun { // for what the store added, unless it is gone
		obj.SetResourceVersion(before.GetResourceVersion())
	}
	reply(w, code, as(r, obj))
	return nil
}

func apply(ctx context.Context, c client.Client, obj *unstructured.Unstructured, query url.Values, existed bool) error {
	if !existed { // a server ignores it then
		obj.SetResourceVersion("")
	}
	options := &client.ApplyOptions{FieldManager: query.Get("fieldManager"), Force: new(query.Get("force") == "true")}
	return c.Apply(ctx, client.ApplyConfigurationFromUnstructured(obj), options)
}

// delete takes one object or, with no name, all that the selectors match.
func (s *server) delete(w http.ResponseWriter, r *http.Request, obj *unstructured.Unstructured, body []byte) error {
	options := metav1.DeleteOptions{DryRun: r.URL.Query()["dryRun"]}
	if len(body) > 0 {
		options.DryRun = nil
		if err := yaml.Unmarshal(body, &options); err != nil {
			return err
		}
	}
	var (
		answer any
		doomed []unstructured.Unstructured
	)
	if obj.GetName() == "" {
		list, _, err := s.find(r, obj)
		if err != nil {
			return err
		}
		answer, doomed = list, list.Items
	} else {
		if err := s.client.Get(r.Context(), client.ObjectKeyFromObject(obj), obj); err != nil {
			return err
		}
		answer, doomed = obj, []unstructured.Unstructured{*obj}
	}
	for _, each := range doomed {
		if p := options.Preconditions; p != nil &&
			(p.UID != nil && *p.UID != each.GetUID() || p.ResourceVersion != nil && *p.ResourceVersion != each.GetResourceVersion()) {
			return apierrors.NewConflict(
				schema.GroupResource{Resource: each.GetKind()}, each.GetName(), errors.New("a precondition failed"),
			)
		}
		if len(options.DryRun) == 0 {
			if err := s.client.Delete(r.Context(), &each); err != nil {
				return err
			}
		}
	}
	reply(w, http.StatusOK, answer)
	return nil
}
