package seccomp

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The flags of seccomp(2) for a filter with a listener.
const (
	Interruptible = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER
	// Steady keeps a signal from interrupting a call that Observe has taken up. It takes Linux 5.19.
	Steady = Interruptible | unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
	// Seamless also starts a call again if a signal comes before that. It takes SECCOMP_FILTER_FLAG_RESTART_BEFORE_RECV, which Linux 7.3 lacks.
	Seamless = Steady | 1<<6
)

// Listen binds the calling thread, and all that it starts, to rules that Ask, and returns
// the descriptor for Observe. It fails with EBUSY if the thread has a listener already.
func Listen(rules []Rule, flags uintptr) (listener int, err error) {
	fd, _, errno := unix.RawSyscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(Program(rules))))
	if errno != 0 {
		return 0, errno
	}
	return int(fd), nil
}

// Held is a system call that waits until Continue or Return is called.
type Held struct {
	Thread int
	Call   uint32
	Args   [6]uint64

	id       uint64
	listener syscall.RawConn
}

// Continue leaves the call to the kernel.
func (h Held) Continue() {
	_ = h.ioctl(unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&response{id: h.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}))
}

// Return ends the call with a value, or with an errno if that is not 0.
func (h Held) Return(value int, errno unix.Errno) {
	_ = h.ioctl(unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&response{id: h.id, value: int64(value), errno: -int32(errno)}))
}

// ioctl fails if the caller has gone.
func (h Held) ioctl(request uintptr, argument unsafe.Pointer) unix.Errno {
	errno := unix.EINTR
	_ = h.listener.Control(func(fd uintptr) {
		for errno == unix.EINTR {
			_, _, errno = unix.Syscall(unix.SYS_IOCTL, fd, request, uintptr(argument))
		}
	})
	return errno
}

// Observe passes on each call that a filter asks about, and closes listener once no process has that filter.
// It waits in Go's poller, until see asks for the quicker way that takes a thread.
func Observe(listener int, see func(Held) (hurry bool)) {
	_ = unix.SetNonblock(listener, true) // for the poller: receiving blocks all the same
	// Until a call is taken up, a signal interrupts it. From Linux 6.6 on, this shortens that time.
	_ = unix.IoctlSetInt(listener, unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)
	file := os.NewFile(uintptr(listener), "seccomp")
	defer file.Close()
	raw, err := file.SyscallConn()
	if err != nil {
		return
	}
	_ = raw.Read(func(fd uintptr) (done bool) {
		for hurry := false; ; {
			if !hurry {
				if now := state(fd); now&(unix.POLLIN|unix.POLLERR) == 0 {
					return now&unix.POLLHUP != 0
				}
			}
			var n notification
			_, _, errno := unix.Syscall(unix.SYS_IOCTL, fd, unix.SECCOMP_IOCTL_NOTIF_RECV, uintptr(unsafe.Pointer(&n)))
			if errno == 0 {
				if see(Held{Thread: int(n.pid), Call: n.call, Args: n.args, id: n.id, listener: raw}) && !hurry {
					hurry = true
					wakeEarly()
				}
			} else if errno != unix.EINTR && errno != unix.ENOENT || state(fd)&unix.POLLHUP != 0 {
				return true
			}
		}
	})
}

// wakeEarly gives the goroutine a thread with the shortest time slice, which from Linux 6.12 on runs ahead of busy ones when it wakes.
func wakeEarly() {
	runtime.LockOSThread()
	if attributes, err := unix.SchedGetAttr(0, 0); err == nil {
		attributes.Runtime = 100_000 // nanoseconds
		_ = unix.SchedSetAttr(0, attributes, 0)
	}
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

// Sockaddr returns the start of the address that a call of Dialling's names, or nothing if the process does not let it be read.
// It can change before the kernel reads it, so it is fit for a report, and not for a decision.
func (h Held) Sockaddr() []byte {
	at, size := h.Args[1], h.Args[2]
	if h.Call == unix.SYS_SENDTO {
		at, size = h.Args[4], h.Args[5]
	}
	var sockaddr [unix.SizeofSockaddrInet6]byte
	return sockaddr[:Load(h, at, &sockaddr, int(uint32(size)))]
}

// IsUDP reports whether the socket of a call of Dialling's is a UDP one.
func (h Held) IsUDP() bool {
	var protocol [32]byte
	_, _ = unix.Getxattr(fmt.Sprintf("/proc/%d/fd/%d", h.Thread, int32(h.Args[0])), "system.sockprotoname", protocol[:]) // an error leaves it empty
	return string(protocol[:3]) == "UDP"
}

// Load fills to with at most so many bytes of the caller's memory. It returns how many, or 0 if it cannot.
func Load[T any](h Held, address uint64, to *T, most int) int {
	return h.transfer(unix.O_RDONLY, unix.Pread, address, bytesOf(to, most))
}

// Store is the reverse of Load. It is only for a Steady filter: a caller that has gone on may have other data there.
func Store[T any](h Held, address uint64, from *T, most int) int {
	return h.transfer(unix.O_WRONLY, unix.Pwrite, address, bytesOf(from, most))
}

func bytesOf[T any](value *T, most int) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(value)), min(int(unsafe.Sizeof(*value)), most))
}

func (h Held) transfer(access int, move func(int, []byte, int64) (int, error), address uint64, data []byte) int {
	memory, err := unix.Open("/proc/"+strconv.Itoa(h.Thread)+"/mem", access|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0
	}
	defer unix.Close(memory)
	// If the call still waits, the id was not yet another process's.
	if h.ioctl(unix.SECCOMP_IOCTL_NOTIF_ID_VALID, unsafe.Pointer(&h.id)) != 0 {
		return 0
	}
	if n, _ := move(memory, data, int64(address)); n < len(data) {
		return 0
	}
	return len(data)
}
