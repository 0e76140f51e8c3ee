// Package declared tells which keys of a spec the author of its kind has declared, in a Go type or in a schema.
package declared

import (
	"cmp"
	"reflect"
	"strings"
)

// Keys is a set of top-level keys of a spec.
type Keys map[string]bool

// InGoType returns the fields of the spec of obj. An unstructured object has none, and nor has a spec that is a map.
func InGoType(obj any) Keys {
	keys := Keys{}
	for key := range jsonFields(jsonFields(reflect.TypeOf(obj))["spec"]) {
		keys[key] = true
	}
	return keys
}

// jsonFields returns the type of each field of a struct, by its name in JSON.
func jsonFields(t reflect.Type) map[string]reflect.Type {
	for t != nil && t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if t == nil || t.Kind() != reflect.Struct {
		return nil
	}
	fields := map[string]reflect.Type{}
	for field := range t.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		switch {
		case name == "-":
		case name == "" && field.Anonymous:
			for inner, innerType := range jsonFields(field.Type) {
				fields[inner] = cmp.Or(fields[inner], innerType) // the outer struct's own field wins
			}
		case field.IsExported():
			fields[cmp.Or(name, field.Name)] = field.Type
		}
	}
	return fields
}
