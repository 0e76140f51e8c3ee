package supervise

import (
	"bytes"
	"errors"
	"os"
	"strconv"
	"syscall"
)

// executable still works once the file has been replaced or deleted.
func executable() (string, error) { return "/proc/self/exe", nil }

func becomeSubreaper() error {
	const prSetChildSubreaper = 36
	if _, _, errno := syscall.RawSyscall(syscall.SYS_PRCTL, prSetChildSubreaper, 1, 0); errno != 0 {
		return errno
	}
	return nil
}

func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}

// killDescendants kills children until there are none: each death hands us the next generation.
func killDescendants(int) {
	for {
		if _, err := syscall.Wait4(-1, nil, syscall.WNOHANG, nil); errors.Is(err, syscall.ECHILD) {
			return
		}
		var killed []int
		for _, pid := range children() {
			if err := syscall.Kill(pid, syscall.SIGKILL); err == nil {
				killed = append(killed, pid)
			}
		}
		if len(killed) == 0 { // what is left has become another user
			return
		}
		for _, pid := range killed {
			_, _ = syscall.Wait4(pid, nil, 0, nil)
		}
	}
}

func children() (pids []int) {
	self := strconv.Itoa(os.Getpid())
	for _, pid := range allProcesses() {
		if statOf(pid).parent == self {
			pids = append(pids, pid)
		}
	}
	return pids
}

func allProcesses() (pids []int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}

// stat is what Linux tells of a process. It is empty for one that is gone.
type stat struct {
	state, parent string
	threads       int
}

func statOf(pid int) stat {
	const stateField, parentField, threadsField = 0, 1, 17
	// The fields follow the name, which is in brackets and may hold anything.
	line, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	fields := bytes.Fields(line[bytes.LastIndexByte(line, ')')+1:])
	if len(fields) <= threadsField {
		return stat{}
	}
	threads, _ := strconv.Atoi(string(fields[threadsField]))
	return stat{state: string(fields[stateField]), parent: string(fields[parentField]), threads: threads}
}
