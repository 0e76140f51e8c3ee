package ansible

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/playloop-io/playloop/internal/text"
)

const maxDepth = 100

// A first line of "#jinja2:" would choose other delimiters.
var jinjaInKey = regexp.MustCompile(`\{[{%#]|^#jinja2:`)

// encoder turns decoded JSON into variables that Ansible takes as data.
type encoder struct {
	// trusted leaves strings unmarked, so that they are templates.
	trusted bool
	// evaluatesKeys is true before ansible-core 2.19, where dict2items turns a key, which cannot be marked, into a template.
	evaluatesKeys bool

	// refused has what was left out, and warnings what was passed with a loss.
	refused  []*RefusedError
	warnings []string
}

// decoded returns value as encoding/json sees it, with numbers exact.
func decoded(value any) (fields map[string]any, err error) {
	encoded, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	decoder := json.NewDecoder(bytes.NewReader(encoded))
	decoder.UseNumber()
	err = decoder.Decode(&fields)
	return fields, err
}

// fields encodes a map at the given depth. Rename, if not nil, applies to its keys at every depth.
func (e *encoder) fields(in map[string]any, path string, depth int, rename func(string) string) map[string]any {
	out := make(map[string]any, len(in))
	for _, key := range slices.Sorted(maps.Keys(in)) {
		name, where := key, strings.TrimPrefix(path+"."+key, ".")
		if rename != nil {
			name = rename(key)
		}
		if reason := e.refusal(key, name); reason != "" {
			e.refused = append(e.refused, &RefusedError{Path: path, Key: key, Reason: reason})
			continue
		}
		_, taken := out[name]
		if _, spelledSo := in[name]; name != key && (taken || spelledSo && rename(name) == name) {
			e.warnings = append(e.warnings, fmt.Sprintf("%s is left out, since another key also becomes the variable %s: remove one of them", short(where), short(name)))
			continue
		}
		out[name] = e.value(in[key], where, depth+1, rename)
	}
	return out
}

func (e *encoder) value(in any, path string, depth int, rename func(string) string) any {
	switch in := in.(type) {
	case string:
		if e.trusted {
			return in
		}
		return map[string]any{"__ansible_unsafe": in}
	case map[string]any:
		if e.tooDeep(path, depth) {
			return nil
		}
		return e.fields(in, path, depth, rename)
	case []any:
		if e.tooDeep(path, depth) {
			return nil
		}
		out := make([]any, len(in))
		for i, item := range in {
			out[i] = e.value(item, fmt.Sprintf("%s[%d]", path, i), depth+1, rename)
		}
		return out
	}
	return in
}

func (e *encoder) tooDeep(path string, depth int) bool {
	if depth > maxDepth {
		e.refused = append(e.refused, &RefusedError{Path: path, Reason: fmt.Sprintf("is nested deeper than the limit of %d levels: flatten it", maxDepth)})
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

func short(name string) string { return text.Cut(name, 200) }
