package compare

import (
	"cmp"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/types"
)

// Way is how an object differs.
type Way int

// The last two are seen only within one life of an object.
const (
	Missing   Way = iota // only the first snapshot has it
	Extra                // only the second has it
	Differs              // in one field
	Recreated            // it has a new UID
	Restarted            // none of its Pods is left
)

// Difference is one thing in which two snapshots differ.
type Difference struct {
	Way Way
	// Field has the name under which the object is compared, and a path only for Differs.
	Field
	// Source is the object. It is from the second snapshot, unless it is missing there.
	Source *Object
	// First and Second are the field's values, or nil where it is absent.
	First, Second *string
	// Generated means that the values are random, and may be passwords.
	Generated bool
}

// IsNewValue reports a generated value that another has taken the place of. A copy of one does not count, nor a time.
func (c *Chance) IsNewValue(d Difference) bool {
	return d.Generated && !c.derived[d.Field] && d.First != nil && d.Second != nil && !alike(*d.First, *d.Second)
}

// Diff compares the ends of two separate lives, and leaves out what differs by chance.
func (c *Chance) Diff(want, got Snapshot) (all []Difference) {
	wanted, found := c.index(want), c.index(got)
	for _, d := range pairs(wanted, found, func(key Key) Key { return key }) {
		d.Generated = c.generated[d.Field]
		switch {
		case d.Way != Differs && c.unsure[d.Object]:
			continue
		case d.Way != Differs:
		case d.First == nil || d.Second == nil:
			if c.isLoose(d.Field) {
				continue
			}
		case c.derived[d.Field]:
			d.First, d.Second = new(c.template(wanted, d.Field)), new(c.template(found, d.Field))
			if alike(*d.First, *d.Second) {
				continue
			}
		case d.Generated && (*d.First == "") == (*d.Second == ""), alike(*d.First, *d.Second):
			continue
		}
		all = append(all, d)
	}
	return all
}

// Changes compares two moments of one life, in which nothing differs by chance.
func (c *Chance) Changes(before, after Snapshot) []Difference {
	earlier, later := byKey(before), byKey(after)
	all := pairs(earlier, later, c.Name)
	for i := range all {
		all[i].Generated = c.generated[all[i].Field]
	}
	for _, obj := range after {
		old := earlier[obj.Key]
		switch {
		case old == nil:
		case old.Raw.GetUID() != obj.Raw.GetUID():
			all = append(all, Difference{Way: Recreated, Field: Field{Object: c.Name(obj.Key)}, Source: obj})
		case len(old.Pods) > 0 && len(obj.Pods) > 0 && !shareAny(old.Pods, obj.Pods):
			all = append(all, Difference{Way: Restarted, Field: Field{Object: c.Name(obj.Key)}, Source: obj})
		}
	}
	return all
}

func shareAny(a, b []types.UID) bool {
	return slices.ContainsFunc(a, func(uid types.UID) bool { return slices.Contains(b, uid) })
}

func byKey(snapshot Snapshot) map[Key]*Object {
	objects := map[Key]*Object{}
	for _, obj := range snapshot {
		objects[obj.Key] = obj
	}
	return objects
}

// pairs returns every difference, in a fixed order.
func pairs(first, second map[Key]*Object, name func(Key) Key) (all []Difference) {
	either := maps.Clone(first)
	maps.Copy(either, second)
	byName := func(a, b Key) int { return cmp.Compare(a.String(), b.String()) }
	for _, key := range slices.SortedFunc(maps.Keys(either), byName) {
		d := Difference{Field: Field{Object: name(key)}, Source: either[key]}
		switch {
		case either[key].Existed && (first[key] == nil || second[key] == nil):
		case second[key] == nil:
			d.Way = Missing
			all = append(all, d)
		case first[key] == nil:
			d.Way = Extra
			all = append(all, d)
		default:
			for _, path := range ChangedPaths(first[key], second[key]) {
				d.Way, d.Path = Differs, path
				d.First, d.Second = first[key].Value(path), second[key].Value(path)
				all = append(all, d)
			}
		}
	}
	return all
}

// ChangedPaths returns the fields in which two objects are not the same.
func ChangedPaths(a, b *Object) (paths []string) {
	either := maps.Clone(a.Fields)
	maps.Copy(either, b.Fields)
	for _, path := range slices.Sorted(maps.Keys(either)) {
		one, inA := a.Fields[path]
		other, inB := b.Fields[path]
		if one != other || inA != inB {
			paths = append(paths, path)
		}
	}
	return paths
}

// Value returns a field, or nil if it is absent.
func (o *Object) Value(path string) *string {
	if value, found := o.Fields[path]; found {
		return &value
	}
	return nil
}

// Alike reports two values that are both absent, or that differ at most in a time or in the order of a list.
func Alike(a, b *string) bool {
	if a == nil || b == nil {
		return a == b
	}
	return alike(*a, *b)
}
