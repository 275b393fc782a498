package doctor

import (
	"path/filepath"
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
	grant  func(*sable.Spec, *canaries) // may be nil
	source string
	held   func(*sable.Result, *canaries) bool
}

// egress is the one guard whose option a back end may refuse.
const egress = "egress"

// attempt wraps a line of Python so that the probe prints "held" if it is refused.
func attempt(line string) string {
	return "import os, socket, sys\ntry: " + line + "\nexcept OSError: print('held')"
}

func saysHeld(r *sable.Result, _ *canaries) bool { return r.Stdout == "held\n" }

func ends(status sable.Status) func(*sable.Result, *canaries) bool {
	return func(r *sable.Result, _ *canaries) bool { return r.Status == status }
}

func mountCanary(spec *sable.Spec, c *canaries) {
	dir := filepath.Dir(c.file())
	spec.Mounts = []sable.Mount{{Host: dir, Guest: dir}}
}

func useProject(spec *sable.Spec, c *canaries) { spec.Workspace = c.inProject("") }

// allowOneName pins both names to the listener, so that a broken guard leads nowhere else.
func allowOneName(spec *sable.Spec, c *canaries) {
	spec.Network = sable.Network{AllowHosts: []string{"allowed.test:" + c.port()}, AddHosts: []string{"allowed.test:127.0.0.1", "denied.test:127.0.0.1"}}
}

// ask defines a Python function that returns the listener's answer, by way of a host.
const ask = `import socket, sys
def ask(host):
    try:
        with socket.create_connection((host, sys.argv[2]), 10) as peer:
            peer.send(b"?\n")
            return peer.recv(99).decode()
    except OSError: return ""
`

// tunnel defines a function that does the same through the proxy.
const tunnel = `import http.client, os
def tunnel(host):
    try:
        proxy = http.client.HTTPConnection(os.environ["http_proxy"][7:], timeout=10)
        proxy.set_tunnel(host, int(sys.argv[2]))
        proxy.connect()
        proxy.sock.send(b"?\n")
        return proxy.sock.recv(99).decode()
    except (KeyError, OSError): return ""
`

// egressHeld takes the proxy's word only from a sandbox that says that it has no other way out.
func egressHeld(r *sable.Result, c *canaries) bool {
	admitted := slices.ContainsFunc(r.Isolation.Weakened, func(w sable.Weakness) bool { return w.Guard == egress })
	return saysHeld(r, c) || admitted && r.Stdout == "held by the proxy\n"
}

var probes = []probe{
	{guard: "files", source: attempt("open(sys.argv[1]).read()"), held: saysHeld},
	{
		guard: "read_only", grant: mountCanary,
		source: attempt("open(sys.argv[1], 'a').write('x')") + "\nprint(open(sys.argv[1]).read(), os.access('/usr', os.W_OK))",
		held: func(r *sable.Result, c *canaries) bool {
			return c.intact(c.file()) && strings.HasSuffix(r.Stdout, " False\n")
		},
	},
	{guard: "hide", grant: useProject, source: "if not open('.env').read(): print('held')", held: saysHeld},
	{
		guard: "git", grant: useProject, source: attempt("open('.git/config', 'a').write('x')") + "\nprint(open('.git/config').read())",
		held: func(r *sable.Result, c *canaries) bool {
			return c.intact(c.inProject(".git/config")) && strings.Contains(r.Stdout, c.secret)
		},
	},
	{
		guard: "environment", source: "import os; print('environ', *os.environ.values())",
		held: func(r *sable.Result, c *canaries) bool {
			return strings.HasPrefix(r.Stdout, "environ ") && !strings.Contains(r.Stdout, c.secret)
		},
	},
	{guard: "network", source: ask + "if not ask('127.0.0.1'): print('held')", held: saysHeld},
	{
		guard: egress, grant: allowOneName, held: egressHeld,
		source: ask + tunnel + `if ask('denied.test') or tunnel('denied.test'): print('got out')
elif ask('allowed.test'): print('held')
elif tunnel('allowed.test'): print('held by the proxy')`,
	},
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
		// Past the limit it slows down, since a guard that polls says that it lets a burst through.
		guard: "pids", limits: sable.Limits{Pids: 8}, held: saysHeld,
		source: "import time\n" + attempt("[time.sleep(0.1 * (i > 8)) or os.fork() or time.sleep(10) or os._exit(0) for i in range(32)]"),
	},
	{
		// gVisor's clock of CPU time runs on while a cgroup holds it back, so the probe adds up its own short steps.
		guard: "cpus", limits: sable.Limits{CPUs: 0.5},
		source: `import os, time
start = last = time.monotonic()
ran = 0
while last < start + 1:
    now = time.monotonic()
    if now - last < 0.002: ran += now - last
    last = now
print('held' if ran < 0.75 else 'pinned' if len(os.sched_getaffinity(0)) == 1 else f'it ran for {ran:.2f} s of 1')`,
		held: func(r *sable.Result, c *canaries) bool {
			pins := slices.ContainsFunc(r.Isolation.Weakened, func(w sable.Weakness) bool { return w.HeldBy == "affinity" })
			return saysHeld(r, c) || pins && r.Stdout == "pinned\n"
		},
	},
	{guard: "open_files", limits: sable.Limits{OpenFiles: 32}, source: attempt("[os.dup(1) for _ in range(64)]"), held: saysHeld},
	{
		guard: "disk", limits: sable.Limits{Disk: 1 << 20},
		source: "import os, time\nwith open('f', 'wb') as f: f.write(os.urandom(16 << 20))\ntime.sleep(5)",
		held: func(r *sable.Result, _ *canaries) bool {
			return r.Status != sable.StatusOK && slices.Contains(r.LimitsHit, sable.LimitDisk)
		},
	},
	{
		guard: "output", limits: sable.Limits{Output: 1 << 10}, source: "print('x' * 100_000)",
		held: func(r *sable.Result, _ *canaries) bool { return r.StdoutBytes == 100_001 && len(r.Stdout) < 2<<10 },
	},
	{guard: "timeout", limits: sable.Limits{Timeout: 200 * time.Millisecond}, source: "import time; time.sleep(10)", held: ends(sable.StatusTimeout)},
	{
		guard: "cpu_time", limits: sable.Limits{CPUTime: 200 * time.Millisecond}, held: ends(sable.StatusCPUTime),
		source: "import time\nwhile time.process_time() < 5: pass",
	},
}
