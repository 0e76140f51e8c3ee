package subprocess

import (
	"bufio"
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/playloop-io/playloop/internal/previews"
	"github.com/playloop-io/playloop/runner"
)

// Workspace is the private folder of one run.
type Workspace struct {
	Dir string
	// Env is the run's environment, with the temporary folder and the kubeconfig set.
	Env Env

	folder *Folder
	err    error
}

// NewWorkspace prepares a folder for req, in parent or else in the temporary folder. The caller must Remove it.
func NewWorkspace(req runner.Request, parent string, env Env) (*Workspace, error) {
	if err := previews.Check(req.Preview, req.Cluster); err != nil {
		return nil, err
	}
	if req.Object == nil {
		return nil, errors.New("the request has no Object")
	}
	var kubeconfig []byte
	if req.Cluster != nil {
		var err error
		kubeconfig, err = req.Kubeconfig()
		if err != nil {
			return nil, err
		}
	}
	folder, err := NewFolder(parent)
	if err != nil {
		return nil, err
	}
	w := &Workspace{Dir: folder.Path, folder: folder}
	w.Env = env.With("TMPDIR", w.Mkdir("tmp"))
	if kubeconfig != nil {
		w.Env = w.Env.withKubeconfig(w.Write("kubeconfig", kubeconfig))
	}
	return w, nil
}

// Write stores a private file and returns its path. A failure fails the job.
func (w *Workspace) Write(name string, content ...[]byte) string {
	path := filepath.Join(w.Dir, name)
	w.err = cmp.Or(w.err, writePieces(path, content))
	return path
}

func writePieces(path string, pieces [][]byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	out := bufio.NewWriter(file)
	for _, piece := range pieces {
		_, _ = out.Write(piece) // Flush reports it
	}
	return cmp.Or(out.Flush(), file.Close())
}

// Mkdir makes a private folder and returns its path. A failure fails the job.
func (w *Workspace) Mkdir(name string) string {
	path := filepath.Join(w.Dir, name)
	w.err = cmp.Or(w.err, os.Mkdir(path, 0o700))
	return path
}

// Remove deletes the folder.
func (w *Workspace) Remove() { w.folder.Remove() }

// Env is a list of KEY=value, in which the last of a key counts.
type Env []string

// Get returns the value of key, or "".
func (e Env) Get(key string) string {
	for _, entry := range slices.Backward(e) {
		if value, ok := strings.CutPrefix(entry, key+"="); ok {
			return value
		}
	}
	return ""
}

// With returns a copy with key set.
func (e Env) With(key, value string) Env { return append(slices.Clip(e), key+"="+value) }
