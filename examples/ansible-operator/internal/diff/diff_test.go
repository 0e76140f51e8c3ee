package diff

import (
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
)

func TestAManifestAsPeopleSaveIt(t *testing.T) {
	const clean = "apiVersion: v1\nkind: A\nmetadata:\n  name: é\n"
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	for content, want := range map[string]string{
		clean: "é", utf16: "é", "\uFEFF" + strings.ReplaceAll(clean, "\n", "\r\n"): "é", "# c\n---\n" + clean + "---\n" + clean + "---\n": "éé",
		`{"apiVersion": "v1", "kind": "A", "metadata": {"name": "é"}}`: "é",
		"# nothing\n": "it has no object", "kind: A": "object 1 needs", "a: [": "not valid YAML",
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

func TestADiffIsColouredOnlyOnRequest(t *testing.T) {
	for colourful, want := range map[bool]string{true: "\x1b[32m+a: b\x1b[0m\n", false: "\n+a: b\n"} {
		var out strings.Builder
		printDiff(&out, []change{{Action: "create", After: map[string]any{"a": "b"}}}, colourful)
		tc.Contains(t, out.String(), want)
	}
}
