package probe

// MemoryHog has a number of children each take some MiB and hold them for some seconds,
// which are its three arguments. It exits as a shell would with the first child that ends.
const MemoryHog = `
import os, sys, time
children, mib, seconds = int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])
for _ in range(children):
    if os.fork() == 0:
        hog = bytearray(b"x") * (mib << 20)
        time.sleep(seconds)
        os._exit(0)
status = os.wait()[1]
sys.exit(128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status))
`

// CPUTimeHog spends CPU time in a row of children, none of which uses much. Its arguments
// are their number, the seconds for each, and "waited" or "unwaited". The kernel
// forgets the time of a child that is not waited for.
const CPUTimeHog = `
import os, signal, sys, time
if sys.argv[3] == "unwaited": signal.signal(signal.SIGCHLD, signal.SIG_IGN)
for _ in range(int(sys.argv[1])):
    if os.fork() == 0:
        while time.process_time() < float(sys.argv[2]): pass
        os._exit(0)
    try: os.wait()
    except ChildProcessError: pass
`

// OpenFiles tries to have more files open than the limit that is its argument.
var OpenFiles = Attempts{
	Setup: "import ctypes, resource\nlimit = int(sys.argv[1])",
	Ways: []string{
		"need(max(resource.getrlimit(resource.RLIMIT_NOFILE)) > limit)",
		"need(ctypes.CDLL(None).setrlimit(resource.RLIMIT_NOFILE, (limit + 9).to_bytes(8, 'little') * 2) == 0)",
		"[os.dup(1) for _ in range(limit)]",
	},
}
