package gateway

import (
	"cmp"
	"context"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/playloop-io/playloop/internal/live"
	"github.com/playloop-io/playloop/internal/redact"
	"github.com/playloop-io/playloop/reconciler/internal/dryrun"
)

var secretKind = corev1.SchemeGroupVersion.WithKind("Secret")

// publicWords returns what names the run's object. A Secret may hold the same words, and they are no secret for that.
func (s *Session) publicWords() []string {
	kind, key := s.owner.Kind, s.owner.Key
	return []string{kind.Group, kind.Kind, strings.ToLower(kind.Kind), key.Namespace, key.Name}
}

// secretsNear returns the Secrets from which earlier runs may have copied values into the changed objects.
// This run need not have read them: an edit may name another Secret, or none.
func (s *Session) secretsNear(changes []dryrun.Change) *redact.Secrets {
	secrets, namespaces := &redact.Secrets{}, sets.New[string]()
	secrets.Spare(s.publicWords()...)
	for _, change := range changes {
		if change.Before == nil {
			continue
		}
		namespaces.Insert(change.Before.GetNamespace(), s.owner.Key.Namespace)
		if change.Before.GroupVersionKind() == secretKind {
			learnSecrets(&s.secrets, change.Before.Object)
		}
	}
	if namespaces.Len() == 0 {
		return secrets
	}
	names := sets.New[string]()
	if stored := s.stage.StoredOwner(); stored != nil {
		collectNames("", stored.Object["spec"], names, namespaces)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(s.ctx), live.Timeout)
	defer cancel()
	for namespace := range namespaces.Delete("") {
		for _, secret := range s.gateway.secretsIn(ctx, namespace, names) {
			learnSecrets(secrets, secret.Object)
		}
	}
	return secrets
}

// collectNames finds the strings in a spec that may name a Secret, and those that name a namespace.
func collectNames(key string, node any, names, namespaces sets.Set[string]) {
	switch node := node.(type) {
	case map[string]any:
		for key, value := range node {
			collectNames(key, value, names, namespaces)
		}
	case []any:
		for _, item := range node {
			collectNames(key, item, names, namespaces)
		}
	case string:
		if strings.HasSuffix(strings.ToLower(key), "namespace") && validation.IsDNS1123Label(node) == nil {
			namespaces.Insert(node)
		} else if validation.IsDNS1123Subdomain(node) == nil {
			names.Insert(node)
		}
	}
}

// secretsIn returns all Secrets of a namespace or, without the right to list them, those of the names that can be read.
func (g *Gateway) secretsIn(ctx context.Context, namespace string, names sets.Set[string]) []unstructured.Unstructured {
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("SecretList"))
	if g.reader.List(ctx, list, client.InNamespace(namespace)) == nil {
		return list.Items
	}
	var found []unstructured.Unstructured
	for name := range names {
		secret := unstructured.Unstructured{}
		secret.SetGroupVersionKind(secretKind)
		if g.reader.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, &secret) == nil {
			found = append(found, secret)
		}
	}
	return found
}

// masked returns copies of an object's two versions that are safe to log. Either may be nil.
func masked(editor redact.Editor, before, after *unstructured.Unstructured) (old, next *unstructured.Unstructured) {
	old, next = before.DeepCopy(), after.DeepCopy()
	if cmp.Or(before, after).GroupVersionKind() == secretKind {
		hideValues(mapAt(old, "data"), mapAt(next, "data"))
		hideValues(mapAt(old, "stringData"), mapAt(next, "stringData"))
	}
	oldFields, nextFields := editor.Mask(contentOf(old), contentOf(next))
	old, next = withContent(old, oldFields), withContent(next, nextFields)

	// This annotation is a copy of an earlier manifest, with whatever that held.
	const lastApplied = corev1.LastAppliedConfigAnnotation
	oldCopy, nextCopy := only(lastApplied, before), only(lastApplied, after)
	hideValues(oldCopy, nextCopy)
	maps.Copy(mapAt(old, "metadata", "annotations"), oldCopy)
	maps.Copy(mapAt(next, "metadata", "annotations"), nextCopy)
	return old, next
}

// contentOf returns the fields that may hold a secret. What identifies an object and its owners holds none.
func contentOf(obj *unstructured.Unstructured) any {
	if obj == nil {
		return nil
	}
	content, metadata := maps.Clone(obj.Object), map[string]any{}
	delete(content, "apiVersion")
	delete(content, "kind")
	for _, field := range []string{"labels", "annotations"} {
		if values := mapAt(obj, "metadata", field); values != nil {
			metadata[field] = values
		}
	}
	content["metadata"] = metadata
	return content
}

// withContent is the reverse of contentOf.
func withContent(obj *unstructured.Unstructured, content any) *unstructured.Unstructured {
	fields, _ := content.(map[string]any)
	for field, value := range fields {
		if field == "metadata" {
			maps.Copy(mapAt(obj, field), value.(map[string]any))
		} else {
			obj.Object[field] = value
		}
	}
	return obj
}

func mapAt(obj *unstructured.Unstructured, path ...string) map[string]any {
	if obj == nil {
		return nil
	}
	value, _, _ := unstructured.NestedFieldNoCopy(obj.Object, path...)
	fields, _ := value.(map[string]any)
	return fields
}

func only(annotation string, obj *unstructured.Unstructured) map[string]any {
	if value, has := mapAt(obj, "metadata", "annotations")[annotation]; has {
		return map[string]any{annotation: value}
	}
	return nil
}

// hideValues leaves only the keys, and which of them would change.
func hideValues(before, after map[string]any) {
	for key, value := range after {
		after[key] = "(hidden)"
		if was, existed := before[key]; existed && was != value {
			after[key] = "(hidden, and changed)"
		}
	}
	for key := range before {
		before[key] = "(hidden)"
	}
}
