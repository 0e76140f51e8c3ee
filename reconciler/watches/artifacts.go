package watches

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/playloop-io/playloop/events"
	"github.com/playloop-io/playloop/runner"
)

// withArtifacts keeps the output of an object's last runs on disk, where ansible-operator does.
func withArtifacts(
	ctx context.Context,
	req runner.Request,
	play runner.Runner,
	keep int,
	logTranscript bool,
) (runner.Result, error) {
	var stdout, lines bytes.Buffer
	observer := events.Multi(req.Observer)
	recorded := req
	recorded.Observer = events.HandlerFunc(func(ctx context.Context, event events.Event) {
		output, isOutput := event.(events.Output)
		if isOutput {
			stdout.WriteString(output.Text + "\n")
		} else if line, err := events.Marshal(event); err == nil {
			lines.Write(append(line, '\n'))
		}
		if logTranscript || output.Stream != "stdout" {
			observer.Handle(ctx, event)
		}
	})
	res, err := play.Run(ctx, recorded)
	files := map[string][]byte{"stdout": stdout.Bytes(), "events.jsonl": lines.Bytes()}
	if err := saveArtifacts(req, files, keep); err != nil {
		warn(ctx, req, fmt.Sprintf("the run's artifacts were not saved: %v", err))
	}
	return res, err
}

func saveArtifacts(req runner.Request, files map[string][]byte, keep int) error {
	// The API server allows no slash in a name, and not "..". A root makes sure.
	temp, err := os.OpenRoot(os.TempDir())
	if err != nil {
		return err
	}
	defer temp.Close()
	kind, id := req.Object.GetObjectKind().GroupVersionKind(), cmp.Or(req.ID, rand.Text())
	dir := filepath.Join(
		"ansible-operator",
		"runner",
		kind.Group,
		kind.Version,
		kind.Kind,
		req.Object.GetNamespace(),
		req.Object.GetName(),
		"artifacts",
	)
	errs := []error{makeFolders(temp, filepath.Join(dir, id))}
	for name, content := range files {
		errs = append(errs, temp.WriteFile(filepath.Join(dir, id, name), content, 0o600))
	}
	latest := filepath.Join(dir, "latest")
	errs = append(errs, temp.RemoveAll(latest))

	listing, err := fs.ReadDir(temp.FS(), dir)
	var older []fs.FileInfo
	for _, item := range listing {
		if info, err := item.Info(); err == nil && item.Name() != id {
			older = append(older, info)
		}
	}
	slices.SortFunc(older, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, old := range older[min(keep-1, len(older)):] {
		errs = append(errs, temp.RemoveAll(filepath.Join(dir, old.Name())))
	}
	return errors.Join(append(errs, err, temp.Symlink(id, latest))...)
}

// makeFolders tries again, since a run that ends removes the empty folders above its inventory, which are the same.
func makeFolders(root *os.Root, dir string) (err error) {
	for range 100 {
		err = root.MkdirAll(dir, 0o700)
		if !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return err
}
