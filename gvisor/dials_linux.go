package gvisor

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"sync"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/sable/sable/internal/protocol/egressmsg"
	"github.com/sable/sable/internal/protocol/fdpass"
)

const (
	// maxQueued is more messages than the socket holds, and ends a Flush while the code goes on dialling.
	maxQueued = 512
	// maxSockets bounds those whose kind is remembered. One that is forgotten counts as TCP.
	maxSockets = 1 << 14
	// rawCall, in the second field of a message's header, marks a call that is traced by its number.
	rawCall = 6
)

type descriptor struct{ process, fd uint64 }

// trace is gVisor's account of the code's calls of connect. It is a backend.Dials.
type trace struct {
	socket *os.File
	// madeNode is called at each call that can make a FIFO. Only a writable root has those traced.
	madeNode func()

	mu      sync.Mutex // held from a message's receipt until it has been reported
	message [512]byte
	udp     map[descriptor]bool
}

// receiveTrace takes the connection that runsc has made by the time that the guest answers.
func receiveTrace(from *os.File, madeNode func()) (*trace, error) {
	_, fds, err := fdpass.Receive(from)
	if err == nil && len(fds) != 1 {
		err = unix.EBADMSG
	}
	if err == nil {
		err = unix.SetNonblock(fds[0], true)
	}
	if err != nil {
		fdpass.Close(fds)
		return nil, fmt.Errorf("receiving gVisor's trace of connections: %w", err)
	}
	return &trace{socket: os.NewFile(uintptr(fds[0]), "trace"), madeNode: madeNode, udp: map[descriptor]bool{}}, nil
}

func (t *trace) Serve(report func(netip.AddrPort)) {
	if raw, err := t.socket.SyscallConn(); err == nil {
		_ = raw.Read(func(fd uintptr) (done bool) {
			for {
				if err := t.next(int(fd), report); err != nil {
					return !errors.Is(err, unix.EAGAIN)
				}
			}
		})
	}
}

func (t *trace) Flush(report func(netip.AddrPort)) {
	_ = fdpass.Use(t.socket, func(fd int) (err error) {
		for i := 0; i < maxQueued && err == nil; i++ {
			err = t.next(fd, report)
		}
		return err
	})
}

// next takes one message, if one is waiting.
func (t *trace) next(fd int, report func(netip.AddrPort)) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	n, err := unix.Read(fd, t.message[:])
	if err != nil {
		return err
	} else if n == 0 {
		return os.ErrClosed
	}
	if n >= 4 && binary.LittleEndian.Uint16(t.message[2:]) == rawCall {
		t.madeNode()
	} else if to, ok := t.dialled(t.message[:n]); ok {
		report(to)
	}
	return nil
}

// dialled reads a header, which starts with its own size, and then gVisor's protocol buffer Socket or Connect.
// As on Linux's own kernel, to connect a UDP socket is no dial.
func (t *trace) dialled(message []byte) (to netip.AddrPort, ok bool) {
	const (
		context, exit, connectFD, socketType, connectAddress = 1, 2, 4, 5, 6
		contextProcess, exitResult, exitErrno                = 4, 1, 2
	)
	if len(message) < 2 {
		return to, false
	}
	call := message[min(int(binary.LittleEndian.Uint16(message)), len(message)):]
	process := number(nested(call, context), contextProcess)
	if field(call, exit) == nil { // a connect is traced as it begins
		to, ok = egressmsg.Outward(nested(call, connectAddress))
		return to, ok && !t.udp[descriptor{process, number(call, connectFD)}]
	}
	if made := nested(call, exit); number(made, exitErrno) == 0 {
		if len(t.udp) == maxSockets {
			clear(t.udp)
		}
		t.udp[descriptor{process, number(made, exitResult)}] = number(call, socketType)&^(unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK) == unix.SOCK_DGRAM
	}
	return to, false
}

// field returns a protocol buffer's field as it is encoded, or nil.
func field(message []byte, wanted protowire.Number) []byte {
	for {
		found, _, size := protowire.ConsumeField(message)
		if size < 0 {
			return nil
		} else if found == wanted {
			return message[protowire.SizeTag(found):size]
		}
		message = message[size:]
	}
}

func nested(message []byte, wanted protowire.Number) []byte {
	value, _ := protowire.ConsumeBytes(field(message, wanted))
	return value
}

func number(message []byte, wanted protowire.Number) uint64 {
	value, _ := protowire.ConsumeVarint(field(message, wanted))
	return value
}
