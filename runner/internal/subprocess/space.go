package subprocess

import "syscall"

// A module and its unpacked copy need about this much, and are gone again by the time that their task has failed.
const (
	leastFreeBytes = 2 << 20
	leastFreeFiles = 32
)

// IsFull reports a folder with too little room for a run. Programs that meet one seldom say so:
// Ansible may only complain that a module has printed no JSON.
func (w *Workspace) IsFull() bool {
	var disk syscall.Statfs_t
	if err := syscall.Statfs(w.Dir, &disk); err != nil {
		return false
	}
	// A file system that has no such limit reports a total of zero.
	lacksBytes := disk.Blocks > 0 && disk.Bavail*uint64(disk.Bsize) < leastFreeBytes
	lacksFiles := disk.Files > 0 && disk.Ffree < leastFreeFiles
	return lacksBytes || lacksFiles
}
