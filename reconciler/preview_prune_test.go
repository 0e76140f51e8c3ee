package reconciler_test

import (
	"context"
	"strings"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler"
	"github.com/playloop-io/playloop/runner"
)

func prunedIn(plan reconciler.Plan) string {
	var names []string
	for _, change := range plan.Changes {
		if change.Pruned {
			names = append(names, change.Before.GetName()+map[bool]string{true: "?"}[change.Uncertain])
		}
	}
	return strings.Join(names, " ")
}

func TestThePreviewAndThePrunerAgree(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		before, after  fields
		pruned, remark string
	}{
		"a dropped child":   {fields{"want": "main extra"}, fields{"want": "main"}, "extra", ""},
		"data":              {fields{"want": "main secret token"}, fields{"want": "main"}, "token", ""},
		"most of them":      {fields{"want": "main extra account service"}, fields{"want": "main"}, "", ""},
		"nothing touched":   {fields{"want": "main"}, fields{"want": ""}, "", ""},
		"only a deletion":   {fields{"want": "main extra"}, fields{"delete": "extra"}, "", ""},
		"only a scratch":    {fields{"want": "main"}, fields{"want": "extra", "delete": "extra"}, "main", ""},
		"a new gap":         {fields{"want": "main extra"}, fields{"want": "main", "end": "rescued"}, "", ""},
		"a gap as ever":     {fields{"want": "main extra", "end": "rescued"}, fields{"want": "main", "end": "rescued"}, "extra", ""},
		"what is in use":    {fields{"want": "main role binding"}, fields{"want": "main binding"}, "", ""},
		"a Job that runs":   {fields{"want": "main job"}, fields{"want": "main"}, "", "is pruned later, once this has ended: it is still running"},
		"a refused request": {fields{"want": "main account extra"}, fields{"want": "main account", "token": true}, "extra?", "serviceaccounts/token"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			o := newOperator(t)
			work := func(ctx context.Context, req runner.Request) (runner.Result, error) {
				c, _ := req.Cluster.Client()
				if spec(req, "token") == true {
					account := &corev1.ServiceAccount{ObjectMeta: o.child("account").ObjectMeta}
					_ = c.SubResource("token").Create(ctx, account, &authenticationv1.TokenRequest{})
				}
				res, err := o.build(ctx, req)
				if name, has := spec(req, "delete").(string); has && err == nil {
					err = client.IgnoreNotFound(c.Delete(ctx, o.manifest(name)))
				}
				return res, err
			}
			o.start(work, pruning)
			w := o.ready("w", c.before)
			plan := o.planAs(shared.Get(t).Config, runner.Func(work), pruning, tc.Widget(o.Namespace, "w", c.after))
			tc.Must(t, plan.Err)
			tc.Equal(t, prunedIn(plan), c.pruned)
			tc.Equal(t, len(plan.NotPreviewed) > 0, c.remark != "")
			tc.Contains(t, plan.NotPreviewed, c.remark)

			o.want(w, c.after)
			deleted, _ := c.after["delete"].(string)
			all := strings.Replace(c.before["want"].(string), deleted, "", 1)
			staying := strings.Fields(strings.Replace(all, strings.TrimSuffix(c.pruned, "?"), "", 1))
			tc.Equal(t, o.existing(all), strings.Join(staying, " "))
		})
	}
}

func TestAPreviewShowsThePruningOfAControllerWithAnotherName(t *testing.T) {
	t.Parallel()
	o, inGo := newOperator(t), pruning
	inGo.Name = "sites"
	o.start(o.build, inGo)
	w := o.ready("w", fields{"want": "main extra", "apply": true})
	plan := func(spec fields) reconciler.Plan {
		return o.planAs(shared.Get(t).Config, runner.Func(o.build), pruning, tc.Widget(o.Namespace, "w", spec))
	}
	tc.Equal(t, plan(fields{"want": "main extra"}).ChangesNothing(), true)
	tc.Equal(t, prunedIn(plan(fields{"want": "main new", "apply": true})), "extra")

	// Another controller of the object might read a child as well.
	guess := plan(fields{"want": "main"})
	tc.Equal(t, prunedIn(guess), "extra?")
	tc.Contains(t, guess.NotPreviewed, `that of the controller "sites"`)
	o.want(w, fields{"want": "main"})
	tc.Equal(t, o.existing("main extra"), "main")
}

func TestAPreviewSaysWhenItCannotTellWhatIsPruned(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	o.start(o.build, pruning)
	o.ready("w", fields{"want": "main account"})
	o.ready("other", fields{"want": "account"})
	edited := tc.Widget(o.Namespace, "w", fields{"want": "main"})
	plan := o.planAs(shared.Get(t).Config, runner.Func(o.build), pruning, edited)
	tc.Contains(t, plan.NotPreviewed, "account is pruned if Widget", "other no longer uses it either")

	_, user := shared.Get(t).User(t, o.Namespace, rbacv1.PolicyRule{
		APIGroups: []string{"", tc.Group}, Resources: []string{"configmaps", "widgets"}, Verbs: []string{"*"},
	})
	plan = o.planAs(user, runner.Func(o.build), pruning, edited)
	tc.Contains(t, plan.NotPreviewed, "Nothing of the kind ServiceAccount is pruned, since it could not be listed")
}

func TestAPreviewOfChildrenThatTheLastReleaseHasMarked(t *testing.T) {
	t.Parallel()
	o, inGo := newOperator(t), pruning
	inGo.Name = "sites"
	stop := o.start(o.build, inGo)
	w := o.ready("w", fields{"want": "main extra"})
	stop()
	for _, child := range []*corev1.ConfigMap{o.child("main"), o.child("extra")} {
		o.Edit(child, func() {
			delete(child.Annotations, "playloop.io/origin")
			delete(child.Labels, "playloop.io/history")
		})
	}
	plan := func(opts reconciler.Options) reconciler.Plan {
		return o.planAs(shared.Get(t).Config, runner.Func(o.build), opts, tc.Widget(o.Namespace, "w", fields{"want": "main"}))
	}
	tc.Equal(t, prunedIn(plan(inGo)), "extra")
	tc.Contains(t, plan(pruning).NotPreviewed, "no pruning is shown")

	o.setSpec(w, fields{"want": "main"})
	o.start(o.build, inGo)
	o.AwaitGone(o.child("extra"))
}
