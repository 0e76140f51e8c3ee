package ansible

import (
	"bytes"
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/playloop-io/playloop/internal/text"
)

const (
	maxDepth = 100
	// maxNotes bounds the refusals, and the warnings. Each spells out a path, which can be as long as the object.
	maxNotes = 10
)

// A first line of "#jinja2:" would choose other delimiters.
var jinjaInKey = regexp.MustCompile(`\{[{%#]|^#jinja2:`)

// encoder turns decoded JSON into variables that Ansible takes as data. It writes JSON as it goes, since
// a tree with a map around each string would take many times the object's memory.
type encoder struct {
	// trusted leaves strings unmarked, so that they are templates.
	trusted bool
	// evaluatesKeys is true before ansible-core 2.19, where dict2items turns a key, which cannot be marked, into a template.
	evaluatesKeys bool

	// refused has what was left out, and warnings what was passed with a loss.
	refused  []*RefusedError
	warnings []string

	// path leads to the value in hand, by keys (strings) and indexes (ints).
	path []any
}

// decoded returns value as encoding/json sees it, with numbers exact. The result may be value's own: do not change it.
func decoded(value any) (fields map[string]any, err error) {
	if object, ok := value.(*unstructured.Unstructured); ok && object != nil && isPlainJSON(object.Object, maxDepth) {
		return object.Object, nil // a copy takes ten times the size of its JSON
	}
	encoded, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	decoder := json.NewDecoder(bytes.NewReader(encoded))
	decoder.UseNumber()
	err = decoder.Decode(&fields)
	return fields, err
}

// isPlainJSON is false for what Go code may have put into an object, such as a []string, whose text would go unmarked.
func isPlainJSON(value any, levels int) bool {
	var inner iter.Seq[any]
	switch value := value.(type) {
	case nil, string, bool, int64:
		return true
	case float64:
		return !math.IsNaN(value) && !math.IsInf(value, 0)
	case map[string]any:
		if value != nil {
			inner = maps.Values(value)
		}
	case []any:
		if value != nil {
			inner = slices.Values(value)
		}
	}
	if inner == nil || levels == 0 {
		return false
	}
	for item := range inner {
		if !isPlainJSON(item, levels-1) {
			return false
		}
	}
	return true
}

// fields encodes each value of a map at the given depth, as a json.RawMessage.
// Rename, if not nil, applies to its keys at every depth.
func (e *encoder) fields(in map[string]any, path string, depth int, rename func(string) string) map[string]any {
	e.path = []any{path}
	out := make(map[string]any, len(in))
	for name, value := range e.entries(in, rename) {
		out[name] = json.RawMessage(e.appendValue(nil, value, depth+1, rename))
	}
	return out
}

// entries yields what may be passed of a map, by the name that it gets. Meanwhile the path ends in its key.
func (e *encoder) entries(in map[string]any, rename func(string) string) iter.Seq2[string, any] {
	return func(yield func(string, any) bool) {
		taken := map[string]bool{}
		for _, key := range slices.Sorted(maps.Keys(in)) {
			name := key
			if rename != nil {
				name = rename(key)
			}
			if reason := e.refusal(key, name); reason != "" {
				e.refuse(key, reason)
				continue
			}
			e.path = append(e.path, key)
			if _, spelledSo := in[name]; name != key && (taken[name] || spelledSo && rename(name) == name) {
				e.warnOfClash(e.place, name)
			} else {
				taken[name] = true
				if !yield(name, in[key]) {
					return
				}
			}
			e.path = e.path[:len(e.path)-1]
		}
	}
}

func (e *encoder) appendValue(out []byte, in any, depth int, rename func(string) string) []byte {
	switch in := in.(type) {
	case string:
		if !e.trusted {
			return append(appendJSON(append(out, `{"__ansible_unsafe":`...), in), '}')
		}
	case map[string]any:
		if e.tooDeep(depth) {
			return appendJSON(out, nil)
		}
		out = append(out, '{')
		for name, value := range e.entries(in, rename) {
			out = append(e.appendValue(append(appendJSON(out, name), ':'), value, depth+1, rename), ',')
		}
		return append(bytes.TrimSuffix(out, []byte(",")), '}')
	case []any:
		if e.tooDeep(depth) {
			return appendJSON(out, nil)
		}
		out = append(out, '[')
		for i, item := range in {
			e.path = append(e.path, i)
			out = append(e.appendValue(out, item, depth+1, rename), ',')
			e.path = e.path[:len(e.path)-1]
		}
		return append(bytes.TrimSuffix(out, []byte(",")), ']')
	}
	return appendJSON(out, in)
}

func appendJSON(out []byte, scalar any) []byte {
	encoded, _ := json.Marshal(scalar) // it came from JSON
	return append(out, encoded...)
}

// pieces returns the JSON of what fields gave, or of a map of such, without copying it.
func pieces(encoded any) [][]byte {
	fields, isMap := encoded.(map[string]any)
	if !isMap {
		return [][]byte{encoded.(json.RawMessage)}
	}
	out, comma := [][]byte{[]byte("{")}, ""
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		out, comma = append(out, append(appendJSON([]byte(comma), name), ':')), ","
		out = append(out, pieces(fields[name])...)
	}
	return append(out, []byte("}"))
}

func (e *encoder) tooDeep(depth int) bool {
	if depth > maxDepth {
		e.refuse("", fmt.Sprintf("is nested deeper than the limit of %d levels: flatten it", maxDepth))
	}
	return depth > maxDepth
}

func (e *encoder) refusal(key, name string) string {
	switch {
	case strings.HasPrefix(key, "__ansible_"), strings.HasPrefix(name, "__ansible_"):
		return "would be read by Ansible as an instruction, since it begins with __ansible_: rename it"
	case e.evaluatesKeys && !e.trusted && jinjaInKey.MatchString(key):
		return "holds Jinja delimiters, which ansible-core before 2.19 could evaluate: rename it"
	}
	return ""
}

func (e *encoder) refuse(key, reason string) {
	if len(e.refused) < maxNotes {
		e.refused = append(e.refused, &RefusedError{Path: e.place(), Key: key, Reason: reason})
	}
}

// warnOfClash asks for the place only if there is room for a warning, since a place can be long.
func (e *encoder) warnOfClash(place func() string, name string) {
	if len(e.warnings) < maxNotes {
		e.warnings = append(e.warnings, fmt.Sprintf(
			"%s is left out, since another key also becomes the variable %s: remove one of them",
			short(place()), short(name)))
	}
}

// place spells out the path, as in "spec.env[2]".
func (e *encoder) place() string {
	var place strings.Builder
	for _, step := range e.path {
		switch step := step.(type) {
		case int:
			fmt.Fprintf(&place, "[%d]", step)
		case string:
			if place.Len() > 0 {
				place.WriteByte('.')
			}
			place.WriteString(step)
		}
	}
	return place.String()
}

func short(name string) string { return text.Cut(name, 200) }
