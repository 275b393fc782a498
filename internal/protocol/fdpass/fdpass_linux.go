// Package fdpass sends descriptors over Unix sockets.
package fdpass

import (
	"cmp"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// MaxDescriptors is the most that the kernel takes in one message.
const MaxDescriptors = 253

// Pair returns the ends of a socket of the given type. They do not block.
func Pair(kind int) (ours, theirs *os.File, err error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, kind|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	return os.NewFile(uintptr(pair[0]), "socket"), os.NewFile(uintptr(pair[1]), "socket"), nil
}

// Send sends data, which must be short and not empty, with copies of the descriptors.
func Send(socket *os.File, data []byte, fds ...int) error {
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	waitErr := raw.Write(func(fd uintptr) bool {
		err = unix.Sendmsg(int(fd), data, rights, nil, unix.MSG_NOSIGNAL)
		return !errors.Is(err, unix.EAGAIN)
	})
	return cmp.Or(waitErr, err)
}

// Receive returns one message, with descriptors that the caller must close.
func Receive(socket *os.File) (data []byte, fds []int, err error) {
	raw, err := socket.SyscallConn()
	if err != nil {
		return nil, nil, err
	}
	data, rights := make([]byte, 1<<10), make([]byte, unix.CmsgSpace(4*MaxDescriptors))
	var n, rightsLength, flags int
	waitErr := raw.Read(func(fd uintptr) bool {
		n, rightsLength, flags, _, err = unix.Recvmsg(int(fd), data, rights, unix.MSG_CMSG_CLOEXEC)
		return !errors.Is(err, unix.EAGAIN)
	})
	if err := cmp.Or(waitErr, err); err != nil {
		return nil, nil, err
	}
	if n == 0 {
		return nil, nil, io.EOF
	}
	if messages, _ := unix.ParseSocketControlMessage(rights[:rightsLength]); len(messages) > 0 {
		fds, _ = unix.ParseUnixRights(&messages[0])
	}
	if flags&(unix.MSG_CTRUNC|unix.MSG_TRUNC) != 0 {
		Close(fds)
		return nil, nil, unix.EMFILE
	}
	return data[:n], fds, nil
}

// Use calls use with f's descriptor, which stays open meanwhile. It fails if f is closed.
func Use(f *os.File, use func(fd int) error) error {
	raw, err := f.SyscallConn()
	if err != nil {
		return err
	}
	closed := raw.Control(func(fd uintptr) { err = use(int(fd)) })
	return cmp.Or(closed, err)
}

// Close closes each descriptor.
func Close(fds []int) {
	for _, fd := range fds {
		unix.Close(fd)
	}
}
