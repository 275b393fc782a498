package seccomp

import (
	"errors"
	"os"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Listen binds the calling thread, and all that it starts, to rules that Ask. It returns
// the descriptor for Observe, and the flags of seccomp(2) with which this kernel gave it.
func Listen(rules []Rule) (listener int, flags uintptr, err error) {
	program := Program(rules)
	// From Linux 5.19 on, a signal need not interrupt a call that Observe has taken up.
	for _, extra := range []uintptr{unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, 0} {
		flags = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | extra
		fd, _, errno := unix.RawSyscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(program)))
		if errno == 0 {
			return int(fd), flags, nil
		}
		err = errno
	}
	return 0, 0, err
}

// Held is a system call that waits until Continue is called.
type Held struct {
	Thread   int
	Call     uint32
	Args     [6]uint64
	Continue func()
}

// Observe passes on each call that a filter asks about, and closes listener once no process has that filter.
func Observe(listener int, see func(Held)) {
	_ = unix.SetNonblock(listener, true) // for the poller: receiving blocks all the same
	// Until a call is taken up, a signal interrupts it. From Linux 6.6 on, this shortens that time.
	_ = unix.IoctlSetInt(listener, unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)
	file := os.NewFile(uintptr(listener), "seccomp")
	defer file.Close()
	raw, err := file.SyscallConn()
	if err != nil {
		return
	}
	answer := func(id uint64) {
		_ = raw.Control(func(fd uintptr) {
			r := response{id: id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}
			for errno := unix.EINTR; errno == unix.EINTR; { // it fails if the caller has gone
				_, _, errno = unix.Syscall(unix.SYS_IOCTL, fd, unix.SECCOMP_IOCTL_NOTIF_SEND, uintptr(unsafe.Pointer(&r)))
			}
		})
	}
	_ = raw.Read(func(fd uintptr) (done bool) {
		if state(fd) == 0 {
			return false // most sandboxes never get further, and so spare a thread
		}
		for {
			var n notification
			_, _, errno := unix.Syscall(unix.SYS_IOCTL, fd, unix.SECCOMP_IOCTL_NOTIF_RECV, uintptr(unsafe.Pointer(&n)))
			if errno == 0 {
				see(Held{Thread: int(n.pid), Call: n.call, Args: n.args, Continue: func() { answer(n.id) }})
			} else if errno != unix.EINTR && errno != unix.ENOENT || state(fd)&unix.POLLHUP != 0 {
				return true
			}
		}
	})
}

// state returns what poll says of a listener.
func state(listener uintptr) int16 {
	polled := []unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}}
	for {
		if _, err := unix.Poll(polled, 0); !errors.Is(err, unix.EINTR) {
			return polled[0].Revents
		}
	}
}

// Dialling asks about the calls that name an address with the size of an IPv4 or IPv6 one. Few
// of those on Unix sockets have such a size. A filter cannot see the address that sendmsg takes.
func Dialling() (rules []Rule) {
	const storage = 128 // a whole struct sockaddr_storage
	for _, size := range []uint32{unix.SizeofSockaddrInet4, unix.SizeofSockaddrInet6, storage} {
		rules = append(rules, Rule{unix.SYS_CONNECT, Ask, []Cond{Is(2, size)}}, Rule{unix.SYS_SENDTO, Ask, []Cond{Is(5, size)}})
	}
	return rules
}

// Sockaddr returns the start of the address that a call of Dialling's names, or nil if the process does not let it be read.
// It can change before the kernel reads it, so it is fit for a report, and not for a decision.
func (h Held) Sockaddr() []byte {
	at, size := h.Args[1], h.Args[2]
	if h.Call == unix.SYS_SENDTO {
		at, size = h.Args[4], h.Args[5]
	}
	memory, err := unix.Open("/proc/"+strconv.Itoa(h.Thread)+"/mem", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(memory)
	sockaddr := make([]byte, min(uint32(size), unix.SizeofSockaddrInet6))
	n, _ := unix.Pread(memory, sockaddr, int64(at))
	return sockaddr[:max(n, 0)]
}
