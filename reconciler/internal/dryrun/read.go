package dryrun

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/playloop-io/playloop/reconciler/internal/inventory"
)

func (x exchange) read() (*http.Response, error) {
	x.mu.Lock()
	x.noteStaleRead()
	keys := x.stagedWithin()
	isAffected := func(key inventory.Key) bool { return x.objects[key].isUnreal() }
	if len(keys) == 0 && x.emptyList() == nil || x.Watch && !slices.ContainsFunc(keys, isAffected) {
		x.mu.Unlock()
		return x.passOn()
	}
	defer x.mu.Unlock()
	switch {
	case x.Watch:
		return x.respond(nil, 0, x.needsRealWrite("the run waits for something that it has only pretended to write"))
	case x.Name == "":
		list, err := x.list(keys)
		return x.respond(list, http.StatusOK, err)
	}
	obj, err := x.current()
	if err == nil && x.Subresource == "scale" {
		obj, err = x.scaleOf(obj)
	}
	return x.respond(obj, http.StatusOK, err)
}

// passOn is for a read to which the stage has nothing to add.
func (x exchange) passOn() (*http.Response, error) {
	resp, err := x.next.RoundTrip(x.req)
	if err == nil && resp.StatusCode == http.StatusForbidden && !x.pruning {
		x.mu.Lock()
		defer x.mu.Unlock()
		_ = x.withDoubt(apierrors.NewForbidden(x.Resource, x.Name, nil)) // for its note
	}
	return resp, err
}

// stagedWithin returns the staged objects that the call's path covers.
func (x exchange) stagedWithin() []inventory.Key {
	path := inventory.Query{Key: x.Key, Selector: labels.Everything()}
	return slices.DeleteFunc(slices.Clone(x.order), func(key inventory.Key) bool { return !path.Covers(key, nil) })
}

// current returns the call's object as the run should see it.
func (x exchange) current() (*object, error) {
	switch entry := x.objects[x.Key]; {
	case entry == nil:
		stored, _, err := x.ask(http.MethodGet, x.path(x.Namespace, x.Name), nil, "", nil)
		return stored, err
	case entry.now == nil:
		return nil, apierrors.NewNotFound(x.Resource, x.Name)
	default:
		return entry.now.DeepCopy(), nil
	}
}

// list returns the server's list, all in one page, with the staged objects in place of the stored ones.
func (x exchange) list(keys []inventory.Key) (*object, error) {
	params := x.req.URL.Query()
	for _, name := range []string{"limit", "continue", "dryRun"} {
		params.Del(name)
	}
	list, _, err := x.ask(http.MethodGet, x.path(x.Namespace, ""), params, "", nil)
	if empty := x.emptyList(); empty != nil && apierrors.IsNotFound(err) {
		list, err = empty, nil
	}
	if err != nil {
		return nil, err
	}
	byLabel, wrongLabels := labels.Parse(params.Get("labelSelector"))
	byField, wrongFields := fields.ParseSelector(params.Get("fieldSelector"))
	if err := errors.Join(wrongLabels, wrongFields); err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	items, _ := list.Object["items"].([]any)
	items = slices.DeleteFunc(items, func(item any) bool { return slices.Contains(keys, x.keyOf(item)) })
	for _, key := range keys {
		if now := x.objects[key].now; now != nil && byLabel.Matches(labels.Set(now.GetLabels())) && hasFields(now, byField) {
			items = append(items, now.Object)
		}
	}
	list.Object["items"] = items
	return list, nil
}

func (x exchange) keyOf(item any) inventory.Key {
	content, _ := item.(map[string]any)
	obj := object{Object: content}
	return inventory.Key{Resource: x.Resource, Namespace: obj.GetNamespace(), Name: obj.GetName()}
}

// hasFields takes the name of a selectable field for its path, as it nearly always is.
func hasFields(obj *object, selector fields.Selector) bool {
	values := fields.Set{}
	for _, required := range selector.Requirements() {
		if value, found, _ := unstructured.NestedFieldNoCopy(obj.Object, strings.Split(required.Field, ".")...); found {
			values[required.Field] = fmt.Sprint(value)
		}
	}
	return selector.Matches(values)
}

func (x exchange) scaleOf(obj *object) (*object, error) {
	replicas, found, _ := unstructured.NestedInt64(obj.Object, "spec", "replicas")
	if !found {
		return nil, x.needsRealWrite("it has no spec.replicas to scale")
	}
	scale := &object{Object: map[string]any{
		"apiVersion": "autoscaling/v1", "kind": "Scale", "spec": map[string]any{"replicas": replicas},
		"status": map[string]any{"replicas": int64(0)},
	}}
	scale.SetNamespace(obj.GetNamespace())
	scale.SetName(obj.GetName())
	scale.SetUID(obj.GetUID())
	scale.SetResourceVersion(obj.GetResourceVersion())
	return scale, nil
}
