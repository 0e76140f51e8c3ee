package ansible

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/playloop-io/playloop/internal/speckeys"
)

type fataler interface{ Fatalf(string, ...any) }

// unmarked undoes the encoding, and fails at anything that Ansible could evaluate.
func unmarked(t fataler, value any) any {
	switch value := value.(type) {
	case json.RawMessage:
		field, err := decoded(map[string]any{"": value})
		if err != nil {
			t.Fatalf("%s is no JSON: %v", value, err)
		}
		return unmarked(t, field[""])
	case string:
		t.Fatalf("%q is not marked", value)
	case []any:
		out := make([]any, len(value))
		for i, item := range value {
			out[i] = unmarked(t, item)
		}
		return out
	case map[string]any:
		if text, marked := value["__ansible_unsafe"].(string); marked && len(value) == 1 {
			return text
		}
		out := map[string]any{}
		for key, item := range value {
			if strings.HasPrefix(key, "__ansible_") || strings.Contains(key, "{{") || strings.Contains(key, "{%") {
				t.Fatalf("the key %q got through", key)
			}
			out[key] = unmarked(t, item)
		}
		return out
	}
	return value
}

func checkEncoding(t fataler, in map[string]any) {
	e := &encoder{evaluatesKeys: true}
	if out := unmarked(t, e.fields(in, "spec", 1, nil)); len(e.refused) == 0 && len(in) > 0 && !cmp.Equal(out, any(in)) {
		t.Fatalf("changed without a refusal: %s", cmp.Diff(any(in), out))
	}
	unmarked(t, e.fields(in, "spec", 1, speckeys.SnakeCase))
}

func TestTextIsMarkedAndKeptInAnyShape(t *testing.T) {
	text := rapid.OneOf(rapid.String(), rapid.SampledFrom([]string{"", "{{ x }}", "{% x %}", "__ansible_unsafe", "--ansible-vault", "_Ansible_type", "aKey", "a_key"}))
	var value *rapid.Generator[any]
	inner := rapid.Deferred(func() *rapid.Generator[any] { return value })
	value = rapid.OneOf(text.AsAny(), rapid.Int64().AsAny(), rapid.Bool().AsAny(), rapid.SliceOfN(inner, 0, 2).AsAny(), rapid.MapOfN(text, inner, 0, 2).AsAny())
	rapid.Check(t, func(t *rapid.T) {
		in, err := decoded(rapid.MapOfN(text, value, 0, 4).Draw(t, "spec"))
		if err != nil {
			t.Fatal(err)
		}
		checkEncoding(t, in)
	})
}

func FuzzEncoder(f *testing.F) {
	f.Add(`{"a":["{{ x }}",{"__ansible_unsafe":"y"},9007199254740993],"":{"{{ k }}":null,"--ansible-vault":"v"}}`)
	f.Fuzz(func(t *testing.T, spec string) {
		if in, err := decoded(json.RawMessage(spec)); err == nil {
			checkEncoding(t, in)
		}
	})
}
