package pod

import (
	"errors"
	"fmt"
	"net"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/guest"
	"github.com/sable/sable/internal/wire"
)

// Run plays a role. It must be called on the main thread.
func Run(role, argument string) error {
	switch role {
	case Prepare:
		return prepare(argument)
	case Sandbox:
		return sandbox()
	case Hold:
		return hold()
	case Carry:
		return carry()
	case nested:
		return inNamespace()
	}
	return fmt.Errorf("a pod has no role %q", role)
}

func sandbox() error {
	socket, err := acceptOne(guestDoor)
	if err != nil {
		return err
	}
	conn := wire.NewConn(socket, wire.MaxHostFrame)
	var request Request
	switch err := conn.Expect(wire.KindRequest, &request); {
	case err != nil:
		return err
	case request.Version != wire.Version:
		return errors.Join(conn.Answer(nil, wire.ErrVersion), wire.ErrVersion)
	case request.Listen:
		return listen(conn)
	}
	noNamespace := ""
	if !unplugged() {
		refusal, err := nest(socket, &request)
		if refusal == nil {
			return err
		}
		noNamespace = refusal.Error()
	}
	if err := errors.Join(unix.Dup3(int(socket.Fd()), 0, 0), unix.Dup3(int(socket.Fd()), 1, 0), socket.Close()); err != nil {
		return err
	}
	return serve(&request, noNamespace, guest.Options{})
}

// unplugged reports whether the kernel is a gVisor that was given no network.
func unplugged() bool {
	links, err := net.Interfaces()
	return guest.OnGVisor() && err == nil && len(links) == 1 && links[0].Flags&net.FlagLoopback != 0
}

// serve takes the stream from descriptors 0 and 1.
func serve(request *Request, noNamespace string, options guest.Options) error {
	stream, err := guest.TakeStream()
	if err != nil {
		return err
	}
	conn := wire.NewConn(stream, wire.MaxHostFrame)
	report, err := survey(request)
	report.NoNamespace = noNamespace
	if err := errors.Join(conn.Answer(report, err), err); err != nil {
		return err
	}
	if err := probe(conn); err != nil {
		return err
	}
	return guest.Serve(stream, options)
}
