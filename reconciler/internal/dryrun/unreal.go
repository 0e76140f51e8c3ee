package dryrun

import (
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/playloop-io/playloop/reconciler/internal/inventory"
)

// The server judges each dry run by what it has stored, and knows nothing of the preview's earlier writes.
// This file finds where that matters.

// blindness says why the server must not, or cannot, judge a write of the call's resource. It is empty if it can.
func (x exchange) blindness() string {
	if definition := x.objects[definitionKey(x.Resource)]; definition != nil && definition.changesSchema() {
		return "the server does not have its CRD as the run has written it"
	}
	api := x.GroupVersionResource().GroupVersion()
	if x.IsStored() && !x.Servers.HonoursDryRuns(x.req.Context(), api) {
		return api.String() + " is not known to be served by kube-apiserver itself, and might take a dry run for real"
	}
	return ""
}

// excuse says which earlier write would have spared the server a refusal of want. It is empty if there is none.
func (x exchange) excuse(refusal error, want *object) string {
	for _, key := range x.order {
		if entry := x.objects[key]; key != x.Key && entry.isUnreal() && x.explains(key, entry, refusal, want) {
			return "the server does not know what the run has done to " + entry.name()
		}
	}
	return ""
}

func (x exchange) explains(key inventory.Key, entry *staged, refusal error, want *object) bool {
	message, isNear := refusal.Error(), key.Namespace == "" || key.Namespace == x.Namespace
	switch key.Resource.String() {
	case "roles.rbac.authorization.k8s.io", "clusterroles.rbac.authorization.k8s.io":
		role, _, _ := unstructured.NestedStringMap(want.Object, "roleRef")
		isBound := isNear && entry.now != nil && role["kind"] == entry.now.GetKind() && role["name"] == key.Name
		return isBound && (apierrors.IsNotFound(refusal) || strings.Contains(message, "not currently held"))
	case "serviceaccounts", "priorityclasses.scheduling.k8s.io", "runtimeclasses.node.k8s.io":
		isMissed := strings.Contains(message, key.Name+`" not found`) || strings.Contains(message, key.Name+" was found")
		return isNear && entry.now != nil && apierrors.IsForbidden(refusal) && isMissed
	case "services":
		return entry.stored != nil && key.Resource == x.Resource && strings.Contains(message, "already allocated")
	case "resourcequotas":
		return isNear && strings.Contains(message, "quota: "+key.Name)
	}
	// What the run has deleted still counts against a quota.
	return isNear && entry.replaced && key.Resource == x.Resource && strings.Contains(message, "exceeded quota")
}

// governing are the resources by which the server decides whether to take a request for another.
var governing = []string{
	"namespaces", "limitranges", "resourcequotas", "storageclasses", "roles", "rolebindings", "clusterroles",
	"clusterrolebindings", "validatingwebhookconfigurations", "mutatingwebhookconfigurations",
	"validatingadmissionpolicies", "validatingadmissionpolicybindings",
}

// withDoubt adds to a refusal the earlier write that may be its only cause, and notes that.
func (x exchange) withDoubt(refusal *apierrors.StatusError) *apierrors.StatusError {
	message := refusal.ErrStatus.Message
	isByAdmission := strings.Contains(message, "webhook") || strings.Contains(message, "AdmissionPolicy")
	if !apierrors.IsForbidden(refusal) && !isByAdmission {
		return refusal
	}
	for _, key := range slices.Backward(x.order) {
		entry := x.objects[key]
		// A webhook may look at any object.
		mayMatter := isByAdmission || slices.Contains(governing, key.Resource.Resource)
		if mayMatter && !entry.isOwner && !key.IsEvent() && entry.isUnreal() {
			doubt := "perhaps only because the preview has not really written " + entry.name()
			x.omit(fmt.Sprintf("the server refused a request for %s, %s", x.subject(), doubt))
			doubtful := *refusal
			doubtful.ErrStatus.Message = message + " (" + doubt + ")"
			return &doubtful
		}
	}
	return refusal
}

// madeByControllers are the resources that would change along with a workload.
var madeByControllers = []string{"pods", "replicasets.apps", "endpoints", "endpointslices.discovery.k8s.io"}

// noteStaleRead is for a run that looks for the effects of a write that was not real.
func (x exchange) noteStaleRead() {
	if !slices.Contains(madeByControllers, x.Resource.String()) || x.pruning {
		return
	}
	for _, key := range x.order {
		entry := x.objects[key]
		isNear := x.Namespace == "" || x.Namespace == key.Namespace
		if key.IsWorkload() && key.Resource != x.Resource && isNear && !entry.isOwner && entry.isUnreal() {
			const why = "the run read %s as they are now, since no controller acts on what it has done to %s"
			x.omit(fmt.Sprintf(why, x.Resource.Resource, entry.name()))
			return
		}
	}
}

func (e *staged) name() string {
	obj := e.now
	if obj == nil {
		obj = e.stored
	}
	return inventory.Name(obj.GetKind(), obj.GetNamespace(), obj.GetName())
}

// subject names what the call is about.
func (x exchange) subject() string {
	resource := strings.TrimSuffix(x.Resource.String()+"/"+x.Subresource, "/")
	switch {
	case x.Resource.Resource == "":
		return x.req.URL.Path
	case x.Name == "":
		return resource
	}
	return inventory.Name(resource, x.Namespace, x.Name)
}
