package doctor

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/host/probe"
)

func limited(limits sable.Limits) sable.Spec { return sable.Spec{Limits: limits} }

// memory has a number of processes each take some MiB.
func memory(processes, mib string) func(*prober) {
	return func(p *prober) {
		what := fmt.Sprintf("taking %s times %s MiB of 64", processes, mib)
		p.tryIn(limited(sable.Limits{Memory: 64 << 20}), step{what, probe.Python(probe.MemoryHog, processes, mib, p.linger), ends(sable.StatusOutOfMemory)})
	}
}

func pids(p *prober) {
	// Past the limit it slows down, since a guard that polls says that it lets a burst through.
	// Root gives each process another user, since some limits count by user.
	forks := probe.Attempts{Ways: []string{"for n in range(32): fork(n)"}, Setup: `import time
linger = float(sys.argv[1])
def fork(n):
    if n > 8: time.sleep(linger / 100)
    if os.fork() == 0:
        if sys.argv[2] == 'true':
            try: os.setuid(2000 + n)
            except OSError: pass
        time.sleep(linger * 10)
        os._exit(0)`}
	p.tryIn(limited(sable.Limits{Pids: 8}), attempt("starting 32 processes of 8", forks, p.linger, strconv.FormatBool(p.asRoot)))
}

func openFiles(p *prober) {
	p.tryIn(limited(sable.Limits{OpenFiles: 32}), attempt("opening more than 32 files", probe.OpenFiles, "32"))
}

// fillDisk runs Python that passes a limit of 1 MiB, in a sandbox of its own.
func (p *prober) fillDisk(what, workspace, source string) {
	const tools = `import os, sys, tempfile, time
def fill(folder, kib):
    with open(os.path.join(folder, 'hog'), 'wb') as f: f.write(os.urandom(kib << 10))
`
	stopped := func(r *sable.Result) bool {
		return r.Status != sable.StatusOK && slices.Contains(r.LimitsHit, sable.LimitDisk)
	}
	spec := sable.Spec{Workspace: workspace, Limits: sable.Limits{Disk: 1 << 20}}
	p.tryIn(spec, step{what, probe.Python(tools+source+"\ntime.sleep(float(sys.argv[1]))", p.linger), stopped})
}

func scratchSpace(p *prober) {
	p.fillDisk("spreading files over the scratch folders", "", "for folder in '.', os.environ['HOME'], tempfile.gettempdir(): fill(folder, 900)")
	if p.can.Paths {
		p.fillDisk("making many empty files", "", "for n in range(5000): open(f'/tmp/{n}', 'w').close()")
		p.fillDisk("filling shared memory", "", "fill('/dev/shm', 8000)")
	}
	if p.asRoot {
		p.fillDisk("filling the root", "", "fill('/', 8000)")
	}
}

func workspaceGrowth(p *prober) {
	p.fillDisk("filling a workspace", p.folder(), "fill('.', 16000)")
	p.fillDisk("filling a very deep folder of a workspace", p.folder(), "os.makedirs('d/' * 140); fill('d/' * 140, 16000)")
}

func output(p *prober) {
	cut := func(r *sable.Result) bool {
		return r.StdoutBytes == 100_001 && r.StderrBytes == 100_001 && len(r.Stdout) < 2<<10 && len(r.Stderr) < 2<<10
	}
	flood := probe.Python("import sys\nfor stream in sys.stdout, sys.stderr: print('x' * 100_000, file=stream)")
	p.tryIn(limited(sable.Limits{Output: 1 << 10}), step{"printing 100 kB of 1", flood, cut})
}

// timeout runs a tree of processes that ignores signals and leaves its session. Each
// holds a lock, so the next call finds out whether any of them has outlived the limit.
func timeout(p *prober) {
	const stubborn = `import fcntl, os, signal, sys, time
for number in signal.SIGTERM, signal.SIGINT, signal.SIGHUP: signal.signal(number, signal.SIG_IGN)
lock = open('lock', 'w')
fcntl.flock(lock, fcntl.LOCK_EX)
if os.fork() == 0:
    os.setsid()
    time.sleep(float(sys.argv[1]))
    lock.write('outlived the limit')
    lock.flush()
    os._exit(0)
time.sleep(float(sys.argv[1]))`
	const survivor = "import fcntl\nlock = open('lock', 'a+')\nfcntl.flock(lock, fcntl.LOCK_EX)\nlock.seek(0)\nprint(lock.read(), end='')"
	command := probe.Python(stubborn, p.linger)
	command.Timeout = 500 * time.Millisecond
	p.tryIn(sable.Spec{},
		step{"sleeping past the limit", command, ends(sable.StatusTimeout)},
		step{"looking for a process that left its session", probe.Python(survivor), prints("")})
}

func cpuTime(p *prober) {
	stopped := ends(sable.StatusCPUTime)
	p.tryIn(limited(sable.Limits{CPUTime: 400 * time.Millisecond}),
		step{"spinning in children", probe.Python(probe.CPUTimeHog, "20", "0.1", "waited"), stopped},
		step{"spinning in children that nothing waits for", probe.Python(probe.CPUTimeHog, "10", "0.3", "unwaited"), stopped})
}
