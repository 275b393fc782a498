package pod

import (
	"errors"
	"fmt"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/guest/agent"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/setup/podmsg"
)

// Run does the job that role names. It must be called on the main thread.
func Run(role, argument string) error {
	switch role {
	case podmsg.Prepare:
		return prepare(argument)
	case podmsg.Sandbox:
		return sandbox()
	case podmsg.Hold:
		return hold()
	case podmsg.Folders:
		return packFolders(argument, os.Stdout)
	case podmsg.Forward:
		return forward()
	case podmsg.Nested:
		return inNamespace()
	}
	return fmt.Errorf("a pod has no role %q", role)
}

func sandbox() error {
	socket, err := acceptOne(guestSocket)
	if err != nil {
		return err
	}
	conn := protocol.NewConn(socket, protocol.MaxHostFrame)
	var request podmsg.Request
	switch err := conn.Expect(protocol.KindRequest, &request); {
	case err != nil:
		return err
	case request.Version != protocol.Version:
		return errors.Join(conn.Answer(nil, protocol.ErrVersion), protocol.ErrVersion)
	case request.Listen:
		return listen(conn)
	}
	noNamespace := ""
	if !hasNoNetwork() {
		refusal, err := nest(socket, &request)
		if refusal == nil {
			return err
		}
		noNamespace = refusal.Error()
	}
	if err := errors.Join(unix.Dup3(int(socket.Fd()), 0, 0), unix.Dup3(int(socket.Fd()), 1, 0), socket.Close()); err != nil {
		return err
	}
	return serve(&request, noNamespace, agent.Options{})
}

// hasNoNetwork reports whether the kernel is a gVisor that was given no network.
func hasNoNetwork() bool {
	links, err := net.Interfaces()
	return agent.OnGVisor() && err == nil && len(links) == 1 && links[0].Flags&net.FlagLoopback != 0
}

// serve takes the stream from descriptors 0 and 1.
func serve(request *podmsg.Request, noNamespace string, options agent.Options) error {
	stream, err := agent.TakeStream()
	if err != nil {
		return err
	}
	conn := protocol.NewConn(stream, protocol.MaxHostFrame)
	report, err := inspect(request)
	report.NoNamespace = noNamespace
	if err := errors.Join(conn.Answer(report, err), err); err != nil {
		return err
	}
	if err := probe(conn); err != nil {
		return err
	}
	return agent.Serve(stream, options)
}
