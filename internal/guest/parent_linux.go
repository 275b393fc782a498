package guest

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/parcel"
	"github.com/sable/sable/internal/seccomp"
	"github.com/sable/sable/internal/wall"
	"github.com/sable/sable/internal/wire"
)

// BecomeParent executes the Python that is forked into sandboxes, with requests
// as its descriptor 3. It must be called on the main thread.
func BecomeParent(python *wire.Call, requests int) error {
	// Python sets its streams up by what they are, and those of its forks are pipes.
	var input [2]int
	if err := errors.Join(unix.Pipe2(input[:], unix.O_CLOEXEC), unix.Chdir(string(python.Dir))); err != nil {
		return err
	}
	argv, env := wire.Strings(python.Argv), wire.Strings(python.Env)
	program, err := lookPath(argv[0], env, unix.AT_FDCWD)
	if err != nil {
		return refuse(&wire.Call{Argv: python.Argv, Driver: true}, err)
	}
	signal.Notify(make(chan os.Signal, 1)) // exec resets a signal that is caught, but not one that is ignored
	err = errors.Join(unix.PthreadSigmask(unix.SIG_SETMASK, new(unix.Sigset_t), nil), unix.Dup3(input[0], 0, 0), unix.Dup3(2, 1, 0), unix.Dup3(requests, 3, 0), unix.SetNonblock(3, false),
		unix.Setrlimit(unix.RLIMIT_CORE, coreLimit()), seccomp.Install(seccomp.Parent()))
	if err != nil {
		return err
	}
	return syscall.Exec(program, argv, env)
}

// Parent is a guest's one chance to ask for a fork of that Python.
type Parent struct {
	Requests int
	Doors    []int // files that take the process which writes 0 to them into the code's cgroup
}

// takeParent returns the parent only once. Whoever takes it must close it before any code runs.
func (g *guest) takeParent() *Parent { return g.parent.Swap(nil) }

func (p *Parent) close() {
	if p != nil {
		parcel.Close(append(p.Doors, p.Requests))
	}
}

// adopt has the parent fork into this sandbox, and returns once that fork is the
// guest's child and waits for its order. sable_parent.py is the other side.
func (l *launcher) adopt(parent *Parent, call *wire.Call) (*process, error) {
	p := &process{exited: make(chan struct{})}
	rlimits, err := l.limits(p)
	if err == nil {
		l.g.procs.expect(p)
		err = l.request(parent, p, call, append(rlimits, fixed(uintptr(tagResource()), p.tag)))
	}
	var pid int
	if err == nil {
		pid, err = p.awaitReady()
	}
	if err == nil {
		err = l.g.procs.adopt(p, pid)
	}
	if err != nil {
		_ = unix.Kill(-1, unix.SIGKILL) // this is PID 1, and nothing else has started
		l.g.procs.forget(p)
		p.closeAll()
		return nil, err
	}
	p.offerToOOMKiller()
	return p, nil
}

func (l *launcher) request(parent *Parent, p *process, call *wire.Call, rlimits []rlimit) error {
	var fds []int
	defer func() { parcel.Close(fds) }()
	for _, name := range []string{"pid", "user", "mnt", "net", "ipc", "uts"} {
		fd, err := unix.Open("/proc/self/ns/"+name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			return fmt.Errorf("opening the sandbox's namespaces: %w", err)
		}
		fds = append(fds, fd)
	}
	theirs, err := p.plumb(call)
	if fds = append(fds, theirs...); err != nil {
		return err
	}
	requests, err := unix.FcntlInt(uintptr(parent.Requests), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return err
	}
	socket := os.NewFile(uintptr(requests), "parent")
	defer socket.Close()
	if err := parcel.Send(socket, []byte{0}, append(fds, parent.Doors...)...); err != nil {
		return fmt.Errorf("asking for a fork: %w", err)
	}
	parcel.Close(fds) // so that the write below fails if nothing reads it
	fds = nil

	// These go to the fork alone.
	var limits, cores []string
	for _, r := range rlimits {
		limits = append(limits, fmt.Sprintf("%d:%d", r.resource, r.value.Max))
	}
	for core := 0; l.cores != nil && len(cores) < l.cores.Count(); core++ {
		if l.cores.IsSet(core) {
			cores = append(cores, strconv.Itoa(core))
		}
	}
	filter := seccomp.Hex(append(seccomp.Deny(unix.SYS_SETNS), l.rules...))
	p.tell(append([]string{strconv.Itoa(wall.UID), string(call.Dir), strings.Join(limits, " "), strings.Join(cores, " "), filter}, wire.Strings(call.Env)...))
	return nil
}
