package agent

import (
	"fmt"
	"os"
	"runtime"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/guest/seccomp"
)

const (
	// spareThreads is how many threads an unprivileged guest makes ahead.
	spareThreads = 12
	lastSignal   = 64
)

// harden runs before any code does, and puts the guest beyond its reach.
func harden(options *Options) error {
	name := []byte("sable-guest\x00")
	_ = unix.Prctl(unix.PR_SET_NAME, uintptr(unsafe.Pointer(&name[0])), 0, 0, 0)
	unix.Umask(0o022)
	if os.Getpid() != 1 {
		if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
			return fmt.Errorf("becoming a subreaper: %w", err)
		}
	}
	// The kernel shields PID 1 only from signals that it has no handler for, and
	// Go's runtime exits on many. It needs SIGURG, and children need SIGCHLD.
	for signal := uintptr(1); signal <= lastSignal; signal++ {
		action := [4]uintptr{1} // SIG_IGN
		switch unix.Signal(signal) {
		case unix.SIGKILL, unix.SIGSTOP, unix.SIGURG:
			continue
		case unix.SIGCHLD:
			action[0] = 0
		}
		if _, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, signal, uintptr(unsafe.Pointer(&action)), 0, 8, 0, 0); errno != 0 {
			return fmt.Errorf("ignoring signal %d: %w", signal, errno)
		}
	}
	if !options.Privileged {
		makeThreads(spareThreads, options.Threads)
	}
	if options.AsUser { // a new process must make its namespace before these rules bind it
		options.Rules = append(seccomp.Sandbox(), options.Rules...)
		return seccomp.Install(nil)
	}
	if options.Root {
		return seccomp.Install(seccomp.WritableRoot())
	}
	return seccomp.Install(seccomp.Sandbox())
}

// makeThreads has the Go runtime make at least n idle threads, and more until the process has total. Their ids are then
// known to the code's filter, and the guest needs no new thread when the code has used up a process limit that they share.
func makeThreads(n, total int) {
	release := make(chan struct{})
	defer close(release)
	for n > 0 {
		var locked sync.WaitGroup
		locked.Add(n)
		for range n {
			go func() {
				runtime.LockOSThread()
				locked.Done()
				<-release
				runtime.UnlockOSThread()
			}()
		}
		locked.Wait()
		n = 0
		if total > 0 { // by halves, since the runtime adds some of its own
			n = (total - len(numbersIn("/proc/self/task")) + 1) / 2
		}
	}
}
