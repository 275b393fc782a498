package cgroup

import (
	"cmp"
	"errors"
	"io/fs"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/base/cleanup"
)

var controllersV1 = []string{"memory", "pids", "cpu", "cpuacct"}

// sharedV1 are the controllers in which a tenant has a share.
var sharedV1 = []string{"memory", "cpu", "blkio"}

func (g *Group) makeV1(own map[string]string) (err error) {
	g.ownV1 = own
	var shared []string
	for _, controller := range sharedV1 {
		if dir := own[controller]; dir != "" && mayWrite(dir) && !slices.Contains(shared, dir) {
			shared = append(shared, dir)
		}
	}
	shareIn, err := g.joinShare(shared, nil)
	if err != nil {
		return err
	}
	ceilings := map[string]string{}
	for _, controller := range controllersV1 {
		if dir := own[controller]; dir != "" && mayWrite(dir) {
			ceilings[controller] = filepath.Join(cmp.Or(shareIn[dir], dir), cleanup.Prefix+g.request.ID)
			if !slices.Contains(g.ceilings, ceilings[controller]) { // some share a hierarchy
				g.ceilings = append(g.ceilings, ceilings[controller])
			}
		}
	}
	if len(g.ceilings) == 0 {
		return nil
	}
	if dir := shareIn[own["blkio"]]; g.share != nil && !slices.Contains(g.ceilings, filepath.Join(dir, cleanup.Prefix+g.request.ID)) {
		g.ioShare = dir
	}
	if err := g.request.Cleanup.AddCgroups(g.ceilings...); err != nil {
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
	g.Tasks, err = g.OpenTasks(true)
	return err
}

// levelV1 makes the cgroup at suffix in each hierarchy, and limits it.
func (g *Group) levelV1(ceilings map[string]string, suffix string, limits Limits) (err error) {
	for _, dir := range g.ceilings {
		if err := mkdir(dir + suffix); err != nil {
			return err
		}
	}
	for controller, dir := range ceilings {
		dir += suffix
		switch controller {
		case "memory":
			g.Memory, g.Counters.OOM, g.Counters.Peak = true, dir+"/memory.oom_control", dir+"/memory.max_usage_in_bytes"
			g.Counters.Memory = dir + "/memory.stat"
			// Where swap is counted, its equal limit is the one that a charge meets first.
			g.Counters.Failures = dir + "/memory.memsw.failcnt"
			if !exists(g.Counters.Failures) {
				g.Counters.Failures = dir + "/memory.failcnt"
			}
			err = limitMemoryV1(dir, strconv.FormatInt(limits.Memory, 10))
		case "pids":
			g.Pids, g.Counters.Pids = true, dir+"/pids.events"
			err = write(dir, "pids.max", strconv.Itoa(limits.Pids))
		case "cpu":
			// v1 refuses a quota above a parent's, which then holds the code to less.
			err = write(dir, "cpu.cfs_quota_us", limits.cpuQuota())
			g.CPU = !errors.Is(err, fs.ErrNotExist)
			if !g.CPU || errors.Is(err, unix.EINVAL) {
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
		dirs := g.ceilings
		if g.ioShare != "" {
			dirs = append(slices.Clone(dirs), g.ioShare)
		}
		for _, dir := range dirs {
			if err := write(dir, "tasks", "0"); err != nil {
				started <- err
				return
			}
		}
		started <- cmd.Start()
	}()
	return <-started
}
