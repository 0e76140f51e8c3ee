package diff

import (
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/playloop-io/playloop/events"
	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
)

func TestAManifestAsPeopleSaveIt(t *testing.T) {
	const clean = "apiVersion: v1\nkind: A\nmetadata:\n  name: é\n"
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	for content, want := range map[string]string{
		clean: "é", utf16: "é", "\uFEFF" + strings.ReplaceAll(clean, "\n", "\r\n"): "é", "# c\n---\n" + clean + "---\n" + clean + "---\n": "éé",
		`{"apiVersion": "v1", "kind": "A", "metadata": {"name": "é"}}`:                                                                        "é",
		"apiVersion: v1\nkind: List\nitems: [{apiVersion: v1, kind: A, metadata: {name: a}}, {apiVersion: v1, kind: B, metadata: {name: b}}]": "ab",
		strings.ReplaceAll(clean+"---\n"+clean, "\n", "\r"):                                                                                   "éé",
		"# nothing\n": "", "kind: A": "document 1 needs", "- a": "document 1 needs", "a: [": "not valid YAML",
	} {
		objects, err := readManifest(filepath.Join(tc.Folder(t, map[string]string{"f": content}), "f"))
		got := ""
		for _, obj := range objects {
			got += obj.GetName()
		}
		if got != want && (err == nil || !strings.Contains(err.Error(), want)) {
			t.Errorf("%q gave %q and %v, want %q", content, got, err, want)
		}
	}
}

func TestTheManifestsInAFolder(t *testing.T) {
	dir := tc.Folder(t, map[string]string{
		"a.yaml": "", "b.JSON": "", "README.md": "", ".hidden.yaml": "", "kustomization.yaml": "", "only/deep/c.yml": "",
	})
	for recursive, want := range map[bool]string{false: "/a.yaml /b.JSON", true: "/a.yaml /b.JSON /only/deep/c.yml"} {
		files, err := manifestsIn(dir, recursive)
		tc.Must(t, err)
		tc.Equal(t, strings.ReplaceAll(strings.Join(files, " "), dir, ""), want)
	}
	_, err := manifestsIn(filepath.Join(dir, "only"), false)
	tc.Contains(t, err, "add -R")
}

func TestProgressKeepsTheLastLineOfATerminal(t *testing.T) {
	for isLive, want := range map[bool]string{
		true:  "|Previewed 1 of 2 objects|Warning: kept\n|Previewed 1 of 2 objects|",
		false: "Warning: kept\n",
	} {
		var out strings.Builder
		shown := &progress{out: &out, isLive: isLive, total: 2}
		shown.advance(1)
		shown.Handle(t.Context(), events.Warning{Message: "kept"})
		shown.clear()
		tc.Equal(t, strings.ReplaceAll(out.String(), eraseLine, "|"), want)
	}
}
