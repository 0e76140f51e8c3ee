package command_test

import (
	"os"
	"testing"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/runner/command"
)

func TestARevisionFollowsTheScript(t *testing.T) {
	dir := tc.Folder(t, map[string]string{"work.sh": "true"})
	tc.Must(t, os.Chmod(dir+"/work.sh", 0o700))
	for _, c := range []*command.Command{{Path: "sh", Args: []string{"work.sh", "."}, Dir: dir}, {Path: dir + "/work.sh"}} {
		before := c.Revision()
		tc.Must(t, os.WriteFile(dir+"/left-by-a-run", []byte(before), 0o600))
		tc.Equal(t, c.Revision(), before)
		tc.Must(t, os.WriteFile(dir+"/work.sh", []byte(before), 0o700))
		if c.Revision() == before {
			t.Errorf("an edit of the script makes no difference to %s", c.Path)
		}
	}
}
