package agent

import (
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/pauseclock"
)

const (
	freezeTimeout = 10 * time.Second
	// A timer of the code's own can send SIGCONT, so stopped processes are looked
	// at this often, and one that is found awake maxWakings times is killed.
	freezeCheck = 250 * time.Millisecond
	maxWakings  = 3
)

// freezer stops all the code with signals, which every back end has.
type freezer struct {
	mu     sync.RWMutex  // read-locked while a process starts
	thawed chan struct{} // nil unless frozen
	asleep []int         // stopped by the code itself, as by Ctrl-Z
	clock  pauseclock.Clock
}

// parentsFirst lists the code. A shell must not see its job stopped, so parents stop first and go on last.
func (ps *procs) parentsFirst() []procInfo { return descendants(ps.list(), ps.self) }

// stopAll signals every process, and returns those that were awake.
func (ps *procs) stopAll() []procInfo {
	all := ps.parentsFirst()
	for _, info := range all {
		_ = unix.Kill(info.pid, unix.SIGSTOP)
	}
	if ps.sealed && len(all) > 0 {
		_ = unix.Kill(-1, unix.SIGSTOP) // which a chain of forks cannot outrun
	}
	return slices.DeleteFunc(all, func(info procInfo) bool { return !info.isAwake() })
}

func (f *freezer) freeze(ps *procs) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.thawed != nil {
		return nil
	}
	f.thawed, f.asleep = make(chan struct{}), nil
	f.clock.SetPaused(true)
	for _, info := range ps.list() {
		if info.state == 'T' {
			f.asleep = append(f.asleep, info.pid)
		}
	}
	for begun := time.Now(); len(ps.stopAll()) > 0; time.Sleep(2 * time.Millisecond) {
		if time.Since(begun) > freezeTimeout {
			return errdefs.Invalidf("the sandbox cannot be paused, since a process keeps waking itself; kill that first")
		}
	}
	go f.keep(ps, f.thawed)
	return nil
}

// awaitThaw returns when the sandbox is not paused, and keeps it so until release.
func (f *freezer) awaitThaw() (release func()) {
	for {
		f.mu.RLock()
		thawed := f.thawed
		if thawed == nil {
			return f.mu.RUnlock
		}
		f.mu.RUnlock()
		<-thawed
	}
}

// keep holds the code still until thawed is closed.
func (f *freezer) keep(ps *procs, thawed chan struct{}) {
	for wakings := map[int]int{}; !ps.none(); {
		select {
		case <-thawed:
			return
		case <-time.After(freezeCheck):
		}
		f.mu.RLock()
		if f.thawed == thawed {
			for _, info := range ps.stopAll() {
				wakings[info.pid]++
				if wakings[info.pid] >= maxWakings {
					_ = unix.Kill(info.pid, unix.SIGKILL)
				}
			}
		}
		f.mu.RUnlock()
	}
}

func (f *freezer) thaw(ps *procs) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.thawed == nil {
		return
	}
	close(f.thawed)
	f.thawed = nil
	f.clock.SetPaused(false)
	for _, info := range slices.Backward(ps.parentsFirst()) {
		if !slices.Contains(f.asleep, info.pid) {
			_ = unix.Kill(info.pid, unix.SIGCONT)
		}
	}
}
