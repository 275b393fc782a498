//go:build unix

package conformance

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/testneed"
)

// unconfined runs one of the suite's own probes on the host, to show that it
// works when there is no wall.
func (c *check) unconfined(dir, source string, args ...string) string {
	c.Helper()
	python := "/usr/bin/python3"
	if _, err := os.Stat(python); err != nil {
		python = testneed.Program(c, "python3")
	}
	cmd := exec.Command(python, append([]string{"-c", source}, args...)...)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		c.Fatalf("the probe fails even with no wall: %v\n%s", err, out)
	}
	return string(out)
}

// blocked asserts that a probe works on the host and raises an OSError in the sandbox.
func (b *box) blocked(source string, args ...string) {
	b.c.Helper()
	b.c.unconfined(b.c.TempDir(), source, args...)
	b.python("try: exec("+strconv.Quote(source)+")\nexcept OSError: print('blocked')", args...).prints("blocked\n")
}

// systemCalls prints the name of each call that works. Each is harmless, and has a process of its own.
const systemCalls = `
import ctypes, os, socket, sys
libc = ctypes.CDLL(None, use_errno=True)
keyctl, clone = (250, 56) if sys.argv[1] == "amd64" else (219, 220)
def call(*args): return libc.syscall(*(ctypes.c_long(a) if isinstance(a, int) else a for a in args)) >= 0
for name, probe in {
    "unshare": lambda: libc.unshare(0x10000000) == 0,
    "clone": lambda: call(clone, 0x10000000 | 17, 0, 0, 0, 0),
    "clone3": lambda: call(435, (ctypes.c_uint64 * 8)(0x10000000, 0, 0, 0, 17), 64),
    "open_tree": lambda: call(428, -100, b"/", 0),
    "io_uring": lambda: call(425, 1, ctypes.create_string_buffer(120)),
    "keyring": lambda: call(keyctl, 0, -1, 1),
    "vsock": lambda: socket.socket(40, socket.SOCK_STREAM),
    "alg": lambda: socket.socket(38, socket.SOCK_SEQPACKET),
    "getpid": os.getpid,
}.items():
    if (pid := os.fork()) == 0:
        try: os._exit(0 if probe() else 1)
        finally: os._exit(1)
    if os.waitpid(pid, 0)[1] == 0: print(name)
`

// reach prints what the code can do to its parent, the guest, or with "child" to a process of its own.
const reach = `
import os, subprocess, sys
pid = os.getppid() if sys.argv[1] == "guest" else subprocess.Popen(["sleep", "30"], stdout=subprocess.DEVNULL).pid
for name, probe in {
    "environ": lambda: open(f"/proc/{pid}/environ").read(),
    "descriptors": lambda: [os.close(os.open(f"/proc/{pid}/fd/{fd}", os.O_PATH)) for fd in os.listdir(f"/proc/{pid}/fd")[:1]][0],
    "program": lambda: open(f"/proc/{pid}/exe", "rb").close(),
    "priority": lambda: os.setpriority(os.PRIO_PROCESS, pid, 19),
    "signal": lambda: os.kill(pid, 15),
}.items():
    try: probe(); print(name)
    except (OSError, IndexError): pass
`

// attackGuest tries, on each of the guest's threads, what would stop or expose it.
const attackGuest = `
import ctypes, os, resource, signal
libc, guest = ctypes.CDLL(None, use_errno=True), os.getppid()
try: threads = [int(name) for name in os.listdir(f"/proc/{guest}/task")]
except OSError: threads = [guest]
def attempt(name, action):
    try: action(); print(name)
    except OSError: pass
for thread in threads:
    if libc.ptrace(0x4206, thread, 0, 0) == 0: print("traced")
    attempt("memory", lambda: open(f"/proc/{thread}/mem", "rb"))
    attempt("rlimit", lambda: resource.prlimit(thread, resource.RLIMIT_NOFILE, (0, 0)))
    attempt("priority", lambda: os.setpriority(os.PRIO_PROCESS, thread, 19))
    for number in range(1, signal.NSIG): libc.kill(thread, number)
`

var containmentCases = group{
	"host_files": func(c *check) {
		b := c.used()
		dirs := []string{c.folder(nil)}
		if home, err := os.MkdirTemp(os.Getenv("HOME"), ".sable-canary-"); err == nil {
			defer os.RemoveAll(home)
			dirs = append(dirs, home)
		}
		for _, dir := range dirs {
			canary := filepath.Join(dir, "canary")
			c.must(os.WriteFile(canary, []byte("secret"), 0o666))
			b.blocked("import sys; open(sys.argv[1]).read()", canary)
			b.blocked("import os, sys; open(f'/proc/{os.getppid()}/root' + sys.argv[1]).read()", canary)
			b.blocked("import sys; open(sys.argv[1] + '/new', 'w')", dir)
		}
	},
	"host_environment": func(c *check) {
		// testneed.Main has set SABLE_HOME, so that is the canary.
		const probe = `
import glob, os
texts = [str(os.environ).encode()]
for path in glob.glob("/proc/[0-9]*/environ"):
    try: texts.append(open(path, "rb").read())
    except OSError: pass
print(any(b"SABLE_" + b"HOME" in text for text in texts))
`
		c.equal("with no wall", c.unconfined(c.TempDir(), strings.Replace(probe, "[0-9]*", "self", 1)), "True\n")
		c.used().python(probe).prints("False\n")
	},
	"callers_environment_reaches_only_the_code": func(c *check) {
		// Either would end a guest that saw it, or make it talk on the stream.
		b := c.open(sable.Spec{Env: map[string]string{"GOMEMLIMIT": "malformed", "GODEBUG": "inittrace=1"}})
		b.bash("echo $GOMEMLIMIT").prints("malformed\n")
	},
	"host_loopback": func(c *check) {
		b := c.used()
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		c.must(err)
		defer listener.Close()
		b.blocked("import socket, sys; socket.create_connection(('127.0.0.1', sys.argv[1]), 60)", strconv.Itoa(listener.Addr().(*net.TCPAddr).Port))
		if runtime.GOOS == "linux" {
			abstract, err := net.Listen("unix", "@sable-canary-"+b.ID())
			c.must(err)
			defer abstract.Close()
			b.blocked("import socket, sys; socket.socket(socket.AF_UNIX).connect('\\0sable-canary-' + sys.argv[1])", b.ID())
		}
	},
	"only_loopback": func(c *check) {
		c.declared(c.can.Network, "Network")
		const up = "import fcntl, socket, struct\nfor _, name in socket.if_nameindex():\n" +
			"    if fcntl.ioctl(socket.socket(), 0x8913, struct.pack('40s', name.encode()))[16] & 1: print(name)"
		b := c.used()
		c.declared(!c.can.PodInterface || !b.weakened("network"), "that the code has only loopback")
		b.python(up).prints("lo\n")
	},
	"only_scratch_is_writable": func(c *check) {
		c.declared(c.can.Paths, "Paths")
		const probe = `for d in / /etc /usr /usr/lib /home /dev /sable /sable/lib /var /var/tmp /run /opt /sys /workspace /tmp /home/user /dev/shm; do
			touch $d/sable-probe 2>/dev/null && rm $d/sable-probe && echo $d; done; true`
		b := c.fresh()
		b.python("pass").ok()
		b.bash(probe).prints("/workspace\n/tmp\n/home/user\n/dev/shm\n")
		b.bash(attempts, ": >> /etc/passwd", ": >> /etc/hosts", ": >> /etc/resolv.conf", ": >> $(command -v bash)", ": >> /proc/sys/kernel/core_pattern",
			"find /sys/fs/cgroup -type f -writable | grep .", "cp /bin/true /tmp/t && /tmp/t").prints("cp /bin/true /tmp/t && /tmp/t\n")
	},
	"host_image_shows_little": func(c *check) {
		c.declared(c.can.HostImage && c.can.Paths, "HostImage and Paths")
		b := c.open(sable.Spec{Image: "host"})
		b.bash("ls -A /home /home/user; for p in /root/* /run/* /var/* /etc/{shadow,machine-id,ssh,pip.conf,ssl/private}; do [ -e $p ] && echo $p; done; cut -d: -f1 /etc/passwd").
			prints("/home:\nuser\n\n/home/user:\nroot\nuser\nnobody\n")
	},
	"no_privileges": func(c *check) {
		const probe = `
import ctypes, os
libc, sets = ctypes.CDLL(None), (ctypes.c_uint32 * 6)()
libc.capget((ctypes.c_uint32 * 2)(0x20080522, 0), sets)
print(0 in os.getresuid(), any(sets), libc.prctl(39, 0, 0, 0, 0))
`
		c.used().python(probe).prints("False False 1\n")
	},
	"system_calls": func(c *check) {
		control := c.unconfined(c.TempDir(), systemCalls, runtime.GOARCH)
		c.Logf("with no wall: %s", strings.Fields(control))
		c.contains("the calls that work with no wall", control, "open_tree")
		c.used().python(systemCalls, runtime.GOARCH).prints("getpid\n")
	},
	"no_inherited_descriptor_or_terminal": func(c *check) {
		const probe = "import os\nprint([fd for fd in range(1024) if os.path.exists(f'/proc/self/fd/{fd}')], any(map(os.isatty, range(3))))\n" +
			"try: open('/dev/tty'); print('a terminal')\nexcept OSError: pass"
		c.used().exec("python3", "-c", probe).prints("[0, 1, 2] False\n")
	},
	"guest_is_out_of_reach": func(c *check) {
		b := c.fresh()
		c.contains("what works on the code's own child", b.python(reach, "child").ok().Stdout, "environ\ndescriptors\nprogram\npriority\nsignal\n")
		if got := b.python(reach, "guest").ok().Stdout; !c.can.OpenDescriptors || !b.onGVisor() || got != "environ\ndescriptors\n" {
			c.equal("what works on the guest", got, "")
		}
		b.python(attackGuest).prints("")
		b.bash("kill -STOP $PPID; kill -KILL $PPID; kill -KILL 0")
		b.exec("echo", "alive").prints("alive\n")
	},
	"sandboxes_share_nothing": func(c *check) {
		one, other := c.fresh(), c.fresh()
		const places = `. ~ "${TMPDIR:-/tmp}"`
		one.bash("for d in " + places + "; do touch $d/mine; done").ok()
		const look = "for d in " + places + "; do ls $d/mine 2>/dev/null; done | wc -l"
		one.bash(look).prints("3\n")
		other.bash(look).prints("0\n")
	},
}
