package check

import (
	"fmt"
	"testing"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
)

func TestAProjectPassesUntilItNamesAnUnknownModule(t *testing.T) {
	tc.NeedsTools(t)
	t.Chdir(tc.Folder(t, map[string]string{
		"watches.yaml":              "- {version: v1, kind: A, role: good}",
		"other.yaml":                "- {version: v1, kind: A, role: bad}",
		"roles/good/tasks/main.yml": "- ping:",
		"roles/bad/tasks/main.yml":  "- pong:",
	}))
	tc.Must(t, Run(t.Context(), []string{"--engine=process"}))
	tc.Contains(t, fmt.Sprint(Run(t.Context(), []string{"--engine=process", "--watches-file=other.yaml"})), "no module pong")
}
