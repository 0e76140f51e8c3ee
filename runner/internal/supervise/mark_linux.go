package supervise

import (
	"os"
	"syscall"
	"time"
	"unsafe"
)

// A keeper that is killed cannot end its descendants, and they are nobody's children then. So each of them bears
// the keeper's mark, by which the host finds them. The mark is a random value of the limit on file locks: Linux
// does not enforce that limit, and unlike a session or the environment, it outlasts setsid and env -i.
const rlimitLocks = 10

type rlimit struct{ soft, hard uint64 }

func lockLimit(pid int, set, get *rlimit) bool {
	_, _, errno := syscall.RawSyscall6(syscall.SYS_PRLIMIT64,
		uintptr(pid), rlimitLocks, uintptr(unsafe.Pointer(set)), uintptr(unsafe.Pointer(get)), 0, 0)
	return errno == 0
}

// bearMark marks this process and all that it starts. Where a sandbox refuses, the process group is what is left.
func bearMark(mark uint64) {
	var limit rlimit
	if lockLimit(0, nil, &limit) {
		lockLimit(0, &rlimit{soft: mark, hard: limit.hard}, nil)
	}
}

func isMarked(pid int, mark uint64) bool {
	var limit rlimit
	return lockLimit(pid, nil, &limit) && limit.soft == mark
}

// killMarked returns when no process with the mark runs, or after killLimit.
func killMarked(mark uint64) {
	deadline := time.Now().Add(killLimit)
	// A pass can miss the child of a process that forks and exits under it, so it takes two that find nothing.
	for quiet := 0; quiet < 2 && time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		quiet++
		for _, pid := range allProcesses() {
			if isMarked(pid, mark) && killIfMarked(pid, mark) {
				quiet = 0
			}
		}
	}
}

// killIfMarked reports whether the process was still running.
func killIfMarked(pid int, mark uint64) bool {
	process, _ := os.FindProcess(pid) // a handle, so that the signal cannot reach a later process of that number
	defer func() { _ = process.Release() }()
	if !isMarked(pid, mark) {
		return false
	}
	if err := process.Kill(); err != nil {
		return false
	}
	// The state is that of the first thread. Until the last has ended, neither it nor its children can be reaped.
	if now := statOf(pid); now.state != "Z" || now.threads > 1 {
		return true
	}
	_, _ = syscall.Wait4(pid, nil, syscall.WNOHANG, nil) // orphans fall to a host that is process 1
	return false
}
