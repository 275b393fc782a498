package outpost

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/capture"
	"github.com/sable/sable/internal/cgroup"
	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/guest"
	"github.com/sable/sable/internal/inert"
	"github.com/sable/sable/internal/jail"
	"github.com/sable/sable/internal/lease"
	"github.com/sable/sable/internal/parcel"
	"github.com/sable/sable/internal/wall"
	"github.com/sable/sable/internal/wire"
)

// stranger returns an id for root to run the code as, which templates do not give out. It is
// random because RLIMIT_NPROC counts a user's processes in the vendor's other containers too.
func stranger() int {
	if ids, _ := os.ReadFile("/proc/self/uid_map"); strings.HasSuffix(string(ids), " 4294967295\n") {
		return 0x7100_0000 + rand.N(0x0100_0000)
	}
	return 40_000 + rand.N(20_000) // a container's own namespace has 65,536
}

// site is a vendor's sandbox. All that is made in it goes when it does.
type site struct {
	Request
	report   Report
	self     string
	root     bool
	uid, gid int    // the code's
	dir      string // for all that is the sandbox's own
	group    *cgroup.Group
	log      *capture.Buffer

	cmd    *exec.Cmd
	stream *os.File
}

func newSite(self string, env []string) *site {
	s := &site{self: self, uid: os.Geteuid(), gid: os.Getegid(), report: Report{Env: env}, log: capture.New(4 << 10), group: &cgroup.Group{}}
	if s.root = s.uid == 0; s.root {
		s.uid = stranger()
		s.gid = s.uid
	}
	return s
}

func (s *site) build() error {
	if s.Version != wire.Version {
		return wire.ErrVersion
	}
	if guest.OnGVisor() {
		return fault.Unavailablef("the remote sandbox runs on gVisor, where the guest cannot be kept from the code; use a template with a Linux kernel")
	}
	unix.Umask(0o022)
	if err := s.makeFolder(); err != nil {
		return err
	}
	s.limit()
	err := s.inNamespaces()
	if err != nil && !errors.Is(err, fault.ErrInvalid) {
		s.stop()
		s.report.NoNamespaces = inert.Line(err.Error(), 200)
		err = s.inPlace()
	}
	if err != nil {
		return err
	}
	// Neither can come sooner: the guest is run from this file, and its ids are mapped through /proc.
	return errors.Join(os.Remove(s.self), unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0))
}

// makeFolder prefers /var/tmp, which is seldom in memory and is not the code's to write.
func (s *site) makeFolder() (err error) {
	for _, parent := range []string{"/var/tmp", "/tmp"} {
		s.dir = parent + "/.sable-" + s.ID
		if err = os.Mkdir(s.dir, 0o755); err == nil {
			return os.Setenv("SABLE_HOME", s.dir) // for the lease
		}
	}
	return fault.Unavailablef("cannot make a folder in the remote sandbox: %v; use a template whose /tmp can be written", err)
}

// limit makes what cgroups it can, and finds out what else can hold the limits.
func (s *site) limit() {
	code := cgroup.Limits{Memory: s.Memory, Pids: s.Pids, CPUs: s.CPUs}
	ceiling := cgroup.Limits{Memory: code.Memory + code.Memory/2 + wall.GuestMemory, Pids: code.Pids + wall.GuestPids, CPUs: code.CPUs + wall.GuestCPUs}
	s.report.Memory = machineMemory()
	group, err := cgroup.New(cgroup.Request{ID: s.ID, Lease: lease.Begin(s.ID), Ceiling: ceiling, Code: &code, UID: s.uid, Disposable: true})
	if err != nil {
		group = &cgroup.Group{Why: inert.Line(err.Error(), 200)}
	}
	s.group, s.report.Cgroups = group, Cgroups{group.Memory, group.Pids, group.CPU, group.Why}
	var cores unix.CPUSet
	s.report.MayPin = unix.SchedGetaffinity(0, &cores) == nil && unix.SchedSetaffinity(0, &cores) == nil
}

func machineMemory() int64 {
	var machine unix.Sysinfo_t
	_ = unix.Sysinfo(&machine) // cannot fail
	total := int64(machine.Totalram) * int64(machine.Unit)
	text, _ := os.ReadFile("/sys/fs/cgroup/memory.max") // a container's
	if limit, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); err == nil {
		return min(total, limit)
	}
	return total
}

// cgroup tells a guest the way into the code's, if there is one.
func (s *site) cgroup() *jail.Cgroup {
	if len(s.group.Tasks) == 0 && s.group.Dir == "" {
		return nil
	}
	way := &jail.Cgroup{Dir: s.group.Dir, Counters: s.group.Counters}
	for i := range s.group.Tasks {
		way.Join = append(way.Join, jail.FirstFD+i)
	}
	return way
}

// start runs the guest in one of the modes that a local back end uses, and returns once its wall is up.
func (s *site) start(mode string, attributes *syscall.SysProcAttr, config any) error {
	program, err := os.Open(s.self)
	if err != nil {
		return err
	}
	defer program.Close()
	stream, theirs, err := parcel.Pair(unix.SOCK_STREAM)
	if err != nil {
		return err
	}
	s.stream, s.cmd = stream, &exec.Cmd{
		Path: "/proc/self/fd/3", Args: []string{"sable-guest", mode, strconv.Itoa(len(s.group.Tasks))}, Env: []string{"GOMAXPROCS=2"}, Dir: "/",
		Stdin: theirs, Stdout: theirs, Stderr: s.log, ExtraFiles: append([]*os.File{program}, s.group.Tasks...), SysProcAttr: attributes,
		WaitDelay: time.Second,
	}
	err = s.group.Start(context.Background(), s.cmd)
	if theirs.Close(); err != nil {
		return fmt.Errorf("cannot start the guest: %w", err)
	}
	conn := wire.NewConn(stream, wire.MaxGuestFrame)
	if err = conn.SendJSON(wire.KindRequest, config); err == nil {
		err = conn.Expect(wire.KindOK, nil)
	}
	if _, refused := errors.AsType[*wire.Failure](err); err != nil && !refused {
		return fault.Unavailablef("the guest ended while it started (%s); use another template", inert.Line(s.stop().Log, 300))
	}
	return err
}

// stop ends the guest, which kills the code when its stream ends.
func (s *site) stop() Farewell {
	if s.cmd != nil && s.cmd.Process != nil && s.cmd.ProcessState == nil {
		s.stream.Close()
		defer time.AfterFunc(linger, func() { _ = s.cmd.Process.Kill() }).Stop()
		_ = s.cmd.Wait() // the log says why
	}
	return Farewell{OOM: s.group.GuestOOM(), Log: strings.TrimSpace(string(s.log.Take()))}
}
