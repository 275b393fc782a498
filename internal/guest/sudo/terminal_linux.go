package sudo

import (
	"errors"
	"os"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/sable/sable/internal/protocol"
)

// lookEvery is how often the relay looks for a change that no event tells of.
const lookEvery = 50 * time.Millisecond

// terminal relays between the caller's terminal and a new one, since a terminal controls only one session.
//
// If the command both reads and writes the caller's terminal, it gets the new one in its place. In a pipeline it keeps the
// caller's descriptors, and keys are taken from the other programs only while it has /dev/tty open.
type terminal struct {
	outer, master, slave int
	outerFile            *os.File
	masterFile           *os.File
	whole                bool // the standard descriptors are the new terminal
	ended, shown         chan struct{}

	mu    sync.Mutex
	saved *term.State // of the outer one, while that is raw
}

// newTerminal returns nil if the caller has none, or no other is to be had. The command then has just the caller's descriptors.
func newTerminal() *terminal {
	const flags = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
	t := &terminal{whole: controls(0) && controls(1), ended: make(chan struct{}), shown: make(chan struct{})}
	var err error
	if t.outer, err = unix.Open("/dev/tty", flags|unix.O_NONBLOCK, 0); err != nil {
		return nil
	}
	if t.master, err = unix.Open("/dev/ptmx", flags|unix.O_NONBLOCK, 0); err != nil {
		return nil
	}
	number, err := unix.IoctlGetUint32(t.master, unix.TIOCGPTN)
	if err != nil || unix.IoctlSetPointerInt(t.master, unix.TIOCSPTLCK, 0) != nil {
		return nil
	}
	name := "/dev/pts/" + strconv.Itoa(int(number))
	if !t.whole {
		if fd, err := unix.Open(name, flags, 0); err != nil || unix.Close(fd) != nil || t.isOpen() { // gVisor does not tell
			return nil
		}
	}
	if t.slave, err = unix.Open(name, flags, 0); err != nil {
		return nil
	}
	_ = unix.Fchown(t.slave, -1, unix.Getegid()) // a container's group for terminals may be one that root has no power over
	if modes, err := unix.IoctlGetTermios(t.outer, unix.TCGETS); err == nil {
		_ = unix.IoctlSetTermios(t.slave, unix.TCSETS, modes) // else it has the usual ones
	}
	t.outerFile, t.masterFile = os.NewFile(uintptr(t.outer), "/dev/tty"), os.NewFile(uintptr(t.master), "/dev/ptmx")
	t.resize()
	go t.show()
	return t
}

// controls reports whether a descriptor is this process's controlling terminal.
func controls(fd int) bool {
	_, err := unix.IoctlGetUint32(fd, unix.TIOCGPGRP)
	return err == nil
}

// lend puts the new terminal among the command's descriptors.
func (t *terminal) lend(fds []int) []int {
	for fd := range fdDir {
		if t.whole && controls(fd) {
			fds[fd] = t.slave
		}
	}
	if t.whole {
		t.adjust()
	}
	return append(fds, t.slave)
}

// start is called once the command runs.
func (t *terminal) start() {
	if !t.whole {
		unix.Close(t.slave)
	}
	go t.passKeys()
}

// passKeys copies what is typed, for as long as this process lives.
func (t *terminal) passKeys() {
	outer, _ := t.outerFile.SyscallConn() // fails only for nil
	for buf := make([]byte, 4<<10); ; {
		n := 0
		if t.adjust() {
			_ = t.outerFile.SetReadDeadline(time.Now().Add(lookEvery))
			if outer.Read(func(fd uintptr) (done bool) {
				t.mu.Lock() // the keys may have ceased to be the command's during the wait
				defer t.mu.Unlock()
				var err error
				if t.saved != nil && t.isOpen() {
					n, err = unix.Read(int(fd), buf)
				}
				return !errors.Is(err, unix.EAGAIN)
			}) != nil {
				continue
			}
		}
		if n > 0 {
			_, _ = t.masterFile.Write(buf[:n]) // a command that has ended needs none
		} else {
			time.Sleep(lookEvery)
		}
	}
}

// show copies the command's output until finish.
func (t *terminal) show() {
	defer close(t.shown)
	buf := make([]byte, protocol.Chunk)
	for {
		n, err := t.masterFile.Read(buf)
		if err == nil {
			_, _ = t.outerFile.Write(buf[:n]) // fails only if it has hung up
			continue
		}
		select {
		case <-time.After(lookEvery): // nothing has it open
			continue
		case <-t.ended:
		}
		const most = 1 << 20 // more than a terminal holds; a job that goes on writing is not waited for
		for left := most; left > 0; left -= n {
			if n, _ = unix.Read(t.master, buf); n <= 0 {
				break
			}
			_, _ = t.outerFile.Write(buf[:n])
		}
		return
	}
}

// finish shows the rest of the output, and leaves the caller's terminal as it was.
func (t *terminal) finish() {
	t.mu.Lock() // for good
	close(t.ended)
	_ = t.masterFile.SetReadDeadline(time.Unix(1, 0))
	<-t.shown
	t.restore()
}

// suspend stops sudo, until its shell goes on with it.
func (t *terminal) suspend() {
	t.mu.Lock()
	defer t.mu.Unlock()
	who := os.Getpid()
	if t.saved != nil { // Ctrl-Z has passed the rest of the job by
		who = 0
	}
	t.restore()
	raise(who, unix.SIGTSTP)
	t.resize()
}

// adjust makes the caller's terminal raw while the keys are the command's, and reports whether they are.
func (t *terminal) adjust() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.isOpen() || !t.inForeground() {
		t.restore()
	} else if t.saved == nil {
		t.saved, _ = term.GetState(t.outer) // nil if it has hung up
		t.passLines()
		_, _ = term.MakeRaw(t.outer)
	}
	return t.saved != nil
}

// passLines passes on the lines that were typed ahead. In raw mode an end of file among them would read as a NUL.
func (t *terminal) passLines() {
	modes, err := unix.IoctlGetTermios(t.outer, unix.TCGETS)
	if err != nil || modes.Lflag&unix.ICANON == 0 {
		return
	}
	end := modes.Cc[unix.VEOF]
	modes.Cc[unix.VEOF] = 0 // one that is typed from now on stays a key
	_ = unix.IoctlSetTermios(t.outer, unix.TCSETS, modes)
	buf := make([]byte, 4<<10) // all that a terminal holds
	for left := len(buf); left > 0; {
		n, err := unix.Read(t.outer, buf[:left])
		if err != nil {
			return
		}
		line := buf[:n]
		if n == 0 || line[n-1] != '\n' {
			line = append(line, end)
		}
		_, _ = unix.Write(t.master, line) // it has as much room
		left -= len(line)
	}
}

func (t *terminal) restore() {
	if t.saved != nil && t.inForeground() {
		_ = term.Restore(t.outer, t.saved) // fails only if it has hung up
	}
	t.saved = nil
}

func (t *terminal) inForeground() bool {
	group, err := unix.IoctlGetUint32(t.outer, unix.TIOCGPGRP)
	return err == nil && int(group) == unix.Getpgrp()
}

// isOpen reports whether anything has the new terminal open.
func (t *terminal) isOpen() bool {
	state := []unix.PollFd{{Fd: int32(t.master)}}
	for {
		if _, err := unix.Poll(state, 0); !errors.Is(err, unix.EINTR) {
			return state[0].Revents&unix.POLLHUP == 0
		}
	}
}

func (t *terminal) resize() {
	if size, err := unix.IoctlGetWinsize(t.outer, unix.TIOCGWINSZ); err == nil {
		_ = unix.IoctlSetWinsize(t.master, unix.TIOCSWINSZ, size)
	}
}
