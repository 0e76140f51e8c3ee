package manifests_test

import (
	"path/filepath"
	"strings"
	"testing"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/reconciler/internal/manifests"
)

func TestFindPassesOverWhatIsHiddenOrKustomizes(t *testing.T) {
	dir := tc.Folder(t, map[string]string{
		"a.yaml": "", "deep/b.JSON": "", "README.md": "", "kustomization.yaml": "", ".swap.yaml": "",
		".ipynb_checkpoints/a-checkpoint.yaml": "",
	})
	files, err := manifests.Find(dir)
	tc.Must(t, err)
	tc.Equal(t, strings.ReplaceAll(strings.Join(files, " "), dir, ""), "/a.yaml /deep/b.JSON")
}

func TestReadNamesTheDocumentAndQuotesNothingOfIt(t *testing.T) {
	content := "# a comment\n---\n- op: add\n---\napiVersion: v1\nkind: Secret\n---\nstringData: {password: hunter2}\n"
	_, err := manifests.Read(filepath.Join(tc.Folder(t, map[string]string{"f.yaml": content}), "f.yaml"))
	tc.Contains(t, err, "f.yaml, document 4: it is no Kubernetes object")
	if strings.Contains(err.Error(), "hunter2") {
		t.Errorf("the error quotes the Secret: %v", err)
	}
}

func TestOnlyAPatchIsPassedOver(t *testing.T) {
	list := `[{"apiVersion": "v1", "kind": "A", "metadata": {"name": "a"}}]`
	_, err := manifests.Read(filepath.Join(tc.Folder(t, map[string]string{"f.json": list}), "f.json"))
	tc.Contains(t, err, "document 1: it is no Kubernetes object")
}

func TestEachLineEndingGivesAllDocuments(t *testing.T) {
	for _, ending := range []string{"\n", "\r\n", "\r"} {
		content := strings.ReplaceAll("apiVersion: v1\nkind: A\n---\napiVersion: v1\nkind: B\n", "\n", ending)
		objects, err := manifests.Decode(strings.NewReader(content))
		tc.Must(t, err)
		tc.Equal(t, len(objects), 2)
	}
}

func TestAManifestPastTheLimitIsRefused(t *testing.T) {
	_, err := manifests.Decode(strings.NewReader(strings.Repeat("#", 64<<20+1)))
	tc.Contains(t, err, "over the limit of 64 MiB")
}

func TestASampleMayBeNamedLikeKustomize(t *testing.T) {
	dir := tc.Folder(t, map[string]string{"kustomizer.yaml": "", "kustomizeconfig.yaml": ""})
	files, err := manifests.Find(dir)
	tc.Must(t, err)
	tc.Equal(t, files, []string{filepath.Join(dir, "kustomizer.yaml")})
}
