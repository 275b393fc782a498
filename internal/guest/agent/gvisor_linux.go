package agent

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/guest/agent/oldgvisor"
	"github.com/sable/sable/internal/protocol"
)

// OnGVisor reports whether the kernel is gVisor's. Linux lets any process set a
// limit to the value that it has; gVisor refuses for the limits that it ignores.
var OnGVisor = sync.OnceValue(func() bool { return queuesFixed() && isFixed(unix.RLIMIT_LOCKS) })

// onOldGVisor reports whether it is a release from before March 2023, such as Debian 12's.
var onOldGVisor = sync.OnceValue(func() bool {
	var st unix.Statx_t
	return OnGVisor() && errors.Is(unix.Statx(unix.AT_FDCWD, "/", unix.AT_NO_AUTOMOUNT, 0, &st), unix.EINVAL)
})

// checkShared refuses host folders that gVisor does not share with the host. A runtime's
// arguments can have it keep writes in an overlay, which is lost, or miss the host's changes.
func checkShared(paths []protocol.Text) error {
	if len(paths) == 0 || !OnGVisor() {
		return nil
	}
	table, err := os.ReadFile("/proc/self/mountinfo")
	if err != nil {
		return err
	}
	shared := map[string]bool{}
	for line := range strings.Lines(string(table)) {
		if fields := strings.Fields(line); len(fields) > 4 {
			options := strings.Split(fields[len(fields)-1], ",")
			shared[fields[4]] = slices.Contains(options, "cache=remote_revalidating")
		}
	}
	escape := strings.NewReplacer(" ", `\040`, "\t", `\011`, "\n", `\012`, `\`, `\134`)
	for _, path := range paths {
		if !shared[escape.Replace(string(path))] {
			return fmt.Errorf("runsc does not share %s with the host; take --overlay2 and --file-access-mounts out of its arguments", path)
		}
	}
	return nil
}

// meminfo, if not 0, is open on the kernel's file where /proc/meminfo is covered.
var meminfo int

// KeepMeminfo has the guest read the kernel's figures from that path. It must be called before Serve.
func KeepMeminfo(path string) {
	fd, _ := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	meminfo = max(fd, 0)
}

func readMeminfo() []byte {
	if meminfo != 0 {
		return preadSmall(meminfo)
	}
	return readSmall("/proc/meminfo")
}

// hasGVisorsTotal reports whether the guest can read gVisor's own meminfo. A pod has it covered if it was not known to get that kernel.
var hasGVisorsTotal = sync.OnceValue(func() bool { return OnGVisor() && anonymousBytes() > 0 })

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
		reach += info.rss
		if info.rss > largest {
			largest, victim = info.rss, info.pid
		}
	}
	files, _ := valueOf(readMeminfo(), "Shmem:")
	return min(used+w.guest-self.rss, reach+files<<10), victim
}

// anonymousBytes includes gVisor's own tmpfs and shared memory.
func anonymousBytes() int64 {
	kib, _ := valueOf(readMeminfo(), "AnonPages:")
	return kib << 10
}

// installStatxShim writes the library of package oldgvisor into the sandbox and returns its path, if this kernel needs it.
func (g *guest) installStatxShim() (string, error) {
	const name = "statx.so"
	if !onOldGVisor() || runtime.GOARCH != "amd64" {
		return "", nil
	}
	if err := g.runtime.edit(func() error { return g.runtime.write("lib", map[string][]byte{name: oldgvisor.Library()}) }); err != nil {
		return "", fmt.Errorf("storing %s in the sandbox: %w", name, err)
	}
	return g.config.Runtime + "/lib/" + name, nil
}

// preload adds a library to LD_PRELOAD, after the caller's.
func preload(env []protocol.Text, library string) []protocol.Text {
	const key = "LD_PRELOAD="
	i := slices.IndexFunc(env, func(variable protocol.Text) bool { return strings.HasPrefix(string(variable), key) })
	if i < 0 {
		return append(env, protocol.Text(key+library))
	}
	env[i] += protocol.Text(":" + library)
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
