package fakeapi

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
)

// selector takes nil for an object that does not exist.
type selector func(key, *unstructured.Unstructured) bool

// selectorOf knows the two fields that every kind has. Which others there are is up to each kind.
func (s *server) selectorOf(r request) (selector, error) {
	byLabel, err := labels.Parse(r.URL.Query().Get("labelSelector"))
	if err != nil {
		return nil, err
	}
	byField, err := fields.ParseSelector(r.URL.Query().Get("fieldSelector"))
	if err != nil {
		return nil, err
	}
	for _, required := range byField.Requirements() {
		if required.Field != "metadata.name" && required.Field != "metadata.namespace" {
			return nil, s.cannot("select by the field " + required.Field)
		}
	}
	return func(at key, obj *unstructured.Unstructured) bool {
		return obj != nil && at.resource == r.Resource.GroupResource() &&
			(r.Namespace == "" || r.Namespace == at.namespace) &&
			byLabel.Matches(labels.Set(obj.GetLabels())) &&
			byField.Matches(fields.Set{"metadata.name": at.name, "metadata.namespace": at.namespace})
	}, nil
}

func position(obj *unstructured.Unstructured) string { return obj.GetNamespace() + "/" + obj.GetName() }

// selected returns the objects that a request for a collection is about, in order. The caller holds the lock.
func (s *server) selected(r request) (found []*unstructured.Unstructured, err error) {
	selects, err := s.selectorOf(r)
	if err != nil {
		return nil, err
	}
	for at, obj := range s.objects {
		if !selects(at, obj) {
			continue
		}
		if err := s.checkVersion(r, obj); err != nil {
			return nil, err
		}
		found = append(found, obj)
	}
	slices.SortFunc(found, func(a, b *unstructured.Unstructured) int { return cmp.Compare(position(a), position(b)) })
	return found, nil
}

func (s *server) list(w http.ResponseWriter, r request) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	found, err := s.selected(r)
	if err != nil {
		return err
	}
	query, metadata := r.URL.Query(), metav1.ListMeta{ResourceVersion: s.version()}
	if query.Get("resourceVersionMatch") == string(metav1.ResourceVersionMatchExact) {
		return s.cannot("list at an earlier resourceVersion")
	}
	found = slices.DeleteFunc(found, func(obj *unstructured.Unstructured) bool {
		return position(obj) <= query.Get("continue")
	})
	if limit, _ := strconv.Atoi(query.Get("limit")); limit > 0 && limit < len(found) {
		found, metadata.Continue = found[:limit], position(found[limit-1])
	}
	reply(w, http.StatusOK, listOf(r, metadata, found))
	return nil
}

func listOf(r request, metadata metav1.ListMeta, objects []*unstructured.Unstructured) map[string]any {
	items := []any{}
	for _, obj := range objects {
		items = append(items, as(r, obj))
	}
	list := as(r, r.kind.empty())
	list["kind"], list["metadata"], list["items"] = list["kind"].(string)+"List", metadata, items
	return list
}

func (s *server) watch(w http.ResponseWriter, r request) error {
	selects, err := s.selectorOf(r)
	if err != nil {
		return err
	}
	s.mu.Lock()
	initial, err := s.selected(r)
	next, now := len(s.history), s.version()
	s.mu.Unlock()
	if err != nil {
		return err
	}
	streamsList := r.URL.Query().Get("sendInitialEvents") == "true"
	if from, _ := strconv.Atoi(r.URL.Query().Get("resourceVersion")); from >= firstVersion && !streamsList {
		initial, next = nil, min(next, from-firstVersion)
	}

	w.Header().Set("Content-Type", runtime.ContentTypeJSON)
	send := func(what watch.EventType, obj *unstructured.Unstructured) {
		_ = json.NewEncoder(w).Encode(map[string]any{"type": what, "object": as(r, obj)}) // the client may have gone
	}
	for _, obj := range initial {
		send(watch.Added, obj)
	}
	if streamsList {
		end := r.kind.empty()
		end.SetResourceVersion(now)
		end.SetAnnotations(map[string]string{metav1.InitialEventsAnnotationKey: "true"})
		send(watch.Bookmark, end)
	}
	for {
		s.mu.Lock()
		changes, grown := s.history[next:], s.grown
		s.mu.Unlock()
		next += len(changes)
		for _, c := range changes {
			if what := c.eventFor(selects); what != "" {
				send(what, c.after)
			}
		}
		_ = http.NewResponseController(w).Flush()
		select {
		case <-grown:
		case <-r.Context().Done():
			return nil
		}
	}
}

// eventFor returns what a watch is told of a change, or "" if that is nothing.
func (c change) eventFor(selects selector) watch.EventType {
	was, is := selects(c.key, c.before), !c.deleted && selects(c.key, c.after)
	switch {
	case was && is:
		return watch.Modified
	case is:
		return watch.Added
	case was:
		return watch.Deleted
	}
	return ""
}
