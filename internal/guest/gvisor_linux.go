package guest

import (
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

// onGVisor reports whether the kernel is gVisor's. Linux lets any process set a
// limit to the value that it has; gVisor refuses for the limits that it ignores.
var onGVisor = sync.OnceValue(func() bool {
	var limit unix.Rlimit
	return unix.Getrlimit(unix.RLIMIT_MSGQUEUE, &limit) == nil && errors.Is(unix.Setrlimit(unix.RLIMIT_MSGQUEUE, &limit), unix.EPERM)
})

// measureGVisor is measure for a kernel whose figures for a process count
// libraries and shared pages in full. Its total is exact, and is the sandbox's alone.
func (w *memoryWatch) measureGVisor(all []procInfo) (used int64, victim int) {
	used = max(anonymousBytes()-w.guest, 0) + w.disk.inMemory()
	if used <= w.limit {
		return used, 0
	}
	// The guest may have grown, and the kernel frees a dead process's pages a moment late.
	self, _ := readStat(1)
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
	var st unix.Statx_t
	if !onGVisor() || runtime.GOARCH != "amd64" || !errors.Is(unix.Statx(unix.AT_FDCWD, "/", unix.AT_NO_AUTOMOUNT, 0, &st), unix.EINVAL) {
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
