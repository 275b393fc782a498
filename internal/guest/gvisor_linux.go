package guest

import (
	"bytes"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/statxfix"
	"github.com/sable/sable/internal/wire"
)

// OnGVisor reports whether the kernel is gVisor's.
func OnGVisor() bool { return onGVisor() }

// onGVisor reports whether the kernel is gVisor's. Linux lets any process set a
// limit to the value that it has; gVisor refuses for the limits that it ignores.
var onGVisor = sync.OnceValue(func() bool { return queuesFixed() && isFixed(unix.RLIMIT_LOCKS) })

// onOldGVisor reports whether it is a release from before March 2023, such as Debian 12's.
var onOldGVisor = sync.OnceValue(func() bool {
	var st unix.Statx_t
	return onGVisor() && errors.Is(unix.Statx(unix.AT_FDCWD, "/", unix.AT_NO_AUTOMOUNT, 0, &st), unix.EINVAL)
})

// measureGVisor is measure for a kernel whose figures for a process count
// libraries and shared pages in full. Its total is exact, and is the sandbox's alone.
func (w *memoryWatch) measureGVisor(all []procInfo) (used int64, victim int) {
	used = max(anonymousBytes()-w.guest, 0) + w.disk.inMemory()
	if used <= w.limit {
		return used, 0
	}
	// The guest may have grown, and the kernel frees a dead process's pages a moment late.
	self, _ := readStat(unix.Getpid())
	reach, largest := w.disk.inMemory(), int64(0)
	for _, info := range all {
		if reach += info.rss; info.rss > largest {
			largest, victim = info.rss, info.pid
		}
	}
	files, _ := valueOf(readSmall("/proc/meminfo"), "Shmem:")
	return min(used+w.guest-self.rss, reach+files<<10), victim
}

// anonymousBytes includes gVisor's own tmpfs and shared memory.
func anonymousBytes() int64 {
	kib, _ := valueOf(readSmall("/proc/meminfo"), "AnonPages:")
	return kib << 10
}

// mendStatx returns the path of the library that package statxfix describes, if this kernel needs it.
func (g *guest) mendStatx() (string, error) {
	const name = "statx.so"
	if !onOldGVisor() || runtime.GOARCH != "amd64" {
		return "", nil
	}
	if err := g.runtime.edit(func() error { return g.runtime.write("lib", map[string][]byte{name: statxfix.Library()}) }); err != nil {
		return "", fmt.Errorf("storing %s in the sandbox: %w", name, err)
	}
	return g.config.Runtime + "/lib/" + name, nil
}

// preload adds a library to LD_PRELOAD, after the caller's.
func preload(env []wire.Text, library string) []wire.Text {
	const key = "LD_PRELOAD="
	i := slices.IndexFunc(env, func(variable wire.Text) bool { return strings.HasPrefix(string(variable), key) })
	if i < 0 {
		return append(env, wire.Text(key+library))
	}
	env[i] += wire.Text(":" + library)
	return env
}

// takeInterrupts turns Ctrl-C into SIGINT, which an old gVisor's terminals do
// not, and returns what was typed after it.
func (g *guest) takeInterrupts(p *process, typed []byte) []byte {
	if !p.terminal || !onOldGVisor() {
		return typed
	}
	var modes *unix.Termios
	if raw, err := p.stdin.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { modes, _ = unix.IoctlGetTermios(int(fd), unix.TCGETS) })
	}
	if modes == nil || modes.Lflag&unix.ISIG == 0 {
		return typed
	}
	last := bytes.LastIndexByte(typed, modes.Cc[unix.VINTR])
	if last < 0 {
		return typed
	}
	// Only a member of the session may ask which group is in the foreground. A shell
	// at its prompt edits the line itself; otherwise it waits for its newest job.
	group := p.pid
	if modes.Lflag&unix.ICANON != 0 {
		for _, info := range tagged(g.procs.list(), p.tag) {
			if session, _ := unix.Getsid(info.pid); session == p.pid && !info.zombie {
				its, _ := unix.Getpgid(info.pid)
				group = max(group, its)
			}
		}
	}
	_ = unix.Kill(-group, unix.SIGINT)
	return typed[last+1:]
}
