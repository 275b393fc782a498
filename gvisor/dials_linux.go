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

// maxQueued is more messages than the socket holds, and ends a Flush while the code goes on dialling.
const maxQueued = 512

// trace is gVisor's account of the code's calls of connect. It is a backend.Dials.
type trace struct {
	socket *os.File

	mu      sync.Mutex // held from a message's receipt until it has been reported
	message [512]byte
}

// receiveTrace takes the connection that runsc has made by the time that the guest answers.
func receiveTrace(from *os.File) (*trace, error) {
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
	return &trace{socket: os.NewFile(uintptr(fds[0]), "trace")}, nil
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
	if to, ok := egressmsg.Outward(sockaddrOf(t.message[:n])); ok {
		report(to)
	}
	return nil
}

// sockaddrOf reads a header, which starts with its own size, and then gVisor's protocol buffer Connect.
func sockaddrOf(message []byte) []byte {
	const addressField = 6
	if len(message) < 2 {
		return nil
	}
	for rest := message[min(int(binary.LittleEndian.Uint16(message)), len(message)):]; ; {
		field, _, size := protowire.ConsumeField(rest)
		if size < 0 {
			return nil
		}
		if field == addressField {
			sockaddr, _ := protowire.ConsumeBytes(rest[1:size])
			return sockaddr
		}
		rest = rest[size:]
	}
}
