package scaffold

import (
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

var (
	claims = schema.GroupResource{Resource: "persistentvolumeclaims"}
	// clusterScoped are the built-in kinds of that scope which operators make.
	clusterScoped = strings.Fields(`namespaces nodes persistentvolumes clusterroles clusterrolebindings apiservices
		customresourcedefinitions storageclasses priorityclasses ingressclasses runtimeclasses csidrivers
		certificatesigningrequests mutatingwebhookconfigurations validatingwebhookconfigurations`)
)

// checkWatch holds the RBAC tables of docs/security.md and docs/children.md.
func (r *rights) checkWatch(w Watch, definition *manifest) {
	own, clusterWide := guessResource(w.Kind), false
	if definition != nil {
		own.Resource = definition.crd.Names.Plural
		clusterWide = definition.crd.Scope == apiextensionsv1.ClusterScoped
	} else if !r.allows("list", own, false) { // the guess may be wrong
		return
	}
	// An operator that may see its kind everywhere is taken to work everywhere.
	clusterWide = clusterWide || !r.ownNamespace && r.allows("list", own, true)

	r.need("watching "+w.Kind.Kind, own, clusterWide, "get", "list", "watch")
	if w.Finalizer || w.Prune {
		r.need("the finalizers of "+w.Kind.Kind, own, clusterWide, "patch")
	}
	status := schema.GroupResource{Group: own.Group, Resource: own.Resource + "/status"}
	if w.Status && (definition != nil || r.allows("update", status, false)) { // not every kind has a status
		r.need("the status of "+w.Kind.Kind, status, clusterWide, "patch")
	}
	r.need("Events", schema.GroupResource{Resource: "events"}, clusterWide, "create", "patch")
	for _, child := range r.children() {
		r.checkChild(w, child, clusterWide && r.allows("create", child, true))
	}
	if w.Records && !w.Finalizer && !w.Prune {
		r.need("runOnce or maxUnready on "+w.Kind.Kind, own, clusterWide, "patch")
	}
	if w.Wait && !w.Finalizer && !w.Prune {
		r.need("waitForChildren on "+w.Kind.Kind, own, clusterWide, "patch")
	}
	if w.Wait {
		r.need("the causes that waitForChildren gives", schema.GroupResource{Resource: "pods"}, clusterWide, "list")
	}
	if w.Wait && r.allows("create", claims, false) {
		r.need("waitForChildren", schema.GroupResource{Group: "storage.k8s.io", Resource: "storageclasses"}, true, "get")
	}
}

func (r *rights) checkChild(w Watch, child schema.GroupResource, clusterWide bool) {
	ignored := slices.ContainsFunc(w.Ignored, func(k schema.GroupVersionKind) bool { return guessResource(k) == child })
	if slices.Contains(clusterScoped, child.Resource) {
		clusterWide, ignored = true, ignored || !w.RepairClusterScoped
	}
	if w.Wait {
		r.need("waitForChildren, if runs make these", child, clusterWide, "list", "watch")
	} else if w.Repair && !ignored {
		r.need("repair, if runs make these", child, clusterWide, "list", "watch")
	}
	if w.Prune {
		r.need("pruneChildren, if runs make these", child, clusterWide, "list", "patch", "delete")
	}
}

// children returns what the operator may create, less what it stores for itself and what is only a question.
func (r *rights) children() (all []schema.GroupResource) {
	for _, g := range r.grants {
		if !slices.Contains(g.Verbs, "create") || strings.Contains(g.role.Metadata.Name, "leader-election") {
			continue
		}
		// Old scaffolds have this rule for the operator's own metrics.
		if slices.Equal(g.Resources, []string{"servicemonitors"}) && slices.Equal(g.Verbs, []string{"get", "create"}) {
			continue
		}
		for _, group := range g.APIGroups {
			for _, resource := range g.Resources {
				if !strings.Contains(resource, "/") && !strings.HasSuffix(resource, "reviews") &&
					resource != "events" && resource != "leases" {
					all = append(all, schema.GroupResource{Group: group, Resource: resource})
				}
			}
		}
	}
	return all
}

func (r *rights) checkLeaderElection() {
	if r.electsLeader {
		leases := schema.GroupResource{Group: "coordination.k8s.io", Resource: "leases"}
		r.need("leader election", leases, false, "get", "create", "update")
	}
}

func guessResource(kind schema.GroupVersionKind) schema.GroupResource {
	resource, _ := meta.UnsafeGuessKindToResource(kind)
	return resource.GroupResource()
}
