package scaffold

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

const rbacFolder = "config/rbac"

// rights are what the project's manifests let the operator do.
type rights struct {
	*project
	grants []grant
	// ownNamespace is true if the operator watches only where it runs, and electsLeader if it needs a Lease.
	ownNamespace, electsLeader bool
}

type grant struct {
	rbacv1.PolicyRule
	role        manifest
	clusterWide bool
}

var (
	// The scaffold makes these roles for the operator's users.
	forUsers   = regexp.MustCompile(`-(admin|editor|viewer)(-role)?$`)
	leaderFlag = regexp.MustCompile(`^--(leader-elect|enable-leader-election)(=true)?$`)
)

// rights returns nil if the manifests do not tell.
func (p *project) rights() *rights {
	all, complete := p.manifests(rbacFolder)
	r := &rights{project: p}
	account := r.readDeployment()
	bindings := slices.DeleteFunc(slices.Clone(all), func(m manifest) bool { return m.RoleRef.Name == "" })
	for _, role := range all {
		if len(bindings) == 0 && !forUsers.MatchString(role.Metadata.Name) {
			r.add(role, role.Kind == "ClusterRole")
		}
	}
	for _, binding := range bindings {
		if !slices.ContainsFunc(binding.Subjects, func(s rbacv1.Subject) bool {
			return s.Kind == rbacv1.ServiceAccountKind && (account == "" || s.Name == account)
		}) {
			continue
		}
		if binding.RoleRef.Name == "cluster-admin" {
			return nil
		}
		for _, role := range all {
			if role.Kind == binding.RoleRef.Kind && role.Metadata.Name == binding.RoleRef.Name {
				r.add(role, binding.Kind == "ClusterRoleBinding")
			}
		}
	}
	if !complete || len(r.grants) == 0 {
		return nil
	}
	return r
}

// readDeployment returns the operator's service account, if the project names one.
func (r *rights) readDeployment() (account string) {
	deployments, _ := (&project{dir: r.dir}).manifests("config/manager") // it may hold placeholders
	for _, m := range deployments {
		pod := m.deployment.Template.Spec
		account = cmp.Or(account, pod.ServiceAccountName)
		for _, c := range pod.Containers {
			r.electsLeader = r.electsLeader || slices.ContainsFunc(slices.Concat(c.Command, c.Args), leaderFlag.MatchString)
			r.ownNamespace = r.ownNamespace || slices.ContainsFunc(c.Env, watchesOwnNamespace)
		}
	}
	return account
}

func watchesOwnNamespace(v corev1.EnvVar) bool {
	return v.Name == "WATCH_NAMESPACE" && v.ValueFrom != nil && v.ValueFrom.FieldRef != nil &&
		v.ValueFrom.FieldRef.FieldPath == "metadata.namespace"
}

func (r *rights) add(role manifest, clusterWide bool) {
	for _, rule := range role.Rules {
		if len(rule.ResourceNames) == 0 {
			r.grants = append(r.grants, grant{rule, role, clusterWide})
		}
	}
}

func (r *rights) allows(verb string, on schema.GroupResource, clusterWide bool) bool {
	has := func(list []string, name string) bool {
		return slices.Contains(list, name) || slices.Contains(list, "*")
	}
	_, subresource, _ := strings.Cut(on.Resource, "/")
	return slices.ContainsFunc(r.grants, func(g grant) bool {
		return (g.clusterWide || !clusterWide) && has(g.Verbs, verb) && has(g.APIGroups, on.Group) &&
			(has(g.Resources, on.Resource) || slices.Contains(g.Resources, "*/"+subresource))
	})
}

// need advises a rule for those of the verbs that are not allowed.
func (r *rights) need(purpose string, on schema.GroupResource, clusterWide bool, verbs ...string) {
	verbs = slices.DeleteFunc(verbs, func(verb string) bool { return r.allows(verb, on, clusterWide) })
	if len(verbs) == 0 {
		return
	}
	where := "the operator's role"
	if clusterWide {
		where = "a ClusterRole that a ClusterRoleBinding gives the operator"
	}
	r.advise(rbacFolder, "missing RBAC for %s: add {apiGroups: ['%s'], resources: ['%s'], verbs: [%s]} to %s",
		purpose, on.Group, on.Resource, strings.Join(verbs, ", "), where)
}
