package watches

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
	"github.com/playloop-io/playloop/runner"
)

func TestArtifactsAreSavedWhileOtherRunsRemoveEmptyFolders(t *testing.T) {
	temp := t.TempDir()
	t.Setenv("TMPDIR", temp)
	for i := 0; i < 300 && !t.Failed(); i++ {
		var saved atomic.Bool
		var other sync.WaitGroup
		namespace := filepath.Join(temp, "ansible-operator/runner", tc.Group, "v1/Widget", fmt.Sprint(i))
		other.Go(func() {
			for !saved.Load() && os.Remove(namespace) != nil { //nolint:revive // it has to catch the folder empty
			}
		})
		if err := saveArtifacts(runner.Request{Object: tc.Widget(fmt.Sprint(i), "w", nil)}, nil, 1); err != nil {
			t.Error(err)
		}
		saved.Store(true)
		other.Wait()
	}
}
