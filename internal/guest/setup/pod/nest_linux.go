package pod

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/guest/agent"
	"github.com/sable/sable/internal/guest/netproxy"
	"github.com/sable/sable/internal/guest/setup/namespaces"
	"github.com/sable/sable/internal/protocol/egressmsg"
	"github.com/sable/sable/internal/protocol/setup/podmsg"
)

// nest runs the guest in a network namespace of its own, and returns when that
// guest has ended. A refusal says why the pod allows none; the stream is then untouched.
//
// It makes no pid namespace, since a container's masked /proc cannot be mounted again.
func nest(stream *os.File, request *podmsg.Request) (refusal, err error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "ours"), os.NewFile(uintptr(pair[1]), "theirs")
	defer ours.Close()
	child, err := startNested(stream, theirs, unix.CAP_NET_ADMIN, unix.CAP_NET_BIND_SERVICE)
	if errors.Is(err, unix.EINVAL) && agent.OnGVisor() { // a release that has no ambient set, and needs none
		child, err = startNested(stream, theirs)
	}
	theirs.Close()
	if err != nil {
		return fmt.Errorf("making one: %w", errors.Unwrap(err)), nil
	}
	// Only now, or the child's ids could not have been mapped. It runs nothing until it has the request.
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return nil, err
	}
	if err := json.NewEncoder(ours).Encode(request); err != nil {
		return nil, err
	}
	var why string
	if err := json.NewDecoder(ours).Decode(&why); err != nil {
		return nil, errors.Join(err, child.Wait())
	}
	if why != "" {
		_ = child.Wait() // it has said why
		return errors.New(why), nil
	}
	stream.Close()
	for number := range syscall.Signal(32) { // Go's handlers would end PID 1, and the sandbox with it
		if number != unix.SIGCHLD {
			signal.Ignore(number)
		}
	}
	return nil, child.Wait()
}

func startNested(stream, control *os.File, capabilities ...uintptr) (*exec.Cmd, error) {
	same := func(id int) []syscall.SysProcIDMap {
		return []syscall.SysProcIDMap{{ContainerID: id, HostID: id, Size: 1}}
	}
	cmd := exec.Command(podmsg.Guest, podmsg.Mode, podmsg.Nested)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = stream, stream, os.Stderr, []*os.File{control}
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Setsid: true, Cloneflags: unix.CLONE_NEWUSER | unix.CLONE_NEWNET, AmbientCaps: capabilities,
		UidMappings: same(os.Getuid()), GidMappings: same(os.Getgid()),
	}
	return cmd, cmd.Start()
}

func inNamespace() error {
	runtime.GOMAXPROCS(2)
	control := os.NewFile(3, "control")
	var request podmsg.Request
	if err := json.NewDecoder(control).Decode(&request); err != nil {
		return err
	}
	why := ""
	if err := setUp(&request); err != nil {
		why = "setting one up: " + err.Error()
	}
	if err := errors.Join(json.NewEncoder(control).Encode(why), control.Close()); err != nil || why != "" {
		return err
	}
	return serve(&request, agent.BeneathInit(), func(*podmsg.Report) {})
}

func setUp(request *podmsg.Request) error {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil { // as on an old gVisor
		return fmt.Errorf("becoming a subreaper: %w", err)
	}
	err := namespaces.RaiseLoopback()
	if agent.OnGVisor() { // its loopback is up from the start, and it takes no routes
		err = nil
	} else if err == nil {
		err = netproxy.AddRoutes(request.Routes)
	}
	// The network proxy binds low ports, and a container's /proc/sys is read-only.
	if err = errors.Join(err, namespaces.KeepOnly(unix.CAP_NET_BIND_SERVICE)); err != nil {
		return err
	}
	listener, err := net.Listen("tcp4", egressmsg.ResolverIP+":80")
	if err != nil {
		return err
	}
	return listener.Close()
}
