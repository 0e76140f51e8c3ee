package subprocess

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/playloop-io/playloop/internal/redact"
)

const (
	folderPrefix = "playloop-"
	// lockName is a file that a folder's owner keeps locked. The kernel lets go when the owner dies, however it
	// dies, and a lock is seen across process namespaces, where a process id would mean nothing.
	lockName = ".playloop-lock"
)

// ErrFolderTaken means that a folder was removed, and something that is not ours now has its name.
var ErrFolderTaken = errors.New("the operator's temporary folder was replaced by someone else's: restart the operator")

// Folder is a private temporary folder that [RemoveAbandoned] leaves alone for as long as this process lives.
// It is not safe for concurrent use.
type Folder struct {
	// Path is absolute.
	Path string
	// owner is the user that the file system gave it, which on a network mount need not be ours.
	owner uint32
	lock  *os.File
}

// NewFolder makes a folder in parent, or else in the temporary folder. The caller must Remove it.
func NewFolder(parent string) (*Folder, error) {
	parent, err := filepath.Abs(cmp.Or(parent, os.TempDir()))
	if err != nil {
		return nil, err
	}
	_ = os.MkdirAll(parent, 0o700) // a cleaner may have taken it; the next step reports a failure
	f := &Folder{}
	f.Path, err = os.MkdirTemp(parent, folderPrefix)
	if err != nil {
		return nil, TempError(err)
	}
	f.owner, _ = ownerOfFolder(f.Path)
	if err := f.takeLock(); err != nil {
		f.Remove()
		return nil, err
	}
	return f, nil
}

// TempError explains a failure to write under the temporary folder.
func TempError(err error) error {
	if errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) {
		return err // the folder is not at fault
	}
	return redact.Errorf("the temporary folder %s is full or not writable: mount an emptyDir there, or set TMPDIR: %w",
		redact.Own(os.TempDir()), err)
}

// Reclaim makes the folder and its lock again, if they were removed.
func (f *Folder) Reclaim() error {
	err := os.MkdirAll(f.Path, 0o700)
	if !f.isOurs() { // anyone can have seen the name, and code is run from here
		if _, missing := os.Lstat(f.Path); missing != nil {
			return TempError(cmp.Or(err, missing))
		}
		return fmt.Errorf("%s: %w", f.Path, ErrFolderTaken)
	}
	if isAt(f.lock, filepath.Join(f.Path, lockName)) {
		return nil
	}
	return f.takeLock()
}

func (f *Folder) isOurs() bool {
	owner, isFolder := ownerOfFolder(f.Path)
	return isFolder && owner == f.owner
}

// takeLock names the file only once it is locked, so that a live folder never looks abandoned.
func (f *Folder) takeLock() error {
	lock, err := os.CreateTemp(f.Path, lockName)
	if err != nil {
		return TempError(err)
	}
	locked := tryLock(lock)
	if !locked { // on a file system without locks, the folder is never taken for abandoned
		_ = lock.Close()
		_ = os.Remove(lock.Name())
		return nil
	}
	if err := os.Rename(lock.Name(), filepath.Join(f.Path, lockName)); err != nil {
		_ = lock.Close()
		return TempError(err)
	}
	_ = f.lock.Close() // it may be nil
	f.lock = lock
	return nil
}

// Remove deletes the folder, unless it has become someone else's.
func (f *Folder) Remove() {
	if f.isOurs() {
		removeLockLast(f.Path)
	}
	_ = f.lock.Close()
	if f.isOurs() { // NFS keeps a deleted file in its folder until it is closed
		_ = os.Remove(f.Path)
	}
}

// RemoveAbandoned deletes the folders that dead processes of this user left in the temporary folder.
// One without a lock file is kept: it may belong to a running operator of an earlier release.
func RemoveAbandoned() {
	entries, _ := os.ReadDir(os.TempDir())
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), folderPrefix) {
			continue
		}
		dir := filepath.Join(os.TempDir(), entry.Name())
		if owner, isFolder := ownerOfFolder(dir); isFolder && int(owner) == os.Geteuid() {
			removeIfAbandoned(dir)
		}
	}
}

func removeIfAbandoned(dir string) {
	path := filepath.Join(dir, lockName)
	lock, err := os.OpenFile(path, os.O_RDWR|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return
	}
	defer lock.Close()
	locked := tryLock(lock)
	if locked && isAt(lock, path) { // a live owner may have just put a new lock in its place
		removeLockLast(dir)
	}
}

// removeLockLast leaves what it could not remove, or was killed in the middle of, for the next start to find.
func removeLockLast(dir string) {
	entries, _ := os.ReadDir(dir)
	var failed error
	for _, entry := range entries {
		if entry.Name() != lockName {
			failed = errors.Join(failed, removeAll(filepath.Join(dir, entry.Name())))
		}
	}
	if failed == nil {
		_ = os.RemoveAll(dir)
	}
}

// removeAll also removes folders that a run has made read-only.
func removeAll(root string) error {
	if err := os.RemoveAll(root); err == nil {
		return nil
	}
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = os.Chmod(path, 0o700)
		}
		return nil
	})
	return os.RemoveAll(root)
}

func tryLock(file *os.File) bool {
	return syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil
}

func isAt(file *os.File, path string) bool {
	open, openErr := file.Stat()
	named, namedErr := os.Lstat(path)
	return openErr == nil && namedErr == nil && os.SameFile(open, named)
}

// ownerOfFolder follows no link.
func ownerOfFolder(path string) (owner uint32, isFolder bool) {
	info, err := os.Lstat(path)
	if err != nil {
		return 0, false
	}
	return info.Sys().(*syscall.Stat_t).Uid, info.IsDir()
}
