// Package compare tells how two states of a cluster differ, leaving out what differs by chance. It needs no cluster.
package compare

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

// Key names an object.
type Key struct {
	Kind schema.GroupKind
	// Name begins with the namespace and a slash, if there is one.
	Name string
}

// KeyFor returns the key of an object, which need not exist.
func KeyFor(kind schema.GroupKind, namespace, name string) Key {
	return Key{kind, strings.TrimPrefix(namespace+"/"+name, "/")}
}

// KeyOf returns the key of obj.
func KeyOf(obj *unstructured.Unstructured) Key {
	return KeyFor(obj.GroupVersionKind().GroupKind(), obj.GetNamespace(), obj.GetName())
}

func (k Key) String() string { return k.Kind.Kind + " " + k.Name }

// Is reports one of Kubernetes' own kinds, given as Kind or Kind.group.
func (k Key) Is(kinds ...string) bool { return slices.Contains(kinds, k.Kind.String()) }

// HoldsData reports a kind whose objects a run cannot make again as they were.
func (k Key) HoldsData() bool {
	return k.Is("Secret", "PersistentVolumeClaim", "PersistentVolume", "Namespace",
		"CustomResourceDefinition.apiextensions.k8s.io", "VolumeSnapshot.snapshot.storage.k8s.io",
		"VolumeSnapshotContent.snapshot.storage.k8s.io", "Project.project.openshift.io")
}

// Object is what is compared of one object.
type Object struct {
	Key
	// Raw is the object as it was read.
	Raw *unstructured.Unstructured
	// Fields has the text of each value, by its path. A Secret's are decoded.
	Fields map[string]string
	// Pods are those that run for a workload.
	Pods []types.UID
	// Existed is true for an object of the cluster's own, which a snapshot has only once a run has written to it.
	Existed bool
}

// Snapshot has objects in the order in which they were made.
type Snapshot []*Object

// Find returns the object with a key, or nil.
func (s Snapshot) Find(key Key) *Object {
	at := slices.IndexFunc(s, func(obj *Object) bool { return obj.Key == key })
	if at < 0 {
		return nil
	}
	return s[at]
}

// NewObject reads the fields that a run decides. The status is among them only for the object that was run.
func NewObject(raw *unstructured.Unstructured, withStatus bool) *Object {
	obj := &Object{Key: KeyOf(raw), Raw: raw, Fields: map[string]string{}}
	for name, value := range raw.Object {
		if name != "apiVersion" && name != "kind" && name != "metadata" && (name != "status" || withStatus) {
			obj.flatten(name, value)
		}
	}
	metadata, _ := raw.Object["metadata"].(map[string]any)
	obj.flatten("metadata.labels", metadata["labels"])
	obj.flatten("metadata.annotations", metadata["annotations"])
	var owners []any
	for _, ref := range raw.GetOwnerReferences() {
		owners = append(owners, ref.Kind+" "+ref.Name)
	}
	obj.flatten("metadata.ownerReferences", owners)
	finalizers, _ := metadata["finalizers"].([]any)
	obj.flatten("metadata.finalizers", slices.DeleteFunc(slices.Clone(finalizers), func(name any) bool {
		return isBookkeeping(fmt.Sprint(name))
	}))
	return obj
}

func (o *Object) flatten(path string, value any) {
	if o.isLeftOut(path, value) {
		return
	}
	switch value := value.(type) {
	case nil:
	case map[string]any:
		for key, inner := range value {
			if !isBookkeeping(key) {
				o.flatten(path+step(key), inner)
			}
		}
	case []any:
		o.flattenList(path, value)
	case string:
		decoded, err := base64.StdEncoding.DecodeString(value)
		if err == nil && o.IsSecret(path) {
			value = string(decoded)
		}
		o.Fields[path] = value
	default:
		o.Fields[path] = fmt.Sprint(value)
	}
}

// flattenList names items by a field that tells them apart, so that their order does not count.
func (o *Object) flattenList(path string, items []any) {
	if len(items) == 0 {
		return
	}
	if _, holdsMaps := items[0].(map[string]any); !holdsMaps {
		encoded, _ := json.Marshal(items) // they were decoded from JSON
		o.Fields[path] = string(encoded)
		return
	}
	for i, name := range itemNames(items) {
		o.flatten(path+"["+name+"]", items[i])
	}
}

func itemNames(items []any) (names []string) {
	for _, field := range []string{"name", "mountPath", "containerPort", "port", "type", "key", "host", "path"} {
		names = nil
		for _, item := range items {
			content, _ := item.(map[string]any)
			name := fmt.Sprint(content[field])
			if content[field] == nil || slices.Contains(names, name) {
				break
			}
			names = append(names, name)
		}
		if len(names) == len(items) {
			return names
		}
	}
	names = nil
	for i := range items {
		names = append(names, strconv.Itoa(i))
	}
	return names
}

var plainKey = regexp.MustCompile(`^[\w-]+$`)

func step(key string) string {
	if plainKey.MatchString(key) {
		return "." + key
	}
	return "[" + key + "]"
}

// isBookkeeping reports a label, an annotation or a finalizer that Playloop, kubectl or Kubernetes keeps for itself.
func isBookkeeping(key string) bool {
	prefix, _, qualified := strings.Cut(key, "/")
	isOurs := qualified && (prefix == "playloop.io" || strings.HasSuffix(prefix, ".playloop.io"))
	return isOurs || strings.HasPrefix(key, "operator-sdk/primary-resource") ||
		key == corev1.LastAppliedConfigAnnotation || key == "deprecated.daemonset.template.generation" ||
		key == metav1.FinalizerDeleteDependents
}

// IsMarkedByPlayloop reports a child with a label by which pruning finds it.
func (o *Object) IsMarkedByPlayloop() bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(o.Raw.GetLabels())), isBookkeeping)
}

// isLeftOut reports what the API server allocates from a small range, and what Playloop writes about each run.
func (o *Object) isLeftOut(path string, value any) bool {
	switch path {
	case "spec.clusterIP":
		return o.Is("Service") && value != corev1.ClusterIPNone
	case "spec.clusterIPs":
		return o.Is("Service")
	}
	return path == "status.conditions" || path == "status.observedGeneration"
}

// IsSecret reports a field whose value must not be shown.
func (k Key) IsSecret(path string) bool { return k.Is("Secret") && strings.HasPrefix(path, "data") }

// Under reports whether a path is parent, or leads to something inside it.
func Under(path, parent string) bool {
	rest, found := strings.CutPrefix(path, parent)
	return found && (rest == "" || rest[0] == '.' || rest[0] == '[')
}
