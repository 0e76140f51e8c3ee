package verify

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/rand"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/playloop-io/playloop/reconciler/reconcilertest/internal/rights"
	"github.com/playloop-io/playloop/status"
)

// checkRights adds the rules to the report, holds them against the operator's own, and proves them.
func (v *verifier) checkRights(ctx context.Context, server Server, r *Report) error {
	if err := v.allowOwnWork(); err != nil {
		return err
	}
	r.Rules = v.shared.Rights.Rules()
	if len(v.RBAC) > 0 {
		given, err := grantedBy(v.RBAC)
		if err != nil {
			v.note("The operator's RBAC is not checked: %v.", err)
		} else {
			v.compareRights(r, given)
		}
	}
	if !v.ProveRules {
		return nil
	}
	if err := v.prove(ctx, server, r.Rules); err != nil {
		return fmt.Errorf("running with only the rights that the runs have used: %w", err)
	}
	return nil
}

// allowOwnWork adds what Playloop needs on some day, though these runs may not have shown it.
func (v *verifier) allowOwnWork() error {
	needed := v.shared.Rights
	needed.Allow(schema.GroupResource{Resource: "events"}, "create", "patch")
	for _, w := range v.workers[0].AllWatches() {
		mapping, err := v.workers[0].Client.RESTMapper().RESTMapping(w.Kind.GroupKind(), w.Kind.Version)
		if err != nil {
			return err
		}
		own := mapping.Resource.GroupResource()
		needed.Allow(own, "get", "list", "watch")
		if !reflect.DeepEqual(w.Status, status.None()) && strings.Contains(own.Group, ".") {
			needed.Allow(schema.GroupResource{Group: own.Group, Resource: own.Resource + "/status"}, "patch")
		}
		if len(w.Finalizers) > 0 || w.Children.Prune || w.Children.Wait || w.Triggers.Once || w.Rollout.MaxUnready > 0 {
			needed.Allow(own, "patch")
		}
		if w.Children.Wait {
			needed.Allow(schema.GroupResource{Resource: "pods"}, "list")
		}
		if !slices.ContainsFunc(v.samples, func(s *sample) bool { return s.watch == w }) {
			v.noteUnsampled(w.Kind.Kind)
		}
	}
	for _, s := range v.samples {
		for _, child := range s.childResources() {
			needed.Allow(child, "patch") // to repair an edit, and to release a child that is to be kept
			if s.prunes() {
				needed.Allow(child, "list", "delete")
			}
			if s.watch.Children.Wait && child == (schema.GroupResource{Resource: "persistentvolumeclaims"}) {
				needed.Allow(schema.GroupResource{Group: "storage.k8s.io", Resource: "storageclasses"}, "get")
			}
		}
	}
	return nil
}

func (v *verifier) noteUnsampled(kind string) {
	if v.ProveRules {
		v.note("No sample is a %s, so the rules may lack what its runs need.", kind)
	}
}

// childResources returns those of the objects that its clean runs have made, and left.
func (s *sample) childResources() (all []schema.GroupResource) {
	for _, step := range s.soundSteps() {
		for _, r := range step.clean[0].requests {
			if r.Before == nil && r.After != nil && step.action != deleting && step.clean[0].after.Find(r.Object) != nil {
				all = append(all, r.Resource.GroupResource())
			}
		}
	}
	return all
}

// grantedBy returns the rules of the roles that are given to a service account. Without bindings, all roles count.
func grantedBy(paths []string) (rules []rbacv1.PolicyRule, err error) {
	files, err := readFiles(paths)
	if err != nil {
		return nil, err
	}
	roles, bound := map[string][]rbacv1.PolicyRule{}, []string{}
	for _, f := range files {
		for _, obj := range f.objects {
			var content struct {
				Rules    []rbacv1.PolicyRule `json:"rules"`
				RoleRef  rbacv1.RoleRef      `json:"roleRef"`
				Subjects []rbacv1.Subject    `json:"subjects"`
			}
			if err := runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, &content); err != nil {
				return nil, f.errorf("%w", err)
			}
			if content.Rules != nil {
				roles[obj.GetKind()+" "+obj.GetName()] = content.Rules
			}
			if slices.ContainsFunc(
				content.Subjects,
				func(s rbacv1.Subject) bool { return s.Kind == rbacv1.ServiceAccountKind },
			) {
				bound = append(bound, content.RoleRef.Kind+" "+content.RoleRef.Name)
			}
		}
	}
	if len(bound) == 0 {
		bound = slices.Sorted(maps.Keys(roles))
	}
	for _, role := range bound {
		if roles[role] == nil {
			return nil, fmt.Errorf("the rules of %s are not in %s", role, strings.Join(paths, " or "))
		}
		rules = append(rules, roles[role]...)
	}
	if len(rules) == 0 {
		return nil, fmt.Errorf("%s has no role", strings.Join(paths, " or "))
	}
	return rules, nil
}

func (v *verifier) compareRights(r *Report, given []rbacv1.PolicyRule) {
	needed := v.shared.Rights
	// Playloop does without Events where it may not write them, and says so.
	missing := slices.DeleteFunc(needed.Missing(given), func(right rights.Right) bool {
		return right.On == schema.GroupResource{Resource: "events"}
	})
	verbs, order := rights.Verbs(missing)
	for _, on := range order {
		f := Finding{
			Check: RBAC, Object: on.String(), Problem: "may not be used with " + strings.Join(verbs[on], ", "),
			Hint: fmt.Sprintf("Add {apiGroups: [%q], resources: [%s], verbs: [%s]} to the operator's role.",
				on.Group, on.Resource, strings.Join(verbs[on], ", ")),
			Message: "Playloop needs that for its own work, such as repair.",
		}
		for _, verb := range verbs[on] {
			if task, isRuns := needed.Task(rights.Right{On: on, Verb: verb}); isRuns {
				f.Task, f.Message = task, ""
			}
		}
		r.Findings = append(r.Findings, f)
	}
	if v.Case != "" || r.Incomplete() {
		return
	}
	var surplus []string
	unused := slices.DeleteFunc(needed.Unused(given), func(right rights.Right) bool { // for leader election and metrics
		return slices.Contains([]string{"leases", "tokenreviews", "subjectaccessreviews"}, right.On.Resource)
	})
	for _, rule := range rights.Group(unused) {
		for i, resource := range rule.Resources {
			rule.Resources[i] = schema.GroupResource{Group: rule.APIGroups[0], Resource: resource}.String()
		}
		surplus = append(surplus, strings.Join(rule.Resources, ", ")+": "+strings.Join(rule.Verbs, ", "))
	}
	if len(surplus) > 0 && v.ProveRules {
		v.note("The operator has rights that no run has needed:\n  %s", strings.Join(surplus, "\n  "))
	}
}

// prove has each sample go through its life once more, under a user that has only these rules.
func (v *verifier) prove(ctx context.Context, server Server, rules []rbacv1.PolicyRule) (err error) {
	if err := v.stopWorkers(ctx); err != nil {
		return err
	}
	admin, err := client.New(quiet(server.Admin), client.Options{})
	if err != nil {
		return err
	}
	name := metav1.ObjectMeta{Name: "playloop-proof-" + rand.String(8)}
	for _, obj := range []client.Object{
		&rbacv1.ClusterRole{ObjectMeta: name, Rules: rules},
		&rbacv1.ClusterRoleBinding{
			ObjectMeta: name, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: name.Name},
			Subjects: []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: name.Name}},
		},
	} {
		if err := admin.Create(ctx, obj); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, admin.Delete(context.WithoutCancel(ctx), obj)) }()
	}
	if err := eventually(ctx, func() error { return mayWriteEvents(ctx, admin, name.Name) }); err != nil {
		return err
	}
	server.Operator = quiet(server.Admin)
	server.Operator.Impersonate.UserName = name.Name
	refusedBefore := v.shared.Rights.Refused() // by a quota, say
	v.shared.Rights = &rights.Recorder{}
	if err := v.addWorker(ctx, server); err != nil {
		return err
	}
	v.workers[0].Start()
	var jobs []job
	for _, s := range v.samples {
		if len(s.soundSteps()) > 0 {
			jobs = append(jobs, provingLife(s))
		}
	}
	err = errors.Join(v.spread(ctx, "proving the rules", len(jobs), jobs), v.stopWorkers(ctx))
	for _, right := range v.shared.Rights.Refused() {
		if !slices.Contains(refusedBefore, right) {
			return errors.Join(fmt.Errorf("%s on %s is refused", right.Verb, right.On), err)
		}
	}
	return err
}

func mayWriteEvents(ctx context.Context, admin client.Client, user string) error {
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User: user, ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: "create", Resource: "events"},
	}}
	if err := admin.Create(ctx, review); err != nil || review.Status.Allowed {
		return err
	}
	return errors.New("the role has not taken effect")
}

func provingLife(s *sample) job {
	return func(ctx context.Context, w *worker, done func()) error {
		defer done()
		f, err := w.begin(ctx, s, 0)
		if err != nil {
			return err
		}
		for _, step := range s.soundSteps() {
			p, err := f.pass(ctx, step, plan{})
			if err != nil {
				return err
			}
			if p.failure != nil {
				return fmt.Errorf("%s of %s does not succeed: %s", step.run, s.key(), describeFailure(p.failure))
			}
		}
		return nil
	}
}
