package ansible

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"sync"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/playloop-io/playloop/runner/internal/subprocess"
)

const (
	peerFolder = "ansible-operator"
	// peerDepth is that of runner/GROUP/VERSION/KIND/NAMESPACE/NAME/inventory.
	peerDepth = 7
	peerHosts = `localhost ansible_connection=local ansible_python_interpreter="{{ ansible_playbook_python }}"` + "\n"
)

// peerInventory puts a file where ansible-operator has a run's inventory, since roles take their object's group,
// version and kind from the path in inventory_file. Ansible itself reads nothing from there, and the
// content is always the same, so runs of one object can share the file.
type peerInventory struct {
	log    logr.Logger
	warned sync.Once
}

func newPeerInventory(log logr.Logger) *peerInventory {
	subprocess.RemoveAbandonedUnder(peerFolder, peerDepth)
	return &peerInventory{log: log}
}

// place returns the file for one run of obj, which must call remove when it ends.
func (i *peerInventory) place(obj client.Object) (file string, remove func(), err error) {
	dir, remove, err := i.folder(peerNames(obj))
	if err != nil {
		return "", nil, err
	}
	// It is not truncated, as another run may be reading it.
	hosts, err := os.OpenFile(filepath.Join(dir, "hosts"), os.O_WRONLY|os.O_CREATE, 0o600)
	if err == nil {
		_, err = hosts.WriteString(peerHosts)
		err = cmp.Or(err, hosts.Close())
	}
	if err != nil {
		remove()
		return "", nil, subprocess.TempError(err)
	}
	return hosts.Name(), remove, nil
}

// folder falls back on a top folder of another name, in which all other parts of the path keep their places.
func (i *peerInventory) folder(names []string) (dir string, remove func(), err error) {
	shared, obstacle := subprocess.JoinFolder(append([]string{peerFolder}, names...)...)
	if obstacle == nil {
		return shared.Path, shared.Leave, nil
	}
	own, err := subprocess.NewFolder("")
	if err != nil {
		return "", nil, err
	}
	dir = filepath.Join(own.Path, filepath.Join(names...))
	if err := os.MkdirAll(dir, 0o700); err != nil {
		own.Remove()
		return "", nil, subprocess.TempError(err)
	}
	i.warned.Do(func() {
		i.log.Info("Warning: inventory_file has another folder in place of "+peerFolder+": remove what is in the way",
			"reason", obstacle.Error())
	})
	return dir, own.Remove, nil
}

// A name in a path must not lead elsewhere, and one in an inventory variable must not be a template.
var fitForPath = regexp.MustCompile(`^\w[\w.:@-]{0,254}$`)

// peerNames leaves out an empty group or namespace, as ansible-operator does.
func peerNames(obj client.Object) []string {
	kind, names := obj.GetObjectKind().GroupVersionKind(), []string{"runner"}
	for _, name := range []string{kind.Group, kind.Version, kind.Kind, obj.GetNamespace(), cmp.Or(obj.GetName(), "_")} {
		if fitForPath.MatchString(name) {
			names = append(names, name)
		} else if name != "" {
			names = append(names, fmt.Sprintf("_%.8x", sha256.Sum256([]byte(name))))
		}
	}
	return append(names, "inventory")
}
