package subprocess

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// maxJoins bounds the races that one may lose against those who remove a shared folder.
const maxJoins = 100

// SharedFolder is a private folder at a fixed place in the temporary folder. Runs of any of this user's processes may
// hold it together. The last to leave removes it, and the folders above it that are then empty.
type SharedFolder struct {
	// Path is absolute.
	Path string
	temp string
	lock *os.File
}

// JoinFolder holds the folder that plain names lead to. It fails if something else has that place, or could tamper
// with it. The caller must Leave it.
func JoinFolder(names ...string) (*SharedFolder, error) {
	temp, err := filepath.Abs(os.TempDir())
	if err != nil {
		return nil, err
	}
	f := &SharedFolder{Path: filepath.Join(temp, filepath.Join(names...)), temp: temp}
	for range maxJoins {
		err = f.join(names)
		if !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return f, err
}

// join returns fs.ErrNotExist if a folder was removed under it.
func (f *SharedFolder) join(names []string) (err error) {
	if err := makeTrusted(f.temp, names); err != nil {
		return err
	}
	// The lock file comes first and goes last, so files without one are not ours.
	path, flags := filepath.Join(f.Path, lockName), os.O_RDWR|syscall.O_NOFOLLOW
	entries, _ := os.ReadDir(f.Path)
	if len(entries) == 0 {
		flags |= os.O_CREATE
	}
	f.lock, err = os.OpenFile(path, flags, 0o600)
	if err != nil {
		return fmt.Errorf("%s is another program's: %w", f.Path, err)
	}
	err = syscall.Flock(int(f.lock.Fd()), syscall.LOCK_SH)
	if err == nil && !isAt(f.lock, path) {
		err = fs.ErrNotExist
	}
	if err == nil { // only now can no folder on the way be removed, and its name be taken
		err = makeTrusted(f.temp, names)
	}
	if err != nil {
		_ = f.lock.Close()
	}
	return err
}

// Leave lets go of the folder.
func (f *SharedFolder) Leave() {
	_ = syscall.Flock(int(f.lock.Fd()), syscall.LOCK_UN) // a fork that has not reached its exec holds the file too
	_ = f.lock.Close()
	removeUnheld(f.temp, f.Path)
}

// RemoveAbandonedUnder deletes the shared folders that dead processes left, down to a depth below a top folder.
func RemoveAbandonedUnder(top string, depth int) {
	temp := filepath.Clean(os.TempDir())
	var visit func(dir string, depth int)
	visit = func(dir string, depth int) {
		if checkTrusted(dir) != nil {
			return
		}
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if entry.Name() == lockName {
				removeUnheld(temp, dir)
			} else if entry.IsDir() && depth > 0 {
				visit(filepath.Join(dir, entry.Name()), depth-1)
			}
		}
	}
	visit(filepath.Join(temp, top), depth)
}

func removeUnheld(temp, dir string) {
	removeIfAbandoned(dir)
	for dir = filepath.Dir(dir); strings.HasPrefix(dir, temp) && dir != temp; dir = filepath.Dir(dir) {
		_ = syscall.Rmdir(dir) // it takes only an empty one
	}
}

func makeTrusted(dir string, names []string) error {
	for _, name := range names {
		dir = filepath.Join(dir, name)
		if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
		if err := checkTrusted(dir); err != nil {
			return err
		}
	}
	return nil
}

// checkTrusted takes root's folders too, as a volume and the path to it are root's.
func checkTrusted(dir string) error {
	info, err := os.Lstat(dir)
	if err != nil {
		return err
	}
	if owner := int(info.Sys().(*syscall.Stat_t).Uid); !info.IsDir() || owner != os.Geteuid() && owner != 0 {
		return fmt.Errorf("%s is a link, a file or another user's", dir)
	}
	return nil
}
