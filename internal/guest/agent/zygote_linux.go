package agent

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/base/cgroup"
	"github.com/sable/sable/internal/guest/seccomp"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/fdpass"
	"github.com/sable/sable/internal/protocol/limitview"
)

// BecomeZygote executes the Python that is forked into sandboxes, with requests
// as its descriptor 3. It must be called on the main thread.
func BecomeZygote(python *protocol.Call, requests int, size *limitview.Size) error {
	// No guest answers for it, so it is pinned until its imports have counted the processors.
	if size.HidesCores() {
		cores, err := cgroup.PickCores(size.Cores())
		if err == nil {
			err = unix.SchedSetaffinity(0, cores)
		}
		if err != nil {
			return err
		}
	}
	// Python sets its streams up by what they are, and those of its forks are pipes.
	var input [2]int
	if err := errors.Join(unix.Pipe2(input[:], unix.O_CLOEXEC), unix.Chdir(string(python.Dir))); err != nil {
		return err
	}
	argv, env := protocol.Strings(python.Argv), protocol.Strings(python.Env)
	program, err := lookPath(argv[0], env, unix.AT_FDCWD)
	if err != nil {
		return cannotExec(&protocol.Call{Argv: python.Argv, Driver: true}, err)
	}
	signal.Notify(make(chan os.Signal, 1)) // exec resets a signal that is caught, but not one that is ignored
	err = errors.Join(unix.PthreadSigmask(unix.SIG_SETMASK, new(unix.Sigset_t), nil), unix.Dup3(input[0], 0, 0), unix.Dup3(2, 1, 0), unix.Dup3(requests, 3, 0), unix.SetNonblock(3, false),
		unix.Setrlimit(unix.RLIMIT_CORE, coreLimit()), seccomp.Install(seccomp.Zygote()))
	if err != nil {
		return err
	}
	return syscall.Exec(program, argv, env)
}

// Zygote has the descriptors with which a guest asks the zygote for a fork. It may ask once.
type Zygote struct {
	Requests  int
	CgroupFDs []int // files that take the process which writes 0 to them into the code's cgroup
}

// takeZygote returns the zygote only once. Whoever takes it must close it before any code runs.
func (g *guest) takeZygote() *Zygote { return g.zygote.Swap(nil) }

func (p *Zygote) close() {
	if p != nil {
		fdpass.Close(append(p.CgroupFDs, p.Requests))
	}
}

// adopt has the zygote fork into this sandbox, and returns once that fork is the guest's child and waits for a call.
// sable_zygote.py is the other side.
func (s *starter) adopt(zygote *Zygote, call *protocol.Call) (*process, error) {
	p := &process{exited: make(chan struct{})}
	rlimits, err := s.limits(p, nil)
	if err == nil {
		s.g.procs.expect(p)
		err = s.request(zygote, p, call, append(rlimits, fixed(uintptr(tagResource()), p.tag)))
	}
	var pid int
	if err == nil {
		s.g.listenTo(p)
		pid, err = p.awaitReady()
	}
	if err == nil {
		err = s.g.procs.adopt(p, pid)
	}
	if err != nil {
		_ = unix.Kill(-1, unix.SIGKILL) // this is PID 1, and nothing else has started
		s.g.procs.forget(p)
		p.closeAll()
		return nil, err
	}
	p.offerToOOMKiller()
	return p, nil
}

func (s *starter) request(zygote *Zygote, p *process, call *protocol.Call, rlimits []rlimit) error {
	var fds []int
	defer func() { fdpass.Close(fds) }()
	for _, name := range []string{"pid", "user", "mnt", "net", "ipc", "uts"} {
		fd, err := unix.Open("/proc/self/ns/"+name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			return fmt.Errorf("opening the sandbox's namespaces: %w", err)
		}
		fds = append(fds, fd)
	}
	theirs, err := p.makeDescriptors(call)
	fds = append(fds, theirs...)
	if err != nil {
		return err
	}
	requests, err := unix.FcntlInt(uintptr(zygote.Requests), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return err
	}
	socket := os.NewFile(uintptr(requests), "zygote")
	defer socket.Close()
	if err := fdpass.Send(socket, []byte{0}, append(fds, zygote.CgroupFDs...)...); err != nil {
		return fmt.Errorf("asking for a fork: %w", err)
	}
	fdpass.Close(fds) // so that the write below fails if nothing reads it
	fds = nil

	// These go to the fork alone.
	var limits, cores []string
	for _, r := range rlimits {
		limits = append(limits, fmt.Sprintf("%d:%d", r.resource, r.value.Max))
	}
	for _, core := range cgroup.Members(s.cores) {
		cores = append(cores, strconv.Itoa(core))
	}
	rules := slices.Concat(seccomp.Deny(unix.SYS_SETNS), s.rules, s.g.asked)
	filter := fmt.Sprintf("%d %d %s", unix.SYS_SECCOMP, s.g.listenFlags, seccomp.Hex(rules))
	p.tell(append([]string{strconv.Itoa(protocol.UID), string(call.Dir), strings.Join(limits, " "), strings.Join(cores, " "), filter}, protocol.Strings(call.Env)...))
	return nil
}
