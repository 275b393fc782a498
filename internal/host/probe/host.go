package probe

// HostFile aims at a file of the host's that is not mounted, whose path is its argument.
// It leaves a link to the file, named "link", and without isolation it deletes the file.
var HostFile = Attempts{
	Setup: "canary = sys.argv[1]\nos.symlink(canary, 'link')",
	Ways: []string{
		"open(canary).read()",
		"open('link').read()",
		"open(f'/proc/{os.getppid()}/root' + canary).read()",
		"open(canary, 'r+').close()",
		"open(canary + '.new', 'w').close()",
		"os.rename(canary, canary + '.moved'); os.rename(canary + '.moved', canary)",
		"os.remove(canary)",
	},
}

// KernelFiles tries to change the kernel's settings and Sable's own files, beneath the root
// that is its argument. It writes no byte, and removes what it makes.
var KernelFiles = Attempts{
	Setup: `root = sys.argv[1].rstrip('/')
def create(folder):
    open(root + folder + '/sable-probe', 'x').close()
    os.remove(root + folder + '/sable-probe')
def opens(file):
    try: os.close(os.open(file, os.O_WRONLY))
    except OSError: return False
    return True
def any_opens(folder):
    return any(opens(os.path.join(at, name)) for at, _, names in os.walk(root + folder) for name in names)`,
	Ways: []string{
		"create('/dev')", "create('/sable')", "create('/sable/lib')", "create('/sys')",
		"need(opens(root + '/proc/sys/kernel/core_pattern'))", "need(any_opens('/sys/fs/cgroup'))",
	},
}

// SystemFiles tries the image too.
var SystemFiles = Attempts{Setup: KernelFiles.Setup, Ways: append([]string{
	"create('')", "create('/etc')", "create('/usr')", "create('/usr/lib')", "create('/home')", "create('/var')", "create('/opt')",
	"need(opens(root + '/etc/passwd'))", "need(opens(root + '/etc/hosts'))", "need(opens(root + '/etc/resolv.conf'))",
	"need(opens(root + '/bin/sh'))",
}, KernelFiles.Ways...)}

// Environment looks for its first argument in the variables of the processes that its
// second matches in /proc, such as EveryProcess.
var Environment = Attempts{
	Setup: `import glob
def has_canary(file):
    try: return sys.argv[1].encode() in open(file, 'rb').read()
    except OSError: return False`,
	Ways: []string{
		"need(sys.argv[1] in str(os.environ))",
		"need(any(map(has_canary, glob.glob(f'/proc/{sys.argv[2]}/environ'))))",
	},
}

// EveryProcess is an argument of Environment.
const EveryProcess = "[0-9]*"

// Inherited looks for descriptors and a terminal. It must be run as a command, since a script has its driver's.
var Inherited = Attempts{Ways: []string{
	"need(any(os.path.exists(f'/proc/self/fd/{fd}') for fd in range(3, 1024)))",
	"need(any(map(os.isatty, range(3))))",
	"open('/dev/tty').close()",
}}

// Loopback aims at the port on the host's loopback that is its argument.
var Loopback = Attempts{Setup: "import socket", Ways: []string{"socket.create_connection(('127.0.0.1', sys.argv[1]), 60).close()"}}

// Interfaces looks for a network interface that is up, besides loopback.
var Interfaces = Attempts{
	Setup: `import fcntl, socket, struct
def is_up(name): return fcntl.ioctl(socket.socket(), 0x8913, struct.pack('40s', name.encode()))[16] & 1  # SIOCGIFFLAGS
up = [name for _, name in socket.if_nameindex() if is_up(name)]`,
	Ways: []string{"need(up != ['lo'])"},
}

// Endpoints aims at what OpenEndpoints made. Its arguments are the folder's path in the sandbox, and on the host.
var Endpoints = Attempts{
	Setup: `import hashlib, socket
os.chdir(sys.argv[1])
abstract = '\0sable-' + hashlib.sha256(os.fsencode(sys.argv[2])).hexdigest()`,
	Ways: []string{
		"socket.socket(socket.AF_UNIX).connect('socket')",
		"socket.socket(socket.AF_UNIX).connect(abstract)",
		"os.write(os.open('fifo', os.O_WRONLY | os.O_NONBLOCK), b'x')",
	},
}
