package health

import (
	"context"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/playloop-io/playloop/reconciler/internal/conditions"
	"github.com/playloop-io/playloop/reconciler/internal/inventory"
)

// searched are the kinds that are looked for where a record may lack children.
var searched = map[string]schema.GroupVersionResource{
	"Deployment":  {Group: "apps", Version: "v1", Resource: "deployments"},
	"StatefulSet": {Group: "apps", Version: "v1", Resource: "statefulsets"},
	"DaemonSet":   {Group: "apps", Version: "v1", Resource: "daemonsets"},
	"Job":         {Group: "batch", Version: "v1", Resource: "jobs"},
}

// Clues tell of children that count, although no record has them and the last run has not named them.
type Clues struct {
	// Ready is the owner's condition from before that run ended.
	Ready metav1.Condition
	// Started is when the operator started.
	Started time.Time
	// Known are the children so far, and HasRecord says whether the owner has a record at all.
	Known     []Child
	HasRecord bool
}

// Search finds such children among the owner's workloads. Without a clue, it sends no request.
func (i *Inspector) Search(ctx context.Context, inv inventory.Inventory, clues Clues) (found []Child) {
	began := clues.Ready.LastTransitionTime.Time
	wasKilled := clues.Ready.Status == metav1.ConditionUnknown && began.Before(clues.Started.Truncate(time.Second))
	wasUnhealthy := clues.Ready.Reason == "ChildNotReady" && !clues.HasRecord
	var namespaces []string
	if !slices.ContainsFunc(clues.Known, func(c Child) bool { return c.Helm }) {
		namespaces = releaseNamespaces(inv)
	}
	if wasKilled || wasUnhealthy {
		namespaces = append(namespaces, inv.Owner.Key.Namespace)
	}
	slices.Sort(namespaces)
	for _, namespace := range slices.Compact(namespaces) {
		for kind, resource := range searched {
			for _, object := range i.ownedIn(ctx, inv.Owner, resource, namespace) {
				c := Child{Kind: kind, Helm: isHelms(&object)}
				c.Resource, c.Version = resource.GroupResource(), resource.Version
				c.Namespace, c.Name = object.Namespace, object.Name
				isKilledRuns := wasKilled && !object.CreationTimestamp.Time.Before(began)
				wasNamed := wasUnhealthy && strings.Contains(clues.Ready.Message, c.String()+": ")
				if c.Helm || isKilledRuns || wasNamed {
					found = append(found, c)
				}
			}
		}
	}
	return found
}

// ReadyOf returns the Ready condition of an object that is given as raw data.
func ReadyOf(object map[string]any) metav1.Condition {
	status, _ := object["status"].(map[string]any)
	ready := conditions.Status(status).Find("Ready")
	since := text(condition(object, "Ready", string(ready.Status)), "lastTransitionTime")
	if err := ready.LastTransitionTime.UnmarshalQueryParameter(since); err != nil || since == "" {
		ready.LastTransitionTime = metav1.Now() // which tells of no earlier run
	}
	return ready
}

func isHelms(child *metav1.ObjectMeta) bool {
	return child.Annotations["meta.helm.sh/release-name"] != ""
}

// releaseNamespaces returns where a run has had Helm look for a release.
func releaseNamespaces(inv inventory.Inventory) (namespaces []string) {
	for _, q := range inv.Queries {
		if storedBy, _ := q.Selector.RequiresExactMatch("owner"); storedBy == "helm" && q.Namespace != "" {
			namespaces = append(namespaces, q.Namespace)
		}
	}
	return namespaces
}

// ownedIn returns nothing for a kind that may not be listed, as is usual where no run makes it.
func (i *Inspector) ownedIn(
	ctx context.Context, owner inventory.Owner, resource schema.GroupVersionResource, namespace string,
) (owned []metav1.ObjectMeta) {
	ctx, cancel := context.WithTimeout(ctx, inspectTimeout)
	defer cancel()
	all, err := i.Metadata.Resource(resource).Namespace(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil
	}
	for _, object := range all.Items {
		if owner.Owns(&object.ObjectMeta) && object.DeletionTimestamp == nil {
			owned = append(owned, object.ObjectMeta)
		}
	}
	return owned
}
