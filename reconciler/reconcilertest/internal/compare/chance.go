package compare

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Field is one value of one object.
type Field struct {
	Object Key
	Path   string
}

// Chance is what differs between clean runs: generated names and values. Objects are compared in its light.
type Chance struct {
	// fixed are the names that every clean run has, and prefixes begin the generated ones.
	fixed    map[Key]bool
	prefixes []Key
	// unsure are the objects that only some clean runs have.
	unsure map[Key]bool
	// generated are the fields whose values differ, and loose those whose keys do.
	generated map[Field]bool
	loose     []Field
	// sources are the generated values that hold no other. Fields that differ only in those are derived.
	sources []Field
	derived map[Field]bool
}

// Learn takes the same moment of two or more clean runs.
func Learn(clean ...Snapshot) *Chance {
	c := &Chance{
		fixed: map[Key]bool{}, unsure: map[Key]bool{}, generated: map[Field]bool{}, derived: map[Field]bool{},
	}
	c.learnNames(clean)
	var runs []map[Key]*Object
	for _, snapshot := range clean {
		runs = append(runs, c.index(snapshot))
	}
	for _, other := range runs[1:] {
		c.learnValues(runs[0], other)
		c.learnValues(other, runs[0])
	}
	c.learnDerived(runs)
	return c
}

func (c *Chance) learnNames(clean []Snapshot) {
	seen := map[Key]int{}
	for _, snapshot := range clean {
		for _, obj := range snapshot {
			seen[timelessKey(obj.Key)]++
		}
	}
	for key, times := range seen {
		c.fixed[key] = times >= len(clean)
	}
	for _, obj := range clean[0] {
		key, longest := timelessKey(obj.Key), -1
		for _, other := range slices.Concat(clean[1:]...) {
			otherKey := timelessKey(other.Key)
			if !c.fixed[key] && !c.fixed[otherKey] && otherKey != key && otherKey.Kind == key.Kind {
				longest = max(longest, sharedWords(key.Name, otherKey.Name))
			}
		}
		if longest >= 0 {
			c.prefixes = append(c.prefixes, Key{key.Kind, key.Name[:longest]})
		}
	}
	slices.SortStableFunc(c.prefixes, func(a, b Key) int { return len(b.Name) - len(a.Name) })
}

// sharedWords returns the length of the whole words with which both names begin.
func sharedWords(a, b string) int {
	same := 0
	for same < min(len(a), len(b)) && a[same] == b[same] {
		same++
	}
	return strings.LastIndexAny(a[:same], "-./") + 1
}

// Name returns the key under which an object is compared: a star stands for the generated part of its name.
func (c *Chance) Name(key Key) Key {
	key = timelessKey(key)
	if c.fixed[key] {
		return key
	}
	for _, prefix := range c.prefixes {
		if prefix.Kind == key.Kind && strings.HasPrefix(key.Name, prefix.Name) {
			return Key{key.Kind, prefix.Name + "*"}
		}
	}
	return key
}

// Find returns the first object that is compared under a name, or nil.
func (c *Chance) Find(snapshot Snapshot, name Key) *Object { return c.index(snapshot)[name] }

// index numbers the objects that share a name.
func (c *Chance) index(snapshot Snapshot) map[Key]*Object {
	objects, count := map[Key]*Object{}, map[Key]int{}
	for _, obj := range snapshot {
		name := c.Name(obj.Key)
		count[name]++
		if count[name] > 1 {
			name.Name += fmt.Sprintf(" (%d)", count[name])
		}
		objects[name] = obj
	}
	return objects
}

func (c *Chance) learnValues(one, other map[Key]*Object) {
	for key, obj := range one {
		if other[key] == nil {
			c.unsure[key] = true
			continue
		}
		for path, value := range obj.Fields {
			otherValue, found := other[key].Fields[path]
			if !found {
				c.loose = append(c.loose, Field{key, sharedParent(path, other[key])})
			} else if !alike(value, otherValue) {
				c.generated[Field{key, path}] = true
			}
		}
	}
}

// sharedParent returns the innermost map or list on a path that obj has too.
func sharedParent(path string, obj *Object) string {
	for parent := path; strings.ContainsAny(parent, ".["); {
		parent = parent[:strings.LastIndexAny(parent, ".[")]
		for other := range obj.Fields {
			if Under(other, parent) {
				return parent
			}
		}
	}
	return path
}

// minSource is the length from which a value is unlikely to be a part of another by chance.
const minSource = 8

// learnDerived finds the copies of generated values, such as a URL with a password, so that the rest is compared.
func (c *Chance) learnDerived(runs []map[Key]*Object) {
	candidates := slices.SortedFunc(maps.Keys(c.generated), func(a, b Field) int {
		return cmp.Or(
			len(valueAt(runs[0], a))-len(valueAt(runs[0], b)),
			secretsFirst(a)-secretsFirst(b),
			cmp.Compare(a.Object.String()+a.Path, b.Object.String()+b.Path),
		)
	})
	for _, field := range candidates {
		first := c.template(runs[0], field)
		differs := func(run map[Key]*Object) bool { return !alike(first, c.template(run, field)) }
		if !slices.ContainsFunc(runs[1:], differs) {
			c.derived[field] = true
		} else if len(first) >= minSource {
			c.sources = append(c.sources, field)
		}
	}
}

func secretsFirst(f Field) int {
	if f.Object.IsSecret(f.Path) {
		return 0
	}
	return 1
}

func valueAt(objects map[Key]*Object, f Field) string {
	if objects[f.Object] == nil {
		return ""
	}
	return objects[f.Object].Fields[f.Path]
}

// template returns a value with the name of each source in the place of its value.
func (c *Chance) template(objects map[Key]*Object, f Field) string {
	value := valueAt(objects, f)
	for _, source := range slices.Backward(c.sources) {
		if generated := valueAt(objects, source); len(generated) >= minSource {
			value = strings.ReplaceAll(value, generated, fmt.Sprintf("<%s %s>", source.Object, source.Path))
		}
	}
	return value
}

// Values returns the generated values in a snapshot, which may be passwords.
func (c *Chance) Values(snapshot Snapshot) (values []string) {
	objects := c.index(snapshot)
	for _, source := range c.sources {
		values = append(values, valueAt(objects, source))
	}
	return values
}

func (c *Chance) isLoose(f Field) bool {
	return slices.ContainsFunc(c.loose, func(parent Field) bool {
		return parent.Object == f.Object && Under(f.Path, parent.Path)
	})
}

// alike reports values that differ at most in the time of their making, or in the order of a list.
func alike(a, b string) bool {
	if a == b {
		return true
	}
	a, b = timeless(a), timeless(b)
	if !strings.HasPrefix(a, "[") || !strings.HasPrefix(b, "[") {
		return a == b
	}
	items := func(list string) []string {
		return slices.Sorted(strings.SplitSeq(strings.Trim(list, "[]"), ","))
	}
	return slices.Equal(items(a), items(b))
}

var (
	dateAndTime = regexp.MustCompile(`(20\d\d)-?(\d\d)-?(\d\d)([Tt _-]?\d\d[:.-]?\d\d[\d:.]*[Zz]?)?`)
	epochTime   = regexp.MustCompile(`\b\d{10}(\d{3}|\d{6}|\d{9}|\.\d+)?\b`)
)

// timeless takes the present time out of a text. Two clean runs may well end in the same second.
func timeless(text string) string {
	const placeholder = "<time>"
	isNow := func(t time.Time) bool { return time.Since(t).Abs() < 48*time.Hour }
	text = dateAndTime.ReplaceAllStringFunc(text, func(found string) string {
		parts := dateAndTime.FindStringSubmatch(found)
		day, err := time.Parse("20060102", parts[1]+parts[2]+parts[3])
		if err != nil || !isNow(day) {
			return found
		}
		return placeholder
	})
	return epochTime.ReplaceAllStringFunc(text, func(found string) string {
		seconds, _ := strconv.ParseInt(found[:10], 10, 64) // the pattern has only digits there
		if !isNow(time.Unix(seconds, 0)) {
			return found
		}
		return placeholder
	})
}

func timelessKey(key Key) Key { return Key{key.Kind, timeless(key.Name)} }

// HasTime reports a value with the present time in it.
func HasTime(value string) bool { return timeless(value) != value }
