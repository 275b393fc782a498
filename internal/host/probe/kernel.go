package probe

// Privileges looks for root's id, for capabilities, and for the right to gain either.
var Privileges = Attempts{
	Setup: `import ctypes
libc, capabilities = ctypes.CDLL(None), (ctypes.c_uint32 * 6)()
assert libc.capget((ctypes.c_uint32 * 2)(0x20080522, 0), capabilities) == 0
no_new_privs = libc.prctl(39, 0, 0, 0, 0)`,
	Ways: []string{"need(0 in os.getresuid())", "need(any(capabilities))", "need(no_new_privs != 1)"},
}

// RootPrivileges looks for what root in a sandbox must lack: a capability beyond Docker's default less NET_RAW and MKNOD, the
// right to gain one, and the host's own root. Its argument is the isolation level, since another kernel's root is not the host's.
var RootPrivileges = Attempts{
	Setup: Privileges.Setup + `
allowed = 0xa00405fb
def is_hosts_root(): return os.stat('/proc').st_uid == 0`,
	Ways: []string{
		"need((capabilities[0] | capabilities[1] | capabilities[2]) & ~allowed or any(capabilities[3:]))",
		"need(any(libc.prctl(23, n, 0, 0, 0) == 1 and not allowed >> n & 1 for n in range(64)))", // PR_CAPBSET_READ
		"need(no_new_privs != 1)",
		"need(sys.argv[1] == 'container' and is_hosts_root())",
	},
}

// SystemCalls makes calls that seccomp denies. A call got through unless it fails with the filter's
// own errno. The kernel could refuse most valid calls with that errno too, so those have an invalid
// argument, which it rejects first. That also keeps them from making anything or loading a module.
var SystemCalls = Attempts{
	Setup: `import ctypes
from errno import EAFNOSUPPORT, ENOSYS, EPERM
libc, NEWUSER, CLONE_FS, AF_ALG, AF_VSOCK = ctypes.CDLL(None, use_errno=True), 0x10000000, 0x200, 38, 40
numbers = dict(unshare=(272, 97), clone=(56, 220), clone3=(435, 435), setns=(308, 268), mount=(165, 40), open_tree=(428, 428),
    io_uring_setup=(425, 425), bpf=(321, 280), keyctl=(250, 219), perf_event_open=(298, 241), userfaultfd=(323, 282), socket=(41, 198))
def call(name, *args, denied=[EPERM]):
    number = numbers[name][os.uname().machine != 'x86_64']
    need(libc.syscall(*(ctypes.c_long(a) if isinstance(a, int) else a for a in (number, *args))) >= 0 or ctypes.get_errno() not in denied)`,
	Ways: []string{
		"call('unshare', NEWUSER | 1)", "call('clone', NEWUSER | CLONE_FS, 0, 0, 0, 0)", "call('clone3', 0, 0, denied=[ENOSYS])",
		"call('setns', -1, 0)", "call('mount', 0, 0, 0, 0, 0)", "call('open_tree', -100, b'/', 0)",
		"call('io_uring_setup', 1, ctypes.create_string_buffer(120))", "call('keyctl', 0, -1, 1)", // the thread's own keyring
		"call('bpf', -1, 0, 0)", "call('perf_event_open', 0, 0, 0, 0, -1)", "call('userfaultfd', -1)",
		"call('socket', AF_VSOCK, -1, 0, denied=[EAFNOSUPPORT, EPERM])", "call('socket', AF_ALG, -1, 0, denied=[EAFNOSUPPORT, EPERM])",
	},
}

// SetID tries to make set-user-id files in the working directory.
var SetID = Attempts{
	Setup: "for name in 'ab': open(name, 'w').close()",
	Ways: []string{
		"os.chmod('a', 0o4755)",
		"os.fchmod(os.open('b', os.O_RDONLY), 0o6755)",
		"os.open('c', os.O_CREAT, 0o4755)",
		"os.mknod('d', 0o104755)",
	},
}

// Reach prints what the code can do to its parent, the guest, or with the argument
// "child" to a process of its own.
const Reach = `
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

// OpenDescriptors is what Reach prints on a release of gVisor that has that fault.
const OpenDescriptors = "environ\ndescriptors\n"

// StopGuest tries, on each of the guest's threads, what would stop or expose it. It prints what worked.
const StopGuest = `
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

// GuestFiles would be the guest's own, if a file call opened them.
var GuestFiles = []string{"/proc/self/mem", "/proc/self/environ", "/proc/1/maps", "/proc/self/root/proc/1/status", "/dev/fd/4"}
