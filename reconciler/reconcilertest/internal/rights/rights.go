// Package rights turns the requests of an operator into RBAC rules, and holds them against the rules that it has.
package rights

import (
	"cmp"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"sync"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/playloop-io/playloop/events"
	"github.com/playloop-io/playloop/reconciler/reconcilertest/internal/apicall"
)

// Right is one verb on one resource, which may be a subresource.
type Right struct {
	On   schema.GroupResource
	Verb string
}

// Of returns the right that a call needs.
func Of(call apicall.Call) Right {
	on := call.Resource.GroupResource()
	if call.Subresource != "" {
		on.Resource += "/" + call.Subresource
	}
	return Right{on, call.Verb}
}

// Recorder collects rights. The zero value is empty, and safe for concurrent use.
type Recorder struct {
	mu sync.Mutex
	// needed is true for a right that a request has used, and false for one that only some later request may.
	needed  map[Right]bool
	tasks   map[Right]events.Task
	refused []Right
	// granted has the rules of each role that runs have made, and bound the roles that they have given to someone.
	granted map[rbacv1.RoleRef][]rbacv1.PolicyRule
	bound   map[rbacv1.RoleRef]bool
}

// Wrap records the requests that pass. It is for rest.Config.Wrap.
func (r *Recorder) Wrap(next http.RoundTripper) http.RoundTripper {
	return apicall.RoundTripper(func(req *http.Request) (*http.Response, error) {
		resp, err := next.RoundTrip(req)
		call := apicall.Parse(req)
		if call.IsDiscovery() || isEveryones(call) || isSearch(req, call) {
			return resp, err
		}
		right := Of(call)
		r.add(right, true)
		if err == nil && resp.StatusCode == http.StatusForbidden {
			r.mu.Lock()
			r.refused = append(r.refused, right)
			r.mu.Unlock()
		}
		switch {
		case call.Verb == "watch": // a watch begins with a list, unless the API server streams that too
			r.Allow(right.On, "list")
		case call.IsExec(): // which of the two is checked depends on the protocol and on the version of Kubernetes
			r.Allow(right.On, "get", "create")
		case err == nil && resp.StatusCode == http.StatusCreated && call.Subresource == "": // an apply that creates
			r.add(Right{right.On, "create"}, true)
		}
		return resp, err
	})
}

// isSearch reports a list of metadata alone. Playloop sends those to look for children that it has no record of, and
// passes over a kind that it may not list. Where a run sends one, [Recorder.Note] records the right.
func isSearch(req *http.Request, call apicall.Call) bool {
	return call.Verb == "list" && strings.Contains(req.Header.Get("Accept"), "as=PartialObjectMetadataList")
}

func isEveryones(call apicall.Call) bool {
	return strings.HasSuffix(call.Resource.Group, ".k8s.io") && strings.HasPrefix(call.Resource.Resource, "selfsubject")
}

// Allow adds rights that are needed though no request may have shown it.
func (r *Recorder) Allow(on schema.GroupResource, verbs ...string) {
	for _, verb := range verbs {
		r.add(Right{on, verb}, false)
	}
}

func (r *Recorder) add(right Right, used bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.needed == nil {
		r.needed = map[Right]bool{}
	}
	r.needed[right] = r.needed[right] || used
}

// Note keeps the task that made a call. The object is the one that the call wrote, or nil.
func (r *Recorder) Note(call apicall.Call, task events.Task, written *unstructured.Unstructured) {
	if call.Verb == "list" {
		r.add(Of(call), true)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.tasks == nil {
		r.tasks = map[Right]events.Task{}
		r.granted, r.bound = map[rbacv1.RoleRef][]rbacv1.PolicyRule{}, map[rbacv1.RoleRef]bool{}
	}
	r.tasks[Of(call)] = cmp.Or(r.tasks[Of(call)], task)
	if written == nil || call.Resource.Group != rbacv1.GroupName {
		return
	}
	var content struct {
		Rules   []rbacv1.PolicyRule `json:"rules"`
		RoleRef rbacv1.RoleRef      `json:"roleRef"`
	}
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(written.Object, &content) // the API server took it
	if content.RoleRef.Name != "" {
		r.bound[content.RoleRef] = true
		return
	}
	role := rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: written.GetKind(), Name: written.GetName()}
	r.granted[role] = appendNew(r.granted[role], content.Rules...)
}

func appendNew(rules []rbacv1.PolicyRule, more ...rbacv1.PolicyRule) []rbacv1.PolicyRule {
	for _, rule := range more {
		if !slices.ContainsFunc(rules, func(other rbacv1.PolicyRule) bool { return reflect.DeepEqual(rule, other) }) {
			rules = append(rules, rule)
		}
	}
	return rules
}

// Refused returns the rights of the requests that were answered with 403.
func (r *Recorder) Refused() []Right {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.refused)
}

// Task returns the first task that needed a right, and false if only Playloop itself has.
func (r *Recorder) Task(right Right) (task events.Task, found bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	task, found = r.tasks[right]
	return task, found
}

// Rules returns the least that allows all of it.
//
// Kubernetes lets nobody hand out rights that they lack. So the rules include those of the roles that runs make,
// which is less than the verb escalate would be, and bind for the other roles that runs refer to.
func (r *Recorder) Rules() []rbacv1.PolicyRule {
	r.mu.Lock()
	defer r.mu.Unlock()
	all := slices.Collect(maps.Keys(r.needed))
	var special []rbacv1.PolicyRule
	for _, role := range slices.SortedFunc(maps.Keys(r.granted), byName) {
		for _, rule := range r.granted[role] {
			if len(rule.ResourceNames)+len(rule.NonResourceURLs) > 0 {
				special = appendNew(special, rule)
			} else {
				all = append(all, expand(rule)...)
			}
		}
	}
	for _, role := range slices.SortedFunc(maps.Keys(r.bound), byName) {
		if _, isOwn := r.granted[role]; !isOwn {
			special = append(special, rbacv1.PolicyRule{
				APIGroups: []string{rbacv1.GroupName}, Resources: []string{strings.ToLower(role.Kind) + "s"},
				ResourceNames: []string{role.Name}, Verbs: []string{"bind"},
			})
		}
	}
	return append(Group(all), special...)
}

func byName(a, b rbacv1.RoleRef) int { return cmp.Compare(a.Kind+a.Name, b.Kind+b.Name) }

func expand(rule rbacv1.PolicyRule) (all []Right) {
	for _, group := range rule.APIGroups {
		for _, resource := range rule.Resources {
			for _, verb := range rule.Verbs {
				all = append(all, Right{schema.GroupResource{Group: group, Resource: resource}, verb})
			}
		}
	}
	return all
}

// Verbs returns the sorted verbs for each resource, and the resources in order.
func Verbs(all []Right) (verbs map[schema.GroupResource][]string, order []schema.GroupResource) {
	verbs = map[schema.GroupResource][]string{}
	for _, right := range all {
		verbs[right.On] = slices.Compact(slices.Sorted(slices.Values(append(verbs[right.On], right.Verb))))
	}
	return verbs, slices.SortedFunc(maps.Keys(verbs), func(a, b schema.GroupResource) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Resource, b.Resource))
	})
}

// Group returns one rule for the resources of a group that have the same verbs.
func Group(all []Right) (rules []rbacv1.PolicyRule) {
	verbs, order := Verbs(all)
	for _, on := range order {
		at := slices.IndexFunc(rules, func(rule rbacv1.PolicyRule) bool {
			return rule.APIGroups[0] == on.Group && slices.Equal(rule.Verbs, verbs[on])
		})
		if at < 0 {
			at = len(rules)
			rules = append(rules, rbacv1.PolicyRule{APIGroups: []string{on.Group}, Verbs: verbs[on]})
		}
		rules[at].Resources = append(rules[at].Resources, on.Resource)
	}
	return rules
}

// Missing returns the rights that a request has used, and that the given rules do not grant.
func (r *Recorder) Missing(given []rbacv1.PolicyRule) (missing []Right) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for right, used := range r.needed {
		if used && !allows(given, right) {
			missing = append(missing, right)
		}
	}
	return missing
}

// Unused returns what the given rules grant beyond [Recorder.Rules], wildcards included.
func (r *Recorder) Unused(given []rbacv1.PolicyRule) (unused []Right) {
	needed := r.Rules()
	for _, rule := range given {
		unused = append(unused, slices.DeleteFunc(expand(rule), func(right Right) bool { return allows(needed, right) })...)
	}
	return unused
}

// allows takes a rule with resourceNames as enough, since it cannot know the names in a real cluster.
func allows(rules []rbacv1.PolicyRule, right Right) bool {
	has := func(list []string, name string) bool {
		return slices.Contains(list, name) || slices.Contains(list, "*")
	}
	_, subresource, _ := strings.Cut(right.On.Resource, "/")
	return slices.ContainsFunc(rules, func(rule rbacv1.PolicyRule) bool {
		return has(rule.Verbs, right.Verb) && has(rule.APIGroups, right.On.Group) &&
			(has(rule.Resources, right.On.Resource) || slices.Contains(rule.Resources, "*/"+subresource))
	})
}
