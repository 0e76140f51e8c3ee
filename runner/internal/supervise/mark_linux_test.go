package supervise

import (
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"testing"
	"time"
)

const (
	slowToDie = "slow-to-die"
	testMark  = 1<<62 | 12345
)

// A copy of the test that starts under that name ends its first thread, and lives on in the others.
// Linux shows it as a zombie, and once it is killed it takes a while to give back its memory.
func init() { //nolint:gochecknoinits // only init is sure to run on the first thread
	if os.Args[0] != slowToDie {
		return
	}
	runtime.LockOSThread()
	bearMark(testMark)
	flags := syscall.MAP_SHARED | syscall.MAP_ANON | syscall.MAP_POPULATE
	if _, err := syscall.Mmap(-1, 0, 512<<20, syscall.PROT_READ|syscall.PROT_WRITE, flags); err != nil {
		panic(err)
	}
	_, _, _ = syscall.RawSyscall(syscall.SYS_EXIT, 0, 0, 0)
}

func TestAMarkedProcessIsAwaitedUntilItsLastThreadHasEnded(t *testing.T) {
	victim := &exec.Cmd{Path: "/proc/self/exe", Args: []string{slowToDie}, Stderr: os.Stderr}
	if err := victim.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = victim.Process.Kill()
		_ = victim.Wait()
	})
	state := func() string { return statOf(victim.Process.Pid).state }
	for deadline := time.Now().Add(time.Minute); state() != "Z"; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("the first thread has not ended, and is in the state %q", state())
		}
	}
	if statOf(victim.Process.Pid).threads < 2 {
		t.Fatal("no thread has lived on")
	}

	killMarked(testMark)

	if left := state(); left != "" {
		t.Errorf("the process is still there, in the state %q", left)
	}
}
