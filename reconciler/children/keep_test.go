package children

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/playloop-io/playloop/internal/redact"
	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler/internal/inventory"
)

var mark = inventory.Mark{Controller: "site", Generation: 1, Owner: inventory.Owner{
	Kind: schema.GroupVersionKind{Group: "x.io", Version: "v1", Kind: "Site"},
	Key:  types.NamespacedName{Namespace: "shop", Name: "web"}, UID: "uid",
}}

func keyOf(resource, namespace, name string) inventory.Key {
	return inventory.Key{Resource: schema.ParseGroupResource(resource), Namespace: namespace, Name: name}
}

// made returns a child as two runs of the owner have left it.
func made(key inventory.Key) *candidate {
	object := &metav1.PartialObjectMetadata{}
	object.Name, object.UID = key.Name, types.UID("uid-"+key.Name)
	object.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: "role"}}
	mark.Owner.Claim(&object.ObjectMeta, key.Namespace)
	mark.Put(&object.ObjectMeta, key, "role")
	history{state: regular, gaps: sumsOf([]string{"the usual failure"})}.putOn(mark, key, &object.ObjectMeta)
	return &candidate{Key: key, object: object}
}

func TestReasonsToKeep(t *testing.T) {
	type change func(*candidate, *facts)
	annotate := func(key, value string) change {
		return func(c *candidate, _ *facts) { c.object.Annotations[key] = value }
	}
	both := func(a, b change) change { return func(c *candidate, f *facts) { a(c, f); b(c, f) } }
	copied := func(more change) change { return both(func(c *candidate, _ *facts) { c.object.UID = "copy" }, more) }
	allowed := annotate(PruneAnnotation, "true")
	use := func(key inventory.Key) change {
		return func(c *candidate, f *facts) { allowed(c, f); f.run.Touch(inventory.Address{Key: key}) }
	}
	gap := func(words string) change { return func(_ *candidate, f *facts) { f.gaps = []string{words} } }
	unconfirmed := func(c *candidate, _ *facts) { delete(c.object.Labels, inventory.HistoryLabel) }
	most := func(_ *candidate, f *facts) { f.most = "9 of 10" }
	const namespaces, definitions = "namespaces", "customresourcedefinitions.apiextensions.k8s.io"
	near, namespace := keyOf("configmaps", "shop", "c"), keyOf(namespaces, "", "own")
	for name, c := range map[string]struct {
		key    inventory.Key
		change change
		want   string
	}{
		"a dropped child goes":      {key: near},
		"so does one elsewhere":     {key: keyOf("configmaps", "other", "c")},
		"a copy under another name": {near, copied(func(c *candidate, _ *facts) { c.Name = "copy" }), "its mark"},
		"a copy elsewhere":          {near, copied(func(c *candidate, _ *facts) { c.Namespace = "other" }), "its mark"},
		"a copy of another kind":    {near, copied(func(c *candidate, _ *facts) { c.Resource.Resource = "endpoints" }), "its mark"},
		"a copy in the same place":  {near, copied(func(c *candidate, _ *facts) { c.object.ManagedFields[0].Manager = "kubectl" }), "its mark"},
		"a copy with its managers":  {near, copied(func(*candidate, *facts) {}), "no two runs"},
		"a restored owner":          {near, func(_ *candidate, f *facts) { f.mark.Owner.UID = "new" }, "its mark"},
		"another controller's":      {near, func(_ *candidate, f *facts) { f.mark.Controller = "other" }, "its mark"},
		"keep":                      {near, annotate(inventory.KeepAnnotation, "true"), "playloop.io/keep"},
		"too many users":            {near, annotate(inventory.CrowdedAnnotation, "true"), "more than 100"},
		"no owner any more":         {near, func(c *candidate, _ *facts) { c.object.OwnerReferences = nil }, "taken off"},
		"a Helm child":              {near, annotate("meta.helm.sh/release-name", "r"), "Helm"},
		"a Helm hook":               {near, annotate("helm.sh/hook", "pre-install"), "Helm"},
		"a Secret":                  {key: keyOf("secrets", "shop", "c"), want: "may hold data"},
		"a Secret that may go":      {keyOf("secrets", "shop", "c"), allowed, ""},
		"a claim":                   {key: keyOf("persistentvolumeclaims", "shop", "c"), want: "may hold data"},
		"a volume":                  {key: keyOf("persistentvolumes", "", "c"), want: "may hold data"},
		"a namespace":               {key: namespace, want: "may hold data"},
		"a Project":                 {key: keyOf("projects.project.openshift.io", "", "own"), want: "may hold data"},
		"a CRD":                     {key: keyOf(definitions, "", "parts.x.io"), want: "may hold data"},
		"a namespace that may go":   {namespace, use(near), ""},
		"a namespace in use":        {namespace, use(keyOf("secrets", "own", "s")), "the run uses"},
		"a Project in use":          {keyOf("projects.project.openshift.io", "", "own"), use(keyOf("secrets", "own", "s")), "the run uses"},
		"a CRD in use":              {keyOf(definitions, "", "parts.x.io"), use(keyOf("parts.x.io", "shop", "p")), "the run uses"},
		"the owner's own namespace": {keyOf(namespaces, "", "shop"), allowed, "the object itself"},

		"a namespace that was not seen whole": {namespace, func(c *candidate, f *facts) { allowed(c, f); f.blind = true }, "listed"},
		"a run that was cut short":            {near, gap("an early end"), "an early end"},
		"whatever the annotation says":        {near, both(allowed, gap("an early end")), "an early end"},
		"a failure that every run has":        {near, gap("the usual failure"), ""},
		"one run's child":                     {near, unconfirmed, "no two runs"},
		"one run's child that may go":         {near, both(unconfirmed, allowed), ""},
		"a killed run's child":                {near, both(unconfirmed, func(_ *candidate, f *facts) { f.killed = 1 }), ""},
		"another generation was killed":       {near, both(unconfirmed, func(_ *candidate, f *facts) { f.killed = 2 }), "no two runs"},
		"most of them":                        {near, most, "9 of 10"},
		"one of them that may go":             {near, both(most, allowed), ""},
		"a run that touched nothing":          {near, func(_ *candidate, f *facts) { f.run.Entries = nil }, "touched no object"},
		"a Helm release": {
			keyOf("secrets", "shop", "sh.helm.release.v1.r.v1"), func(c *candidate, _ *facts) { c.object.Labels["owner"] = "helm" }, "Helm",
		},
		"a second owner": {near, func(c *candidate, _ *facts) {
			c.object.OwnerReferences = append(c.object.OwnerReferences, metav1.OwnerReference{Kind: "Blog", Name: "b"})
		}, "Blog b owns it too"},
		"once released": {near, func(c *candidate, _ *facts) {
			c.object.OwnerReferences = nil
			mark.Owner.Claim(&c.object.ObjectMeta, "as if elsewhere")
		}, "released"},
		"a namespace with a kept child": {namespace, func(c *candidate, f *facts) {
			allowed(c, f)
			f.staying = []*candidate{made(keyOf("persistentvolumeclaims", "own", "data"))}
		}, "own/data"},
	} {
		child, known := made(c.key), facts{mark: mark, evidence: evidence{mask: redact.None}}
		known.run.Found(inventory.Address{Key: keyOf("configmaps", "shop", "main")})
		if c.change != nil {
			c.change(child, &known)
		}
		got := reasonToKeep(append(slices.Clip(dropFilters), holdsWhatIsInUse), child, known)
		if !strings.Contains(got.why, c.want) || (got.why == "") != (c.want == "") || (got.advice == "") != (c.want == "") {
			t.Errorf("%s: the reason is %+v, want %q", name, got, c.want)
		}
	}
}

func TestARunThatTouchedOnlyItsOwnerAndEventsTouchedNothing(t *testing.T) {
	run := inventory.Inventory{Owner: mark.Owner}
	wrote := func(key inventory.Key, uid types.UID) bool {
		run.Wrote(inventory.Address{Key: key}, &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{UID: uid}}, false, "")
		return touchedNothing(run)
	}
	if !wrote(keyOf("sites.x.io", "shop", "web"), mark.Owner.UID) || !wrote(keyOf("events", "shop", "e"), "e") {
		t.Error("these count")
	}
	if wrote(keyOf("events.calendar.example.com", "shop", "party"), "p") {
		t.Error("a kind that is only called Event does not count")
	}
}

func TestAHistoryFitsALabelWhateverItsGaps(t *testing.T) {
	var many []string
	for i := range 30 {
		many = append(many, fmt.Sprint("failure ", i))
	}
	child := made(keyOf("configmaps", "shop", "c"))
	for _, gaps := range [][]string{many[:5], many[3:12], many, many[:2]} {
		child.history(mark).excusing(sumsOf(gaps)).putOn(mark, child.Key, child.meta())
		tc.Equal(t, validation.IsValidLabelValue(child.object.Labels[inventory.HistoryLabel]), nil)
		tc.Equal(t, child.history(mark).unexcused(gaps), "")
		if child.history(mark).unexcused(append(slices.Clip(gaps), "a new one")) == "" {
			t.Errorf("a new gap beside %d others is excused", len(gaps))
		}
	}
}

func TestForgedPlacesAreLeftOut(t *testing.T) {
	got := parsePlaces("Secret/other,../../x,Pod/a/b,,Deployment.apps,Pod/a b,Secret/other,ConfigMap?x=1").String()
	if got != "Deployment.apps,Secret/other" {
		t.Error(got)
	}
}

func TestASweepThatWasCutOffLeavesTheRestAmongMostOfThem(t *testing.T) {
	var leftOut []*candidate
	for kind, stored := range map[string]state{"Service": skipped, "Deployment": skipped, "Ingress": regular} {
		child := made(keyOf("configmaps", "shop", kind))
		child.place.kind.Kind = kind
		history{state: stored}.putOn(mark, child.Key, child.meta())
		leftOut = append(leftOut, child)
	}
	tc.Equal(t, countMost(leftOut, 1, facts{mark: mark}), "3 of the object's 4 children")
}
