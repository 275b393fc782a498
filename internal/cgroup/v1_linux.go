package cgroup

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/lease"
)

var controllersV1 = []string{"memory", "pids", "cpu", "cpuacct"}

func (g *Group) makeV1(own map[string]string) (err error) {
	g.ownV1 = own
	share := own["cpu"]
	if share != "" && mayWrite(share) {
		if share, err = g.joinShare(share, nil); err != nil {
			return err
		}
	}
	ceilings := map[string]string{}
	for _, controller := range controllersV1 {
		if dir := own[controller]; dir != "" && mayWrite(dir) {
			if dir == own["cpu"] {
				dir = share
			}
			ceilings[controller] = filepath.Join(dir, lease.Prefix+g.request.ID)
			if !slices.Contains(g.ceilings, ceilings[controller]) { // some share a hierarchy
				g.ceilings = append(g.ceilings, ceilings[controller])
			}
		}
	}
	if len(g.ceilings) == 0 {
		return nil
	}
	if err := g.request.Lease.AddCgroups(g.ceilings...); err != nil {
		return err
	}
	if err := g.levelV1(ceilings, "", g.request.Ceiling); err != nil {
		return err
	}
	g.guestOOM, g.cpuDir = g.Counters.OOM, ceilings["cpu"]
	if g.request.Code == nil {
		return nil
	}
	if err := g.levelV1(ceilings, "/code", *g.request.Code); err != nil {
		return err
	}
	g.Tasks, err = g.Doors(true)
	return err
}

// levelV1 makes the cgroup at suffix in each hierarchy, and limits it.
func (g *Group) levelV1(ceilings map[string]string, suffix string, limits Limits) (err error) {
	for _, dir := range g.ceilings {
		if err := os.Mkdir(dir+suffix, 0o755); err != nil {
			return err
		}
	}
	for controller, dir := range ceilings {
		switch dir += suffix; controller {
		case "memory":
			g.Memory, g.Counters.OOM, g.Counters.Peak = true, dir+"/memory.oom_control", dir+"/memory.max_usage_in_bytes"
			err = limitMemoryV1(dir, strconv.FormatInt(limits.Memory, 10))
		case "pids":
			g.Pids, g.Counters.Pids = true, dir+"/pids.events"
			err = write(dir, "pids.max", strconv.Itoa(limits.Pids))
		case "cpu":
			// v1 refuses a quota above a parent's, which then holds the code to less.
			err = write(dir, "cpu.cfs_quota_us", limits.cpuQuota())
			if g.CPU = !errors.Is(err, fs.ErrNotExist); !g.CPU || errors.Is(err, unix.EINVAL) {
				err = nil
			}
		case "cpuacct":
			g.Counters.CPU = dir + "/cpuacct.usage"
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func limitMemoryV1(dir, bytes string) error {
	if err := write(dir, "memory.limit_in_bytes", bytes); err != nil {
		return err
	}
	// A parent's setting is inherited, and with this one the code would hang at the limit.
	if strings.HasPrefix(read(dir+"/memory.oom_control"), "oom_kill_disable 1") {
		if err := write(dir, "memory.oom_control", "0"); err != nil {
			return err
		}
	}
	if err := write(dir, "memory.memsw.limit_in_bytes", bytes); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return write(dir, "memory.swappiness", "0")
}

// startV1 starts cmd from a thread that has joined the ceiling. Moving another
// process would wait several milliseconds for a global lock; a thread that moves itself does not.
func (g *Group) startV1(cmd *exec.Cmd) error {
	started := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() { // the main thread stands for the process, and cannot end
			defer runtime.UnlockOSThread()
			started <- g.startV1(cmd)
			return
		}
		// The thread is never unlocked, so it ends with this goroutine.
		for _, dir := range g.ceilings {
			if err := write(dir, "tasks", "0"); err != nil {
				started <- err
				return
			}
		}
		started <- cmd.Start()
	}()
	return <-started
}
