package pod

import (
	"encoding/binary"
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
func Run(role, argument, another string) error {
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
	case podmsg.Enclosed:
		return serveEnclosed(argument, another)
	}
	return fmt.Errorf("a pod has no role %q", role)
}

func sandbox() error {
	socket, err := acceptOne(guestSocket)
	if err != nil {
		return err
	}
	var imageUser ids
	if err := binary.Read(socket, binary.BigEndian, &imageUser); err != nil {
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
	if request.Root == nil && !hasNoNetwork() {
		refusal, err := nest(socket, &request)
		if refusal == nil {
			return err
		}
		noNamespace = refusal.Error()
	}
	if err := errors.Join(unix.Dup3(int(socket.Fd()), 0, 0), unix.Dup3(int(socket.Fd()), 1, 0), socket.Close()); err != nil {
		return err
	}
	if request.Root != nil {
		return encloseSandbox(&request, imageUser)
	}
	return serve(&request, agent.Options{}, func(report *podmsg.Report) { report.NoNamespace = noNamespace })
}

// hasNoNetwork reports whether the kernel is a gVisor that was given no network.
func hasNoNetwork() bool {
	links, err := net.Interfaces()
	return agent.OnGVisor() && err == nil && len(links) == 1 && links[0].Flags&net.FlagLoopback != 0
}

// serve takes the stream from descriptors 0 and 1. It lets complete add to the report.
func serve(request *podmsg.Request, options agent.Options, complete func(*podmsg.Report)) error {
	stream, err := agent.TakeStream()
	if err != nil {
		return err
	}
	conn := protocol.NewConn(stream, protocol.MaxHostFrame)
	report, err := inspect(request)
	complete(&report)
	if err := errors.Join(conn.Answer(report, err), err); err != nil {
		return err
	}
	if err := probe(conn); err != nil {
		return err
	}
	return agent.Serve(stream, options)
}
