package namespaces

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/guest/seccomp"
	"github.com/sable/sable/internal/protocol/fdpass"
	"github.com/sable/sable/internal/protocol/setup"
)

const traceSocket = setup.Bundle + "/trace"

// traceConfig has gVisor describe each new socket and each connect to traceSocket. While that is full, the call waits.
// With a writable root it also tells of each call that can make a FIFO.
func (r *Runsc) traceConfig() []byte {
	points := `{"name": "syscall/socket/exit", "context_fields": ["group_id"]}, {"name": "syscall/connect/enter", "context_fields": ["group_id"]}`
	if r.Overlay != nil {
		for _, call := range seccomp.MakingNodes {
			points += fmt.Sprintf(`, {"name": "syscall/sysno/%d/enter"}`, call)
		}
	}
	return []byte(`{"trace_session": {"name": "Default", "points": [` + points + `],
		"sinks": [{"name": "remote", "config": {"endpoint": "` + traceSocket + `", "retries": 1000}}]}}`)
}

// offerTrace waits in the background for runsc to connect, and passes that connection to the host.
func (r *Runsc) offerTrace() error {
	listener, err := unix.Socket(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	unix.CloseOnExec(r.Trace)
	err = errors.Join(unix.Bind(listener, &unix.SockaddrUnix{Name: traceSocket}), unix.Listen(listener, 1), os.WriteFile(setup.TraceConfig, r.traceConfig(), 0o644))
	if err != nil {
		return err
	}
	go func() {
		host := os.NewFile(uintptr(r.Trace), "trace")
		defer host.Close()
		defer unix.Close(listener)
		conn, _, err := unix.Accept4(listener, unix.SOCK_CLOEXEC)
		if err != nil {
			return // and runsc does not start
		}
		defer unix.Close(conn)
		// Each side sends its version, as a protocol buffer. In version 1 a message is sent before its call goes on.
		_, _ = unix.Read(conn, make([]byte, 1<<10))
		if fdpass.Send(host, []byte{0}, conn) == nil {
			_, _ = unix.Write(conn, []byte{1 << 3, 1})
		}
	}()
	return nil
}
