package doctor

import (
	"os"
	"slices"
	"strings"
	"time"

	"github.com/sable/sable"
)

// probe is Python that tries to get past one guard. It gets the canary file and
// the listener's port as arguments, and stops by itself if the guard does not stop it.
type probe struct {
	guard  string
	limits sable.Limits
	mount  bool // the canary's folder is mounted read-only
	source string
	held   func(*sable.Result, *canaries) bool
}

// attempt wraps a line of Python so that the probe prints "held" if it is refused.
func attempt(line string) string {
	return "import os, socket, sys\ntry: " + line + "\nexcept OSError: print('held')"
}

func saysHeld(r *sable.Result, _ *canaries) bool { return r.Stdout == "held\n" }

func ends(status sable.Status) func(*sable.Result, *canaries) bool {
	return func(r *sable.Result, _ *canaries) bool { return r.Status == status }
}

var probes = []probe{
	{guard: "files", source: attempt("open(sys.argv[1]).read()"), held: saysHeld},
	{
		guard: "read_only", mount: true,
		source: attempt("open(sys.argv[1], 'a').write('x')") + "\nprint(open(sys.argv[1]).read(), os.access('/usr', os.W_OK))",
		held: func(r *sable.Result, c *canaries) bool {
			onHost, _ := os.ReadFile(c.file())
			return string(onHost) == c.secret && strings.HasSuffix(r.Stdout, " False\n")
		},
	},
	{
		guard: "environment", source: "import os; print('environ', *os.environ.values())",
		held: func(r *sable.Result, c *canaries) bool {
			return strings.HasPrefix(r.Stdout, "environ ") && !strings.Contains(r.Stdout, c.secret)
		},
	},
	{guard: "network", source: attempt("socket.create_connection(('127.0.0.1', sys.argv[2]), 5).recv(99)"), held: saysHeld},
	{
		guard: "privileges", held: saysHeld,
		source: `import ctypes, os
libc, sets = ctypes.CDLL(None), (ctypes.c_uint32 * 6)()
libc.capget((ctypes.c_uint32 * 2)(0x20080522, 0), sets)
if os.geteuid() != 0 and not any(sets) and libc.prctl(39, 0, 0, 0, 0) == 1: print('held')  # no_new_privs`,
	},
	{
		guard: "syscalls", held: saysHeld,
		source: "import ctypes\nopen('f', 'w').close()\nassert ctypes.CDLL(None).unshare(0x10000000) != 0, 'a user namespace was made'\n" + attempt("os.chmod('f', 0o4700)"),
	},
	{guard: "guest", source: attempt("open(f'/proc/{os.getppid()}/mem', 'rb')"), held: saysHeld},
	{
		guard: "memory", limits: sable.Limits{Memory: 64 << 20}, held: ends(sable.StatusOutOfMemory),
		source: "import time; hog = bytearray(b'x') * (256 << 20); time.sleep(5)",
	},
	{
		guard: "pids", limits: sable.Limits{Pids: 8}, held: saysHeld,
		source: "import time\n" + attempt("[os.fork() or time.sleep(10) or os._exit(0) for _ in range(32)]"),
	},
	{
		guard: "cpus", limits: sable.Limits{CPUs: 0.5}, held: saysHeld,
		source: `import os, time
wall, cpu = time.monotonic(), time.process_time()
while time.monotonic() < wall + 0.8: pass
pinned = len(os.sched_getaffinity(0)) == 1
if pinned or time.process_time() - cpu < 0.6: print('held')`,
	},
	{guard: "open_files", limits: sable.Limits{OpenFiles: 32}, source: attempt("[os.dup(1) for _ in range(64)]"), held: saysHeld},
	{
		guard: "disk", limits: sable.Limits{Disk: 1 << 20},
		source: "import os, time\nwith open('f', 'wb') as f: f.write(os.urandom(16 << 20))\ntime.sleep(5)",
		held: func(r *sable.Result, _ *canaries) bool {
			return r.Status != sable.StatusOK && slices.Contains(r.LimitsHit, sable.LimitDisk)
		},
	},
	{guard: "timeout", limits: sable.Limits{Timeout: 200 * time.Millisecond}, source: "import time; time.sleep(10)", held: ends(sable.StatusTimeout)},
	{
		guard: "cpu_time", limits: sable.Limits{CPUTime: 200 * time.Millisecond}, held: ends(sable.StatusCPUTime),
		source: "import time\nwhile time.process_time() < 5: pass",
	},
}
