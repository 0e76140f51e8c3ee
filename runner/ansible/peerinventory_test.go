package ansible

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	tc "github.com/playloop-io/playloop/internal/testing/testcluster"
)

const widgetsFolder = "/runner/test.playloop.io/v1/Widget/"

func newTemp(t *testing.T) string {
	temp := t.TempDir()
	t.Setenv("TMPDIR", temp)
	return temp
}

func expectOnly(t *testing.T, dir string, want ...string) {
	t.Helper()
	var names []string
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	tc.Equal(t, names, want)
}

func TestThePeersInventoryPathForAnyName(t *testing.T) {
	temp, secret := newTemp(t), tc.Object("Secret", "n", "s", nil)
	secret.SetAPIVersion("v1")
	cases := map[client.Object]string{
		tc.Widget("n", "w", nil):                 widgetsFolder + "n/w",
		tc.Object("Gadget", "", "system:g", nil): "/runner/test.playloop.io/v1/Gadget/system:g",
		secret:                                   "/runner/v1/Secret/n/s",
		tc.Widget("n", "", nil):                  widgetsFolder + "n/_",
	}
	for _, name := range []string{"..", ".", "../../a", "/a", "{{ 6 * 7 }}", "a\x00", "a\n", strings.Repeat("a", 256)} {
		cases[tc.Widget(name, name, nil)] = widgetsFolder + "_*/_*"
	}
	for obj, want := range cases {
		file, remove, err := newPeerInventory(logr.Discard()).place(obj)
		tc.Must(t, err)
		if fits, _ := filepath.Match(temp+"/ansible-operator"+want+"/inventory/hosts", file); !fits {
			t.Errorf("%q has %s, want %s", obj.GetName(), file, want)
		}
		remove()
		expectOnly(t, temp)
	}
}

func TestThePeersInventoryLeavesAloneWhatIsInItsPlace(t *testing.T) {
	const peers = widgetsFolder + "n/w/inventory/hosts"
	theirs := tc.Folder(t, map[string]string{peers: "theirs"})
	for name, occupy := range map[string]func(top string) error{
		"a link":         func(top string) error { return os.Symlink(t.TempDir(), top) },
		"a file":         func(top string) error { return os.WriteFile(top, nil, 0o600) },
		"the peer's own": func(top string) error { return os.CopyFS(top, os.DirFS(theirs)) },
		"another user's": func(top string) error {
			if os.Geteuid() != 0 { // only root can give a folder away, and this one is as much out of reach
				return os.Mkdir(top, 0o500)
			}
			tc.Must(t, os.Mkdir(top, 0o777))
			return os.Chown(top, 12345, 12345)
		},
	} {
		t.Run(name, func(t *testing.T) {
			temp, warnings := newTemp(t), 0
			top := temp + "/ansible-operator"
			tc.Must(t, occupy(top))
			before, _ := os.ReadFile(top + peers)
			inventory := newPeerInventory(funcr.New(func(_, _ string) { warnings++ }, funcr.Options{}))
			for range 2 {
				file, remove, err := inventory.place(tc.Widget("n", "w", nil))
				tc.Must(t, err)
				if fits, _ := filepath.Match(temp+"/playloop-*"+peers, file); !fits {
					t.Error(file)
				}
				remove()
			}
			after, _ := os.ReadFile(top + peers)
			tc.Equal(t, string(after), string(before))
			tc.Equal(t, warnings, 1)
			expectOnly(t, temp, "ansible-operator")
		})
	}
}

func TestThePeersInventoryStaysForAsLongAsAnyRunHasIt(t *testing.T) {
	temp := newTemp(t)
	var runs sync.WaitGroup
	for _, name := range []string{"a", "a", "a", "b"} {
		runs.Go(func() {
			for range 200 {
				file, remove, err := newPeerInventory(logr.Discard()).place(tc.Widget("n", name, nil))
				if err != nil {
					t.Error(err)
					return
				}
				if content, err := os.ReadFile(file); string(content) != peerHosts {
					t.Errorf("it has %q: %v", content, err)
				}
				remove()
			}
		})
	}
	runs.Wait()
	expectOnly(t, temp)
}

func TestThePeersInventoryOutlivesACleaner(t *testing.T) {
	temp, inventory, widget := newTemp(t), newPeerInventory(logr.Discard()), tc.Widget("n", "w", nil)
	first, removeFirst, err := inventory.place(widget)
	tc.Must(t, err)
	tc.Must(t, os.RemoveAll(temp+"/ansible-operator"))
	second, removeSecond, err := inventory.place(widget)
	tc.Must(t, err)
	tc.Equal(t, second, first)
	removeFirst()
	_, err = os.Stat(second)
	tc.Must(t, err)
	removeSecond()
	expectOnly(t, temp)
}
