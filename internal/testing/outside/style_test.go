package outside

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"slices"
	"strings"
	"testing"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
)

// A reader takes the header of an if or a switch for a question, and overlooks what it changes.
func TestNoHeaderHidesASideEffect(t *testing.T) {
	checked := 0
	for _, file := range tracked(t, "*.go") {
		if strings.HasSuffix(file, "_test.go") {
			continue
		}
		checked++
		for _, place := range sideEffectsInHeaders(t, file, read(t, file)) {
			t.Errorf("%s: put the side effect in a statement of its own, before the if or the switch", place)
		}
	}
	if checked == 0 {
		t.Error("no file was checked")
	}
}

func TestWhatCountsAsASideEffectInAHeader(t *testing.T) {
	for header, want := range map[string]int{
		"if err := f(); err != nil {}":                  0,
		"if v, ok := m[k]; ok {}":                       0,
		"switch v := x.(type) {}":                       0,
		"if err := d.Decode(&v); err != nil {}":         0,
		"if ok && d.Decode(&v) == nil {}":               1,
		"switch { case json.Unmarshal(b, &v) != nil: }": 1,
		"if x.y = f(); ok {}":                           1,
		"if v, err = f(); err != nil {}":                1,
		"if n += 2; ok {}":                              1,
		"if n++; ok {}":                                 1,
		"if delete(m, k); ok {}":                        1,
		"if c <- v; ok {}":                              1,
		"if ok {} else if f(); ok {}":                   1,
		"switch f(); {}":                                1,
		"switch n = f(); v := x.(type) {}":              1,
		"go func() { if ok { if f(); ok {} } }() ":      1,
	} {
		if got := sideEffectsInHeaders(t, "f.go", "package p; func _() { "+header+" }"); len(got) != want {
			t.Errorf("%s gives %q", header, got)
		}
	}
}

// sideEffectsInHeaders returns the place of each header that visibly changes something: its statement
// does more than declare new variables, or its condition has a call fill in a variable.
func sideEffectsInHeaders(t *testing.T, name, source string) (places []string) {
	positions := token.NewFileSet()
	file, err := parser.ParseFile(positions, name, source, parser.SkipObjectResolution)
	tc.Must(t, err)
	for node := range ast.Preorder(file) {
		var statement ast.Stmt
		var conditions []ast.Expr
		switch node := node.(type) {
		case *ast.IfStmt:
			statement, conditions = node.Init, []ast.Expr{node.Cond}
		case *ast.SwitchStmt:
			statement = node.Init
		case *ast.TypeSwitchStmt:
			statement = node.Init
		case *ast.CaseClause:
			conditions = node.List
		}
		if statement != nil && !isDeclaration(statement) || slices.ContainsFunc(conditions, decodesIntoAVariable) {
			places = append(places, fmt.Sprintf("%s:%d", name, positions.Position(node.Pos()).Line))
		}
	}
	return places
}

func isDeclaration(statement ast.Stmt) bool {
	assignment, ok := statement.(*ast.AssignStmt)
	return ok && assignment.Tok == token.DEFINE
}

// decodesIntoAVariable goes by the usual names, since syntax alone cannot tell what a call changes.
func decodesIntoAVariable(condition ast.Expr) bool {
	for node := range ast.Preorder(condition) {
		method, ok := node.(*ast.SelectorExpr)
		if ok && slices.Contains([]string{"Unmarshal", "UnmarshalJSON", "Decode", "Into"}, method.Sel.Name) {
			return true
		}
	}
	return false
}
