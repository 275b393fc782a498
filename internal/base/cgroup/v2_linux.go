package cgroup

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/base/cleanup"
)

// leaf names the child that takes the processes of a delegated cgroup, which cannot both hold
// processes and limit its children.
const leaf = "sable-host"

var controllersV2 = []string{"memory", "pids", "cpu", "io"}

// controllersIn returns those of controllersV2 that a file lists.
func controllersIn(path string) []string {
	have := strings.Fields(read(path))
	return slices.DeleteFunc(slices.Clone(controllersV2), func(c string) bool { return !slices.Contains(have, c) })
}

var preparing sync.Mutex

// findBaseV2 returns the cgroup in which to make sandboxes', or "". lastResort says
// that systemd could not be asked for one.
func (g *Group) findBaseV2(own string, lastResort bool) string {
	preparing.Lock()
	defer preparing.Unlock()
	if filepath.Base(own) == leaf {
		own = filepath.Dir(own)
	}
	offered := controllersIn(own + "/cgroup.controllers")
	if len(offered) == 0 || !mayWrite(own) || !mayWrite(own+"/cgroup.procs") {
		return ""
	}
	// systemd rewrites the controllers of a cgroup that it has not delegated.
	var st unix.Stat_t
	given := g.request.Disposable || lastResort && unix.Stat(own, &st) == nil && st.Uid != 0
	if systemdRuns() && !delegated(own) && !given {
		return ""
	}
	if len(controllersIn(own+"/cgroup.subtree_control")) == len(offered) {
		return own
	}
	if unix.Access(own+"/cgroup.type", unix.F_OK) != nil {
		// The machine's root cgroup, whose controllers are not ours to change.
		if len(controllersIn(own+"/cgroup.subtree_control")) > 0 {
			return own
		}
		return ""
	}
	// New processes may start while the others move.
	for range 5 {
		if err := os.Mkdir(filepath.Join(own, leaf), 0o755); err != nil && !errors.Is(err, os.ErrExist) {
			break
		}
		for pid := range strings.FieldsSeq(read(own + "/cgroup.procs")) {
			_ = write(filepath.Join(own, leaf), "cgroup.procs", pid) // if it stays, the next step fails
		}
		if enable(own) == nil {
			return own
		}
	}
	return ""
}

func delegated(dir string) bool {
	return slices.ContainsFunc([]string{"user.delegate", "trusted.delegate"}, func(name string) bool {
		var value [1]byte
		n, _ := unix.Getxattr(dir, name, value[:])
		return n == 1 && value[0] == '1'
	})
}

// enable hands every controller that dir has on to its children.
func enable(dir string) error {
	offered := controllersIn(dir + "/cgroup.controllers")
	if len(offered) == 0 {
		return nil
	}
	return write(dir, "cgroup.subtree_control", "+"+strings.Join(offered, " +"))
}

func (g *Group) makeV2(base string) error {
	g.baseV2 = base
	if !g.scoped { // a scope holds only this sandbox
		shareIn, err := g.joinShare([]string{base}, enable)
		if err != nil {
			return err
		}
		base = shareIn[base]
	}
	ceiling := filepath.Join(base, cleanup.Prefix+g.request.ID)
	if !g.scoped { // systemd removes a scope once it is empty
		if err := g.request.Cleanup.AddCgroups(ceiling); err != nil {
			return err
		}
	}
	if err := g.levelV2(ceiling, g.request.Ceiling); err != nil {
		return err
	}
	g.cpuDir = ceiling
	g.guestDir, g.guestOOM = ceiling, g.Counters.OOM
	if g.request.Code == nil {
		return nil
	}
	g.guestDir, g.guestOOM, g.Dir = ceiling+"/guest", ceiling+"/guest/memory.events", ceiling+"/code"
	if err := errors.Join(enable(ceiling), mkdir(g.guestDir), g.levelV2(g.Dir, *g.request.Code)); err != nil {
		return err
	}
	if g.request.UID == os.Geteuid() {
		return nil
	}
	// Starting a process in a cgroup takes write access there and where the two branches meet.
	return errors.Join(os.Chown(ceiling+"/cgroup.procs", g.request.UID, -1), os.Chown(g.Dir+"/cgroup.procs", g.request.UID, -1))
}

func (g *Group) levelV2(dir string, limits Limits) error {
	if err := mkdir(dir); err != nil {
		return err
	}
	g.Why = "that controller is not delegated to this user"
	g.Counters.CPU = dir + "/cpu.stat"
	var errs []error
	for _, controller := range controllersIn(dir + "/cgroup.controllers") {
		switch controller {
		case "memory":
			g.Memory, g.Counters.OOM, g.Counters.Peak = true, dir+"/memory.events", dir+"/memory.peak"
			g.Counters.Memory = dir + "/memory.stat"
			errs = append(errs, write(dir, "memory.max", strconv.FormatInt(limits.Memory, 10)), optional(write(dir, "memory.swap.max", "0")))
		case "pids":
			g.Pids, g.Counters.Pids = true, dir+"/pids.events"
			errs = append(errs, write(dir, "pids.max", strconv.Itoa(limits.Pids)))
		case "cpu":
			err := write(dir, "cpu.max", limits.cpuMax())
			g.CPU, errs = err == nil, append(errs, optional(err))
		}
	}
	return errors.Join(errs...)
}

func (g *Group) startV2(cmd *exec.Cmd) error {
	dir, err := unix.Open(g.guestDir, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.UseCgroupFD, cmd.SysProcAttr.CgroupFD = true, dir
	return cmd.Start()
}
