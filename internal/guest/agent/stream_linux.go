package agent

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// firstFreeFD is above every descriptor that the code is given.
const firstFreeFD = 4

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
	// The same goes for 4, the last that a child's descriptors are moved to.
	if _, err := unix.FcntlInt(uintptr(null), unix.F_DUPFD_CLOEXEC, 4); err != nil {
		return nil, fmt.Errorf("reserving a descriptor: %w", err)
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
