//go:build unix

package conformance

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/host/probe"
)

// memoryHog takes 800 MB, and holds it long enough for a watchdog to see.
const memoryHog = "import time; x = [0]*10**8; time.sleep(60)"

// forkHog starts up to 200 sleepers, and prints how many it got.
const forkHog = `
import os, time
n = 0
try:
    while n < 200:
        if os.fork() == 0:
            time.sleep(900)
            os._exit(0)
        n += 1
except OSError:
    pass
print(n, "ready")
time.sleep(float(os.environ.get("STAY", "0.2")))
`

// untilRefused stays at 16 processes until one more is refused, then frees some.
const untilRefused = `
import os, time
def fork(stay):
    if (pid := os.fork()) == 0:
        time.sleep(stay)
        os._exit(0)
    return pid
def allowed():
    time.sleep(0.05)
    try: return os.waitpid(fork(0), 0)
    except BlockingIOError: return False
sleepers = [fork(900) for _ in range(15)]
if not all(allowed() for _ in range(2000)): print("refused at 16")
for pid in sleepers: os.kill(pid, 9); os.waitpid(pid, 0)
if any(allowed() for _ in range(2000)): print("allowed again")
`

var limitCases = group{
	"memory": func(c *check) {
		b := c.limited(sable.Limits{Memory: 256 << 20})
		small := b.python("x = bytearray(b'x') * (100 << 20)").ok()
		if peak := small.Usage.PeakMemoryBytes; peak != nil && (*peak < 100<<20 || *peak > 256<<20) {
			c.Errorf("the peak for 100 MiB is %d", *peak)
		}
		if r := b.python(memoryHog).ended(sable.StatusOutOfMemory, 137).hit(sable.LimitMemory); !r.SandboxLost {
			c.equal("limits_hit afterwards", b.exec("echo", "ok").prints("ok\n").LimitsHit, []sable.Limit{})
		} else if _, err := b.Exec(c.Context(), sable.Command{Argv: []string{"true"}}); !errors.Is(err, sable.ErrLost) {
			c.Errorf("a call in a lost sandbox: %v", err)
		}
	},
	"memory_is_summed_over_processes": func(c *check) {
		c.limited(sable.Limits{Memory: 128 << 20}).python(probe.MemoryHog, "4", "60", "60").ended(sable.StatusOutOfMemory, 137)
	},
	"address_space_is_not_memory": func(c *check) {
		c.limited(sable.Limits{Memory: 64 << 20}).python("import mmap; print(len(mmap.mmap(-1, 4 << 30, mmap.MAP_PRIVATE, 0)) >> 30)").prints("4\n")
	},
	"pids": func(c *check) {
		b := c.limited(sable.Limits{Pids: 16})
		if b.looseForks() {
			b.python(untilRefused).prints("refused at 16\nallowed again\n").hit(sable.LimitPids)
			return
		}
		r := b.python(forkHog).ok().hit(sable.LimitPids)
		if n, _ := strconv.Atoi(strings.Fields(r.Stdout)[0]); n < 12 || n > 16 {
			c.Errorf("%d forks under a limit of 16", n)
		}
	},
	"open_files": func(c *check) {
		b := c.limited(sable.Limits{OpenFiles: 64})
		r := b.python("files = [open('/dev/null') for _ in range(100)]").raised("OSError")
		c.contains("the hint", r.Hint, "64 open files")
		c.equal("the cause", r.Cause, sable.CauseLimit)
		b.bash("ulimit -Sn; ulimit -Hn").prints("64\n64\n")
		b.blocked(probe.OpenFiles, "64")
	},
	"cpu_time_counts_the_whole_tree": func(c *check) {
		b := c.limited(sable.Limits{CPUTime: time.Second})
		r := b.bash("for i in $(seq 900); do timeout 0.2 sh -c 'while :; do :; done'; done").ended(sable.StatusCPUTime, 124).hit(sable.LimitCPUTime)
		if cpu := r.Usage.CPUMS; cpu == nil || *cpu < 900 {
			c.Errorf("usage is %s", show(r.Usage))
		}
		b.exec("sleep", "1.2").ok()
	},
	"cpu_time_counts_children_that_nothing_waits_for": func(c *check) {
		c.limited(sable.Limits{CPUTime: 2 * time.Second}).python(probe.CPUTimeHog, "20", "0.5", "unwaited").ended(sable.StatusCPUTime, 124)
	},
	"cpus": func(c *check) {
		b := c.limited(sable.Limits{CPUs: 0.25})
		r := b.python(probe.CPUHog, "2").ok()
		share, err := probe.ReadCPUShare(r.Result)
		c.must(err)
		if !share.Within(0.25) {
			c.Errorf("under a quarter of a CPU, the code got %s", share)
		}
		if b.weakened("cpus") || b.throttledCPU() {
			return
		}
		// Load can only lower the share, so this bound never fails for slowness.
		if cpu := r.Usage.CPUMS; cpu == nil || *cpu > 0.25*r.Usage.WallMS+300 {
			c.Errorf("usage under a quarter of a CPU is %s", show(r.Usage))
		}
	},
	"disk_covers_all_scratch": func(c *check) {
		b := c.limited(sable.Limits{Disk: 8 << 20})
		const write = "head -c 3000000 /dev/urandom > "
		c.equal("limits_hit", b.bash(write+"a && "+write+`"${TMPDIR:-/tmp}/b"`).ok().LimitsHit, []sable.Limit{})
		if r := b.bash(write + "~/c").hit(sable.LimitDisk); !b.weakened("disk") {
			c.contains("stderr", r.ended(sable.StatusError, 1).Stderr, "No space left")
		}
		c.equal("limits_hit after cleaning up", b.python("import os; os.remove('a'); os.remove(os.path.expanduser('~/c'))").ok().LimitsHit, []sable.Limit{})
	},
	"disk_covers_inodes_and_shared_memory": func(c *check) {
		c.declared(c.can.Paths, "Paths")
		c.limited(sable.Limits{Disk: 1 << 20}).python("for i in range(5000): open(f'/tmp/{i}', 'w').close()").hit(sable.LimitDisk)
		c.limited(sable.Limits{Disk: 1 << 20}).bash("head -c 8000000 /dev/urandom > /dev/shm/x").hit(sable.LimitDisk)
	},
	"disk_covers_var_tmp_and_run": func(c *check) {
		c.declared(c.can.Paths, "Paths")
		b := c.limited(sable.Limits{Disk: 8 << 20})
		if b.weakened("files") {
			c.Skip("those folders are a vendor's")
		}
		if c.target.Root { // an image's /run is as the image has it
			b.bash("mkdir -p /run/postgresql").ok()
		}
		const write = "head -c 3000000 /dev/urandom > "
		c.equal("limits_hit", b.bash(write+"$(mktemp -p /var/tmp) && "+write+"/var/run/postgresql/a && test -s /run/postgresql/a").ok().LimitsHit, []sable.Limit{})
		b.bash(write + "/tmp/b").hit(sable.LimitDisk)
	},
	"disk_larger_than_memory": func(c *check) {
		b := c.limited(sable.Limits{Memory: 64 << 20, Disk: 100 << 20})
		const write = "for i in $(seq $2); do dd if=/dev/zero of=$1$i bs=1M count=8 conv=fsync status=none || exit; done"
		c.equal("limits_hit", b.bash(write, "a", "10").ok().LimitsHit, []sable.Limit{})
		b.bash(write, "b", "6").hit(sable.LimitDisk)
	},
	"growth_of_a_workspace_is_stopped": func(c *check) {
		dir := c.folder(map[string]string{"old": strings.Repeat("x", 3<<20)})
		b := c.open(sable.Spec{Workspace: dir, Limits: sable.Limits{Disk: 8 << 20}})
		c.equal("limits_hit", b.bash("head -c 1000000 /dev/urandom > small").ok().LimitsHit, []sable.Limit{})
		r := b.bash("for i in $(seq 40); do head -c 1000000 /dev/urandom > f$i || exit; done; sleep 120").hit(sable.LimitDisk)
		if r.Status == sable.StatusOK || r.Status == sable.StatusKilled && !b.weakened("disk") {
			c.Errorf("got %s", show(r.Result))
		}
		if c.can.Gate {
			c.contains("stderr", r.ended(sable.StatusError, 1).Stderr, "No space left")
			c.equal("limits_hit after cleaning up", b.bash("rm f*; echo x > after").ok().LimitsHit, []sable.Limit{})
		}
	},
	"growth_too_deep_to_measure_is_stopped": func(c *check) {
		deep := strings.Repeat("d/", 140)
		spec := c.spec(sable.Spec{Workspace: c.folder(map[string]string{deep: ""}), Limits: sable.Limits{Disk: 2 << 20}})
		sandbox, err := sable.Open(c.Context(), c.target.Backend, spec)
		copied := errors.Is(err, sable.ErrInvalid) && strings.Contains(err.Error(), "cannot copy")
		if copied { // so only the code can make it this deep
			spec.Workspace = c.folder(nil)
			sandbox, err = sable.Open(c.Context(), c.target.Backend, spec)
		}
		c.must(err)
		c.Cleanup(func() { c.equal("Close says that changes were not copied", sandbox.Close() != nil, copied) })
		b := &testSandbox{sandbox, c}
		b.bash(`mkdir -p $1; cd $1; for i in $(seq 60); do head -c 1000000 /dev/urandom > f$i || exit; done; sleep 120`, deep).hit(sable.LimitDisk)
	},
	"starved_guest_answers": func(c *check) {
		for _, hog := range []string{
			"for i in $(seq 16); do (while ((SECONDS < 120)); do :; done) & done; echo ready; wait",
			"STAY=900 exec python3 -c '" + forkHog + "'",
		} {
			b := c.limited(sable.Limits{CPUs: 1, Pids: 32})
			p := b.background(hog)
			c.must(b.WriteFile(c.Context(), "a", nil))
			list, err := b.ReadDir(c.Context(), ".")
			c.must(err)
			c.equal("entries", len(list), 1)
			c.must(p.Signal(c.Context(), "SIGKILL"))
			b.outcome(p.Wait(c.Context())).ended(sable.StatusKilled, 137)
			b.exec("echo", "ok").prints("ok\n")
		}
	},
	"strict_refuses_what_is_not_bounded": func(c *check) {
		spec := c.spec(sable.Spec{Workspace: c.folder(nil)})
		weakened := c.open(spec).Isolation().Weakened
		polled := slices.ContainsFunc(weakened, func(w sable.Weakness) bool { return w.HeldBy == "polling" })
		spec.Strict = true
		sandbox, err := sable.Open(c.Context(), c.target.Backend, spec)
		if err == nil {
			c.must(sandbox.Close())
		}
		if polled && err == nil || err != nil && (len(weakened) == 0 || !errors.Is(err, sable.ErrUnavailable)) {
			c.Errorf("with %s weakened, strict gave %v", show(weakened), err)
		}
		for _, w := range weakened {
			spec.AcceptWeakened = append(spec.AcceptWeakened, w.Guard)
		}
		c.open(spec).exec("true").ok()
	},
}
