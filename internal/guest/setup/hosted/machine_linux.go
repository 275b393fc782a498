package hosted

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

	"github.com/sable/sable/internal/base/cgroup"
	"github.com/sable/sable/internal/base/cleanup"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/headtail"
	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/guest/agent"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/fdpass"
	"github.com/sable/sable/internal/protocol/setup"
	"github.com/sable/sable/internal/protocol/setup/hostedmsg"
)

// unusedID returns an id for root to run the code as, which templates do not give out. It is
// random because RLIMIT_NPROC counts a user's processes in the vendor's other containers too.
func unusedID() int {
	if ids, _ := os.ReadFile("/proc/self/uid_map"); strings.HasSuffix(string(ids), " 4294967295\n") {
		return 0x7100_0000 + rand.N(0x0100_0000)
	}
	return 40_000 + rand.N(20_000) // a container's own namespace has 65,536
}

// machine is the vendor's sandbox, in which this process runs. Nothing that is made in it needs cleaning up.
type machine struct {
	hostedmsg.Request
	report   hostedmsg.Report
	self     string
	root     bool
	uid, gid int    // the code's
	dir      string // for all that is the sandbox's own
	group    *cgroup.Group
	log      *headtail.Buffer

	cmd    *exec.Cmd
	stream *os.File
}

func newMachine(self string, env []string) *machine {
	m := &machine{self: self, uid: os.Geteuid(), gid: os.Getegid(), report: hostedmsg.Report{Env: env}, log: headtail.New(4 << 10), group: &cgroup.Group{}}
	m.root = m.uid == 0
	if m.root {
		m.uid = unusedID()
		m.gid = m.uid
	}
	return m
}

func (m *machine) build() error {
	if m.Version != protocol.Version {
		return protocol.ErrVersion
	}
	if agent.OnGVisor() {
		return errdefs.Unavailablef("the remote sandbox runs on gVisor, where the guest cannot be kept from the code; use a template with a Linux kernel")
	}
	unix.Umask(0o022)
	if err := m.makeFolder(); err != nil {
		return err
	}
	m.limit()
	err := m.inNamespaces()
	if err != nil && !errors.Is(err, errdefs.ErrInvalid) {
		m.stop()
		m.report.NoNamespaces = termsafe.Line(err.Error(), 200)
		err = m.inPlace()
	}
	if err != nil {
		return err
	}
	// Until now the file was needed to start the guest, and this process had to be dumpable to write the guest's id maps.
	return errors.Join(os.Remove(m.self), unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0))
}

// makeFolder prefers /var/tmp, which is seldom in memory and is not the code's to write.
func (m *machine) makeFolder() (err error) {
	for _, parent := range []string{"/var/tmp", "/tmp"} {
		m.dir = parent + "/.sable-" + m.ID
		if err = os.Mkdir(m.dir, 0o755); err == nil {
			return os.Setenv("SABLE_HOME", m.dir) // for the cleanup record
		}
	}
	return errdefs.Unavailablef("cannot make a folder in the remote sandbox: %v; use a template whose /tmp can be written", err)
}

// limit makes what cgroups it can, and finds out what else can hold the limits.
func (m *machine) limit() {
	code := cgroup.Limits{Memory: m.Memory, Pids: m.Pids, CPUs: m.CPUs}
	ceiling := cgroup.Limits{Memory: code.Memory + code.Memory/2 + protocol.GuestMemory, Pids: code.Pids + protocol.GuestPids, CPUs: code.CPUs + protocol.GuestCPUs}
	m.report.Memory = machineMemory()
	group, err := cgroup.New(cgroup.Request{ID: m.ID, Cleanup: cleanup.Begin(m.ID), Ceiling: ceiling, Code: &code, UID: m.uid, Disposable: true})
	if err != nil {
		group = &cgroup.Group{Why: termsafe.Line(err.Error(), 200)}
	}
	m.group, m.report.Cgroups = group, hostedmsg.Cgroups{Memory: group.Memory, Pids: group.Pids, CPU: group.CPU, Why: group.Why}
	var cores unix.CPUSet
	m.report.MayPin = unix.SchedGetaffinity(0, &cores) == nil && unix.SchedSetaffinity(0, &cores) == nil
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

// cgroup says how the code joins its cgroup. It is nil if there is none.
func (m *machine) cgroup() *setup.Cgroup {
	if len(m.group.Tasks) == 0 && m.group.Dir == "" {
		return nil
	}
	cgroup := &setup.Cgroup{Dir: m.group.Dir, Counters: m.group.Counters}
	for i := range m.group.Tasks {
		cgroup.Join = append(cgroup.Join, setup.FirstFD+i)
	}
	return cgroup
}

// start runs the guest in one of the modes that a local back end uses, and returns once it has isolated itself.
func (m *machine) start(mode string, attributes *syscall.SysProcAttr, config any) error {
	program, err := os.Open(m.self)
	if err != nil {
		return err
	}
	defer program.Close()
	stream, theirs, err := fdpass.Pair(unix.SOCK_STREAM)
	if err != nil {
		return err
	}
	m.stream, m.cmd = stream, &exec.Cmd{
		Path: "/proc/self/fd/3", Args: []string{"sable-guest", mode, strconv.Itoa(len(m.group.Tasks))}, Env: []string{"GOMAXPROCS=2"}, Dir: "/",
		Stdin: theirs, Stdout: theirs, Stderr: m.log, ExtraFiles: append([]*os.File{program}, m.group.Tasks...), SysProcAttr: attributes,
		WaitDelay: time.Second,
	}
	err = m.group.Start(context.Background(), m.cmd)
	theirs.Close()
	if err != nil {
		return fmt.Errorf("cannot start the guest: %w", err)
	}
	err = protocol.NewConn(stream, protocol.MaxGuestFrame).Ask(config, nil)
	if _, refused := errors.AsType[*protocol.Failure](err); err != nil && !refused {
		return errdefs.Unavailablef("the guest ended while it started (%s); use another template", termsafe.Line(m.stop().Log, 300))
	}
	return err
}

// stop ends the guest, which kills the code when its stream ends.
func (m *machine) stop() hostedmsg.Postmortem {
	if m.cmd != nil && m.cmd.Process != nil && m.cmd.ProcessState == nil {
		m.stream.Close()
		defer time.AfterFunc(linger, func() { _ = m.cmd.Process.Kill() }).Stop()
		_ = m.cmd.Wait() // the log says why
	}
	return hostedmsg.Postmortem{OOM: m.group.GuestOOM(), Log: strings.TrimSpace(string(m.log.Take()))}
}
