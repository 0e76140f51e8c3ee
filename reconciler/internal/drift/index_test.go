package drift

import (
	"strconv"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/playloop-io/playloop/reconciler/internal/fingerprint"
	"github.com/playloop-io/playloop/reconciler/internal/finished"
	"github.com/playloop-io/playloop/reconciler/internal/inventory"
)

var child = inventory.Address{Key: inventory.Key{Resource: schema.GroupResource{Resource: "maps"}, Namespace: "ns", Name: "c"}}

func site(name string, uid types.UID) inventory.Owner {
	kind := schema.GroupVersionKind{Group: "x.io", Version: "v1", Kind: "Site"}
	return inventory.Owner{Kind: kind, Key: types.NamespacedName{Namespace: "ns", Name: name}, UID: uid}
}

var a, b, earlierA = site("a", "uid-a"), site("b", "uid-b"), site("a", "uid-earlier")

// world has one object, whose events reach the index only when the test delivers them.
type world struct {
	*index
	stored  *digest
	version int
	lagging []transition
	changes []string
}

func newWorld(r rules, owners ...inventory.Owner) *world {
	w := &world{stored: &digest{}}
	w.index = newIndex(r, &journal{}, func(c Change) {
		if c.StatusOnly {
			c.Cause.Reason = "status"
		}
		w.changes = append(w.changes, c.Owner.Name+" "+string(c.Cause.Reason))
	})
	d, _ := toDigest(&unstructured.Unstructured{Object: map[string]any{
		"kind": "Map", "metadata": map[string]any{"namespace": "ns", "name": "c", "uid": "uid-c", "resourceVersion": "0"},
	}})
	w.stored = d.(*digest)
	for _, owner := range owners {
		owner.Claim(&w.stored.ObjectMeta, "ns")
	}
	return w
}

func (w *world) change(edit func(*digest)) {
	w.version++
	next := w.stored.DeepCopyObject().(*digest)
	next.ResourceVersion = strconv.Itoa(w.version)
	edit(next)
	w.lagging, w.stored = append(w.lagging, transition{child.Resource, w.stored, next}), next
}

func (w *world) edit()       { w.change(func(d *digest) { d.content++ }) }
func (w *world) editStatus() { w.change(func(*digest) {}) }
func (w *world) terminate()  { w.change(func(d *digest) { d.DeletionTimestamp = &metav1.Time{} }) }
func (w *world) finish()     { w.change(func(d *digest) { d.outcome = &finished.Outcome{} }) }
func (w *world) remove()     { w.lagging = append(w.lagging, transition{child.Resource, w.stored, nil}) }

func (w *world) deliver() {
	for _, t := range w.lagging {
		w.observe(t)
	}
	w.lagging = nil
}

// session does with the index what a gateway's session does.
type session struct {
	*world
	follower  *follower
	inventory inventory.Inventory
}

func (w *world) run(owner inventory.Owner, steps ...func(*session)) {
	s := &session{w, w.open(owner), inventory.Inventory{Owner: owner}}
	for _, step := range steps {
		step(s)
	}
	w.close(s.follower, s.inventory, map[inventory.Key]bool{child.Key: true})
}

func (s *session) shown() *metav1.PartialObjectMetadata { return s.stored.DeepCopy() }

func read(s *session) {
	s.expect(s.follower, child.Key)
	s.inventory.Ask(inventory.Query{Key: child.Key, Selector: labels.Everything()})
	s.inventory.Read(child, s.shown())
	s.saw(s.follower, fingerprint.Version(s.stored.UID, s.stored.ResourceVersion))
}

func writeWith(beforeTheAnswer func(*world)) func(*session) {
	return func(s *session) {
		s.expect(s.follower, child.Key)
		defer s.journal.begin(child.Key)()
		s.edit()
		beforeTheAnswer(s.world)
		version := fingerprint.Version(s.stored.UID, s.stored.ResourceVersion)
		s.wrote(s.follower, version)
		s.journal.record(version, s.follower.uid)
		s.inventory.Wrote(child, s.shown(), false, "role")
	}
}

var write, overtakenWrite = writeWith(func(*world) {}), writeWith((*world).deliver)

func deleteIt(s *session) {
	s.terminate()
	s.wrote(s.follower, fingerprint.Deletion(s.stored.UID))
	s.inventory.Deleted(child, s.stored.UID)
}

func meanwhile(f func(*world)) func(*session) { return func(s *session) { f(s.world); s.deliver() } }

func TestWhoseChangeItWas(t *testing.T) {
	type owners = []inventory.Owner
	references := rules{Rules: Rules{References: true}}
	for reason, c := range map[string]struct {
		rules   rules
		owners  owners
		history func(*world)
		want    []string
	}{
		"an edit of a child is drift": {
			owners: owners{a}, history: func(w *world) { w.run(a, write); w.edit() }, want: []string{"a drift"},
		},
		"also if the last run did not touch it": {
			owners: owners{a}, history: func(w *world) { w.run(a); w.remove() }, want: []string{"a drift"},
		},
		"its status is not": {
			owners: owners{a}, history: func(w *world) { w.run(a, read); w.editStatus() }, want: []string{"a status"},
		},
		"own writes are not, early or late": {
			owners: owners{a}, history: func(w *world) { w.run(a, overtakenWrite, write); w.run(a); w.run(a) },
		},
		"an edit between own writes is": {
			owners: owners{a}, history: func(w *world) { w.run(a, write, meanwhile((*world).edit), write) }, want: []string{"a drift"},
		},
		"an own deletion is not": {
			owners: owners{a}, history: func(w *world) { w.run(a, deleteIt); w.remove() },
		},
		"unless the next run asks for it": {
			owners: owners{a}, history: func(w *world) { w.run(a, deleteIt); w.run(a, read); w.remove() }, want: []string{"a drift"},
		},
		"a namesake's child goes during the run": {
			owners: owners{earlierA}, history: func(w *world) { w.run(a, read, meanwhile((*world).remove)) }, want: []string{"a drift"},
		},
		"a namesake's child was only listed": {
			owners: owners{earlierA}, history: func(w *world) { w.run(a); w.edit(); w.remove() }, want: []string{"a drift"},
		},
		"of another's child that is only read, the end matters": {
			owners: owners{b}, history: func(w *world) { w.run(a, read); w.edit(); w.remove() }, want: []string{"a drift"},
		},
		"what was written stays followed while it is read": {
			history: func(w *world) { w.run(a, write); w.run(a, read); w.edit() }, want: []string{"a drift"},
		},
		"and no longer once it is dropped": {
			history: func(w *world) { w.run(a, write); w.run(a); w.edit() },
		},
		"two runs that own nothing do not answer each other": {
			history: func(w *world) { w.run(a, write); w.run(b, overtakenWrite); w.run(a, write) },
		},
		"an owner has the last word": {
			owners: owners{a}, history: func(w *world) { w.run(a, write); w.run(b, write); w.deliver(); w.run(a, write) },
			want: []string{"a drift"},
		},
		"without owners, nothing is a child": {
			rules: rules{ownedOnly: true}, history: func(w *world) { w.run(a, write); w.edit() },
		},
		"children can be ignored": {
			rules: rules{Rules: Rules{IgnoreChildren: true}}, owners: owners{a}, history: func(w *world) { w.run(a, write); w.edit() },
		},
		"references are off by default": {
			history: func(w *world) { w.run(a, read); w.edit(); w.remove() },
		},
		"a reference counts from the version that was read": {
			rules: references, history: func(w *world) { w.edit(); w.run(a, read); w.editStatus() }, want: []string{"a reference"},
		},
		"the removal of what has finished is neither drift nor a reference": {
			rules: references, owners: owners{a},
			history: func(w *world) {
				w.finish()
				w.deliver()
				w.run(a, read)
				w.terminate()
				w.editStatus()
				w.remove()
			},
		},
		"also if the run has found it terminating": {
			owners: owners{a}, history: func(w *world) { w.finish(); w.terminate(); w.deliver(); w.run(a, read); w.remove() },
		},
		"an edit of what has finished is drift": {
			owners: owners{a}, history: func(w *world) { w.finish(); w.deliver(); w.run(a, read); w.edit() }, want: []string{"a drift"},
		},
		"so is its end, if the run wants to replace it": {
			owners: owners{a}, history: func(w *world) { w.finish(); w.deliver(); w.run(a, deleteIt, read); w.remove() },
			want: []string{"a drift"},
		},
		"or if it has finished for a namesake": {
			owners: owners{earlierA}, history: func(w *world) { w.finish(); w.deliver(); w.run(a, read); w.remove() },
			want: []string{"a drift"},
		},
		"a forgotten owner hears nothing": {
			rules: references, history: func(w *world) { w.run(a, read, write); w.forget(a.Key); w.edit() },
		},
	} {
		w := newWorld(c.rules, c.owners...)
		c.history(w)
		w.deliver()
		if diff := cmp.Diff(c.want, w.changes); diff != "" {
			t.Errorf("%s (-want +got):\n%s", reason, diff)
		}
		w.forget(a.Key)
		if w.forget(b.Key); len(w.followers)+len(w.byKey) > 0 {
			t.Errorf("%s: %v is left", reason, w.byKey)
		}
	}
}

func TestTheRivalIsWhoWroteLast(t *testing.T) {
	entry := func(manager, second, subresource string) any {
		return map[string]any{"manager": manager, "time": "2026-01-01T00:00:0" + second + "Z", "subresource": subresource}
	}
	d, _ := toDigest(&unstructured.Unstructured{Object: map[string]any{"metadata": map[string]any{"managedFields": []any{
		entry("creator", "0", ""), entry("role", "1", ""), entry("scaler", "1", "scale"), entry("kubelet", "2", "status"),
	}}}})
	if diff := cmp.Diff([]string{"scaler"}, d.(*digest).rivals([]string{"role"})); diff != "" {
		t.Error(diff)
	}
}
