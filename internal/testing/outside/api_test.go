package outside

import (
	"flag"
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"testing"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
)

// apiRecord has a line for each thing that a program may rely on. A line goes only with its step in CHANGELOG.md.
const apiRecord = "testdata/api.txt"

var recordAPI = flag.Bool("record-api", false, "add what is new in the Go API to "+apiRecord)

func TestTheAPIKeepsItsRecord(t *testing.T) {
	content, err := os.ReadFile(apiRecord)
	tc.Must(t, err)
	recorded := strings.FieldsFunc(string(content), func(r rune) bool { return r == '\n' })
	var current []string
	for _, pkg := range publicPackages(t) {
		current = append(current, describeAPI(pkg)...)
	}
	broken, added := without(recorded, current), without(current, recorded)
	switch {
	case len(broken) > 0:
		t.Errorf("programs may rely on these, so bring them back, or delete their lines and put the upgrade step into CHANGELOG.md:\n%s", strings.Join(broken, "\n"))
	case *recordAPI:
		slices.Sort(current)
		tc.Must(t, os.WriteFile(apiRecord, []byte(strings.Join(current, "\n")+"\n"), 0o644))
	case len(added) > 0:
		t.Errorf("these are new. If they can be kept for ever, run make api-record:\n%s", strings.Join(added, "\n"))
	}
}

func TestTheRecordShowsEachKindOfBreak(t *testing.T) {
	for _, c := range []struct {
		before, after string
		breaks        bool
	}{
		{"func F(a int)", "func F(b int)", false},
		{"func F(int)", "func F(int, ...int)", true},
		{"func F[T any](T) {}", "func F[T comparable](T) {}", true},
		{"func F()", "func G()", true},
		{"type S struct{ A int }", "type S struct{ A, B int }", false},
		{"type S struct{ A int }", "type S struct{ A int64 }", true},
		{"type S struct{ A int }", "type S struct{ A int; b []int }", true},
		{"type S struct{ s }; type s struct{ A int }", "type S struct{ s }; type s struct{}", true},
		{"type I interface{ M() }", "type I interface{ M(); N() }", true},
		{"type N int; func (N) M()", "type N int; func (*N) M()", true},
		{"type N int", "type N string", true},
		{"const C = 1", "const C = 2", true},
		{"var V int", "const V int = 0", true},
	} {
		describe := func(source string) []string {
			files := token.NewFileSet()
			file, err := parser.ParseFile(files, "", "package p; "+source, 0)
			tc.Must(t, err)
			pkg, err := (&types.Config{IgnoreFuncBodies: true}).Check("p", files, []*ast.File{file}, nil)
			tc.Must(t, err)
			return describeAPI(pkg)
		}
		if broken := without(describe(c.before), describe(c.after)); (len(broken) > 0) != c.breaks {
			t.Errorf("from %q to %q, these are lost: %q", c.before, c.after, broken)
		}
	}
}

func without(lines, others []string) []string {
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(others, line) })
}

func publicPackages(t *testing.T) (public []*types.Package) {
	list := exec.CommandContext(t.Context(), "go", "list", "-export", "-f", "{{.ImportPath}} {{.Export}}", "./...")
	list.Dir = root
	out, err := list.Output()
	tc.Must(t, err)
	for line := range strings.Lines(string(out)) {
		name, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		if !strings.Contains(name, "/internal/") && !strings.Contains(name, "/examples/") {
			open := func(string) (io.ReadCloser, error) { return os.Open(file) }
			pkg, err := importer.ForCompiler(token.NewFileSet(), "gc", open).Import(name)
			tc.Must(t, err)
			public = append(public, pkg)
		}
	}
	return public
}

// describeAPI writes an interface on one line, so that a new method counts as a break, and a struct on many.
func describeAPI(pkg *types.Package) (lines []string) {
	say := func(format string, args ...any) {
		lines = append(lines, strings.TrimPrefix(pkg.Path(), "github.com/playloop-io/playloop/")+": "+fmt.Sprintf(format, args...))
	}
	show := func(t types.Type) string { return typeText(t, pkg) }
	var fields func(string, *types.Struct)
	fields = func(name string, of *types.Struct) {
		for field := range of.Fields() {
			inner, isStruct := field.Type().Underlying().(*types.Struct)
			switch {
			case field.Exported() && field.Embedded():
				say("type %s embeds %s", name, show(field.Type()))
			case field.Exported():
				say("type %s field %s %s", name, field.Name(), show(field.Type()))
			case field.Embedded() && isStruct:
				fields(name, inner)
			}
		}
	}
	for _, name := range slices.DeleteFunc(pkg.Scope().Names(), func(name string) bool { return !token.IsExported(name) }) {
		switch obj := pkg.Scope().Lookup(name).(type) {
		case *types.Const:
			say("const %s %s = %s", name, show(obj.Type()), obj.Val().ExactString())
		case *types.Var:
			say("var %s %s", name, show(obj.Type()))
		case *types.Func:
			say("func %s%s", name, strings.TrimPrefix(show(obj.Type()), "func"))
		case *types.TypeName:
			name = show(obj.Type()) // with its type parameters
			if of, isStruct := obj.Type().Underlying().(*types.Struct); isStruct {
				say("type %s struct", name)
				if fields(name, of); types.Comparable(of) {
					say("type %s comparable", name)
				}
			} else {
				say("type %s %s", name, show(obj.Type().Underlying()))
			}
			ofValue := types.NewMethodSet(obj.Type())
			for method := range types.NewMethodSet(types.NewPointer(obj.Type())).Methods() {
				receiver := "*" + name
				if ofValue.Lookup(method.Obj().Pkg(), method.Obj().Name()) != nil {
					receiver = name
				}
				if method.Obj().Exported() {
					say("type %s method (%s) %s%s", name, receiver, method.Obj().Name(), strings.TrimPrefix(show(method.Type()), "func"))
				}
			}
		}
	}
	return lines
}

// typeText leaves out the names of parameters, which no program relies on.
func typeText(t types.Type, home *types.Package) string {
	list := func(tuple *types.Tuple) (texts []string) {
		for v := range tuple.Variables() {
			texts = append(texts, typeText(v.Type(), home))
		}
		return texts
	}
	switch t := t.(type) {
	case *types.Signature:
		var generics []string
		for param := range t.TypeParams().TypeParams() {
			generics = append(generics, fmt.Sprintf("[%s %s]", param, typeText(param.Constraint(), home)))
		}
		params, results := list(t.Params()), strings.Join(list(t.Results()), ", ")
		if last := len(params) - 1; t.Variadic() {
			params[last] = "..." + strings.TrimPrefix(params[last], "[]")
		}
		if t.Results().Len() > 1 {
			results = "(" + results + ")"
		}
		return strings.TrimSpace(fmt.Sprintf("func%s(%s) %s", strings.Join(generics, ""), strings.Join(params, ", "), results))
	case *types.Interface:
		var methods []string
		for method := range t.Methods() {
			methods = append(methods, method.Name()+strings.TrimPrefix(typeText(method.Type(), home), "func"))
		}
		if t.IsMethodSet() {
			return "interface{" + strings.Join(methods, "; ") + "}"
		}
	}
	return types.TypeString(t, func(other *types.Package) string {
		switch {
		case other == home:
			return ""
		case other.Name() == "v1":
			return path.Base(path.Dir(other.Path())) + "v1"
		}
		return other.Name()
	})
}
