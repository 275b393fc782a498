package guest

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/seccomp"
)

const (
	// firstFreeFD is above every descriptor that the code is given.
	firstFreeFD = 4
	// SpareThreads is how many threads an unprivileged guest makes ahead.
	SpareThreads = 12
	lastSignal   = 64
)

// TakeStream moves the host's stream off descriptors 0 and 1, and closes any
// other that was inherited, except 2 and those in keep (CVE-2024-21626).
func TakeStream(keep ...int) (*Stream, error) {
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return nil, fmt.Errorf("becoming non-dumpable: %w", err)
	}
	for _, fd := range keep {
		unix.CloseOnExec(fd)
	}
	for _, fd := range numbersIn("/proc/self/fd") {
		// Only an inherited descriptor lacks close-on-exec.
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); fd > 2 && err == nil && flags&unix.FD_CLOEXEC == 0 {
			unix.Close(fd)
		}
	}
	// This may be descriptor 3. It stays open either way, so nothing else is.
	null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("opening %s: %w", os.DevNull, err)
	}
	var ends [2]*os.File
	for fd := range ends {
		moved, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, firstFreeFD)
		if err == nil {
			err = unix.Dup3(null, fd, 0)
		}
		if err == nil {
			err = unix.SetNonblock(moved, true)
		}
		if err != nil {
			return nil, fmt.Errorf("moving the stream off descriptor %d: %w", fd, err)
		}
		ends[fd] = os.NewFile(uintptr(moved), "stream")
	}
	return &Stream{ends[0], ends[1]}, nil
}

// Stream is the guest's end of the connection to the host.
type Stream struct {
	in, out *os.File
}

func (s *Stream) Read(p []byte) (int, error)  { return s.in.Read(p) }
func (s *Stream) Write(p []byte) (int, error) { return s.out.Write(p) }

// Socket returns the stream's descriptor, where one socket carries both directions.
func (s *Stream) Socket() *os.File { return s.in }

// Close closes both directions.
func (s *Stream) Close() error {
	s.in.Close()
	return s.out.Close()
}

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
		makeThreads(SpareThreads, options.Threads)
	}
	if options.AsUser { // a new process must make its namespace before these rules bind it
		options.Rules = append(seccomp.Sandbox(), options.Rules...)
		return seccomp.Install(nil)
	}
	return seccomp.Install(seccomp.Sandbox())
}

// makeThreads leaves n idle threads with the runtime. They have ids that the
// code's filter can shield, and the guest needs no new one when the code has
// used up a process limit that they share. It goes on until there are total in all.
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
		if n = 0; total > 0 { // by halves, since the runtime adds some of its own
			n = (total - len(numbersIn("/proc/self/task")) + 1) / 2
		}
	}
}

// numbersIn returns the entries of a /proc folder that are numbers.
func numbersIn(dir string) []int {
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	var numbers []int
	var buf [4096]byte
	for {
		size, err := unix.ReadDirent(fd, buf[:])
		if err != nil || size == 0 {
			return numbers
		}
		_, _, names := unix.ParseDirent(buf[:size], -1, nil)
		for _, name := range names {
			if name[0] > '9' {
				continue
			}
			if n, err := strconv.Atoi(name); err == nil {
				numbers = append(numbers, n)
			}
		}
	}
}
