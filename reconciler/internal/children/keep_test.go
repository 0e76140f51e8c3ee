package children

import (
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/playloop-io/playloop/reconciler/internal/inventory"
)

var mark = inventory.Mark{Controller: "site", Owner: inventory.Owner{
	Kind: schema.GroupVersionKind{Group: "x.io", Version: "v1", Kind: "Site"},
	Key:  types.NamespacedName{Namespace: "shop", Name: "web"}, UID: "uid",
}}

func keyOf(resource, namespace, name string) inventory.Key {
	return inventory.Key{Resource: schema.ParseGroupResource(resource), Namespace: namespace, Name: name}
}

// made returns a child as a run of the owner has created it.
func made(key inventory.Key) candidate {
	object := &metav1.PartialObjectMetadata{}
	object.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: "role"}}
	mark.Owner.Claim(&object.ObjectMeta, key.Namespace)
	mark.Put(&object.ObjectMeta, key, "role")
	return candidate{Key: key, object: object}
}

func TestReasonsToKeep(t *testing.T) {
	type change func(*candidate, *facts)
	annotate := func(key, value string) change {
		return func(c *candidate, _ *facts) { c.object.Annotations[key] = value }
	}
	allowed := annotate(PruneAnnotation, "true")
	use := func(key inventory.Key) change {
		return func(c *candidate, f *facts) { allowed(c, f); f.run.Touch(inventory.Address{Key: key}) }
	}
	near, namespace := keyOf("configmaps", "shop", "c"), keyOf(namespaces, "", "own")
	for name, c := range map[string]struct {
		key    inventory.Key
		change change
		want   string
	}{
		"a dropped child goes":                {key: near},
		"so does one elsewhere":               {key: keyOf("configmaps", "other", "c")},
		"a copy under another name":           {near, func(c *candidate, _ *facts) { c.Name = "copy" }, "its mark"},
		"a copy elsewhere":                    {near, func(c *candidate, _ *facts) { c.Namespace = "other" }, "its mark"},
		"a copy of another kind":              {near, func(c *candidate, _ *facts) { c.Resource.Resource = "endpoints" }, "its mark"},
		"a copy in the same place":            {near, func(c *candidate, _ *facts) { c.object.ManagedFields[0].Manager = "kubectl" }, "its mark"},
		"a restored owner":                    {near, func(_ *candidate, f *facts) { f.mark.Owner.UID = "new" }, "its mark"},
		"another controller's":                {near, func(_ *candidate, f *facts) { f.mark.Controller = "other" }, "its mark"},
		"keep":                                {near, annotate(inventory.KeepAnnotation, "true"), "playloop.io/keep"},
		"no owner any more":                   {near, func(c *candidate, _ *facts) { c.object.OwnerReferences = nil }, "taken off"},
		"a Helm child":                        {near, annotate("meta.helm.sh/release-name", "r"), "Helm"},
		"a Helm hook":                         {near, annotate("helm.sh/hook", "pre-install"), "Helm"},
		"a claim":                             {key: keyOf("persistentvolumeclaims", "shop", "c"), want: "may hold data"},
		"a volume":                            {key: keyOf("persistentvolumes", "", "c"), want: "may hold data"},
		"a namespace":                         {key: namespace, want: "may hold data"},
		"a CRD":                               {key: keyOf(definitions, "", "parts.x.io"), want: "may hold data"},
		"a namespace that may go":             {namespace, use(near), ""},
		"a namespace in use":                  {namespace, use(keyOf("secrets", "own", "s")), "the run uses"},
		"a CRD in use":                        {keyOf(definitions, "", "parts.x.io"), use(keyOf("parts.x.io", "shop", "p")), "the run uses"},
		"a namespace that was not seen whole": {namespace, func(c *candidate, f *facts) { allowed(c, f); f.blind = true }, "listed"},
		"the owner's own namespace":           {keyOf(namespaces, "", "shop"), allowed, "the object itself"},
		"a run that may have missed":          {near, func(_ *candidate, f *facts) { f.doubt = "doubt" }, "doubt"},
		"others have not run since the start": {near, func(_ *candidate, f *facts) { f.early = true }, "yet to run"},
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
			f.staying = []candidate{made(keyOf("persistentvolumeclaims", "own", "data"))}
		}, "own/data"},
		"another object's run": {near, func(_ *candidate, f *facts) {
			f.userOf = func(inventory.Key) string { return "Site shop/other" }
		}, "Site shop/other uses it"},
	} {
		child, known := made(c.key), facts{mark: mark, userOf: func(inventory.Key) string { return "" }}
		if c.change != nil {
			c.change(&child, &known)
		}
		if got := reasonToKeep(child, known); !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%s: the reason is %q, want %q", name, got, c.want)
		}
	}
}

func TestWhatCountsAsUse(t *testing.T) {
	child := made(keyOf("configmaps", "shop", "c"))
	list := func(key inventory.Key, selector labels.Set) func(*inventory.Inventory) {
		return func(run *inventory.Inventory) { run.Ask(inventory.Query{Key: key, Selector: selector.AsSelector()}) }
	}
	for name, c := range map[string]struct {
		request func(*inventory.Inventory)
		want    bool
	}{
		"any request by name":      {func(run *inventory.Inventory) { run.Touch(inventory.Address{Key: child.Key}) }, true},
		"a list of its namespace":  {list(keyOf("configmaps", "shop", ""), nil), true},
		"a list of all namespaces": {list(keyOf("configmaps", "", ""), child.object.Labels), true},
		"a list of other labels":   {list(keyOf("configmaps", "shop", ""), labels.Set{"a": "b"}), false},
		"a list elsewhere":         {list(keyOf("configmaps", "other", ""), nil), false},
		"a list of another kind":   {list(keyOf("secrets", "shop", ""), nil), false},
	} {
		var run inventory.Inventory
		if c.request(&run); isInUse(child, run) != c.want {
			t.Errorf("%s: want %t", name, c.want)
		}
	}
}

func TestARunThatTouchedOnlyItsOwnerAndEventsIsInDoubt(t *testing.T) {
	run := inventory.Inventory{Owner: mark.Owner}
	wrote := func(key inventory.Key, uid types.UID) string {
		run.Wrote(inventory.Address{Key: key}, &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{UID: uid}}, false, "")
		return doubtAbout(run, "")
	}
	if wrote(keyOf("sites.x.io", "shop", "web"), mark.Owner.UID) == "" || wrote(keyOf("events", "shop", "e"), "e") == "" {
		t.Error("no doubt yet")
	}
	if doubt := wrote(keyOf("secrets", "shop", "s"), "s"); doubt != "" {
		t.Error(doubt)
	}
}

func TestForgedPlacesAreLeftOut(t *testing.T) {
	got := parsePlaces("Secret/other,../../x,Pod/a/b,,Deployment.apps,Pod/a b,Secret/other,ConfigMap?x=1").String()
	if got != "Deployment.apps,Secret/other" {
		t.Error(got)
	}
}
