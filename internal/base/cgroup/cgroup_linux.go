// Package cgroup gives a sandbox its control groups, v1 or v2: one around the
// guest and all that it starts, and one inside that for the code alone.
//
// They are made beneath the cgroup that this process is in, or in a scope that
// systemd delegates.
package cgroup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/base/cleanup"
	"github.com/sable/sable/internal/protocol"
)

// Limits are a cgroup's. Swap is never allowed.
type Limits struct {
	Memory int64
	Pids   int
	CPUs   float64
}

// cpuPeriod is the span, in microseconds, in which a CPU quota is spent.
const cpuPeriod = 100_000

func (l Limits) cpuQuota() string { return strconv.Itoa(int(l.CPUs * cpuPeriod)) }

// cpuMax is the quota as v2 takes it.
func (l Limits) cpuMax() string { return l.cpuQuota() + " " + strconv.Itoa(cpuPeriod) }

// Request describes the cgroups for one sandbox.
type Request struct {
	ID      string
	Tenant  string          // sandboxes with the same one, if it is not empty, get one share of the processors and the disks between them
	Cleanup *cleanup.Record // removes them
	Ceiling Limits
	Code    *Limits // nil if the guest cannot put the code in a cgroup of its own
	UID     int     // the guest's, on the host
	// StartScope is nil to ask for no scope.
	StartScope ScopeStarter
	// Disposable says that the machine is the sandbox's alone, so that this process's cgroup need not be delegated.
	Disposable bool
}

// Group is a sandbox's cgroups. The fields are final once Start has returned.
type Group struct {
	// Memory, Pids and CPU say which limits the kernel holds.
	Memory, Pids, CPU bool
	// Why says why it does not hold the others.
	Why string
	// Tasks (v1) and Dir (v2) are how a process joins the code's cgroup. Tasks are
	// ready before Start, to be passed to the guest; the caller closes them.
	Tasks []*os.File
	Dir   string
	// Counters are those of the code's cgroup, or else of the ceiling.
	Counters protocol.Counters

	request  Request
	share    *share   // nil if the ceiling is in none
	ceilings []string // v1: one in each hierarchy
	ioShare  string   // v1: the tenant's share of the disks, in which a sandbox needs no cgroup of its own
	ownV1    map[string]string
	baseV2   string
	guestDir string // v2
	guestOOM string
	cpuDir   string // the ceiling that has the quota
	scoped   bool   // the cgroups are made once systemd has put the guest in a scope
}

// New makes what cgroups this process may. Having no right to any is not an
// error. The caller must Leave, even after an error.
func New(request Request) (*Group, error) {
	g := &Group{request: request, Why: "no cgroup is delegated to this user"}
	own := ownCgroups()
	if own["memory"] != "" || own["pids"] != "" {
		return g, g.makeV1(own)
	}
	if own[""] == "" {
		g.Why = "no cgroup file system is mounted"
		return g, nil
	}
	if base := ceilingBaseV2(); base != "" {
		return g, g.makeV2(base)
	}
	if base := g.findBaseV2(own[""], false); base != "" {
		return g, g.makeV2(base)
	}
	g.scoped = true
	return g, nil
}

// Sibling makes the cgroups for a process that one of g's will start. They lie
// where g's do, in its scope if it has one, so systemd is not asked again. The
// caller must Leave, even after an error.
func (g *Group) Sibling(request Request) (*Group, error) {
	s := &Group{request: request, Why: g.Why}
	switch {
	case len(g.ceilings) > 0:
		return s, s.makeV1(g.ownV1)
	case g.baseV2 != "":
		return s, s.makeV2(g.baseV2)
	}
	return s, nil
}

// Base is the v2 cgroup that holds g and its siblings, or "".
func (g *Group) Base() string { return g.baseV2 }

// Start starts cmd inside the ceiling. cmd must not start processes or use much
// memory until Start has returned. After an error, cmd may be running.
func (g *Group) Start(ctx context.Context, cmd *exec.Cmd) error {
	switch {
	case len(g.ceilings) > 0:
		return g.startV1(cmd)
	case g.guestDir != "":
		return g.startV2(cmd)
	}
	if err := cmd.Start(); err != nil || !g.scoped {
		return err
	}
	return g.adopt(ctx, cmd.Process.Pid)
}

// LimitCPUs changes the ceiling's quota, if it has one.
func (g *Group) LimitCPUs(cpus float64) error {
	limits := Limits{CPUs: cpus}
	switch {
	case !g.CPU:
		return nil
	case g.guestDir != "":
		return write(g.cpuDir, "cpu.max", limits.cpuMax())
	}
	// As in levelV1, a parent may hold it to less.
	if err := write(g.cpuDir, "cpu.cfs_quota_us", limits.cpuQuota()); !errors.Is(err, unix.EINVAL) {
		return err
	}
	return nil
}

// GuestOOM reports whether the kernel killed a process outside the code's cgroup for memory.
func (g *Group) GuestOOM() bool { return figures(g.guestOOM)["oom_kill"] > 0 }

// ReachedCeiling reports whether the sandbox has run into a memory limit of its own.
func (g *Group) ReachedCeiling() bool {
	dir := filepath.Dir(g.guestOOM)
	if g.guestDir != "" {
		if g.Dir != "" {
			dir = filepath.Dir(g.Dir)
		}
		return figures(dir + "/memory.events")["oom"] > 0
	}
	peak, _ := number(dir + "/memory.max_usage_in_bytes")
	return protocol.NearLimit(peak, g.request.Ceiling.Memory)
}

func read(path string) string {
	data, _ := os.ReadFile(path)
	return strings.TrimSpace(string(data))
}

// write avoids os.File, which would add each of these files to the poller.
func write(dir, name, value string) error {
	path := filepath.Join(dir, name)
	fd, err := unix.Open(path, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		_, err = unix.Write(fd, []byte(value))
		unix.Close(fd)
	}
	if err != nil {
		return fmt.Errorf("writing %s to %s: %w", value, path, err)
	}
	return nil
}

// optional drops the error for a file that this kernel does not have.
func optional(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func mayWrite(path string) bool { return unix.Access(path, unix.W_OK) == nil }

// mkdir makes a cgroup that anyone can enter, whatever the umask. The guest is another
// user, and without its counters a kill at a limit would go unreported.
func mkdir(dir string) error {
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	return os.Chmod(dir, 0o755)
}
