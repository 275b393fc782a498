package probe

import (
	"fmt"
	"math"
	"slices"

	"github.com/sable/sable"
)

// CPUHog spins in four processes, on every core that it can get, for the seconds
// that are its argument. ReadCPUShare reads its output.
//
// It counts work, not time. gVisor's clock of CPU time runs on while a process waits,
// and the wall clock cannot tell a short wait from work. But a round of a fixed loop
// takes at least as much CPU time as the quickest round took on the wall clock.
// Waiting only lowers the number of rounds, so the product is never too high. A round
// is short, so that even on a busy emulator some fit within one turn on the processor.
const CPUHog = `
import os, sys, time
try: os.sched_setaffinity(0, range(1024))
except OSError: pass
def spin(until):
    rounds, quickest, last = 0, float("inf"), time.monotonic()
    while last < until:
        for _ in range(4000): pass
        now = time.monotonic()
        rounds, quickest, last = rounds + 1, min(quickest, now - last), now
    return rounds, quickest
reports, report = os.pipe()
start = time.monotonic()
for _ in range(4):
    if os.fork() == 0:
        os.write(report, b"%d %r\n" % spin(start + float(sys.argv[1])))
        os._exit(0)
os.close(report)
rounds, quickest = zip(*(map(float, line.split()) for line in open(reports)))
print(sum(rounds) and sum(rounds) * min(quickest), time.monotonic() - start, len(os.sched_getaffinity(0)))
`

// CPUShare is what CPUHog got.
type CPUShare struct {
	Used, Wall float64 // seconds; Used is a lower bound
	Cores      int     // that it could run on
	Pinned     bool    // the sandbox says that it holds the limit with whole cores
}

// ReadCPUShare reads the result of CPUHog.
func ReadCPUShare(r *sable.Result) (s CPUShare, err error) {
	s.Pinned = slices.ContainsFunc(r.Isolation.Weakened, func(w sable.Weakness) bool { return w.HeldBy == "affinity" })
	_, err = fmt.Sscan(r.Stdout, &s.Used, &s.Wall, &s.Cores)
	return s, err
}

// Within reports whether a limit on CPUs allows the share.
func (s CPUShare) Within(cpus float64) bool {
	if s.Pinned {
		cpus = math.Ceil(cpus)
		if s.Cores > int(cpus) {
			return false
		}
	}
	// The kernel hands out time for each period, and the run can overlap one more at
	// each end. It stops each of the four processes only at its next tick.
	const period, tick = 0.1, 0.01
	return s.Used <= cpus*(s.Wall+2*period)+4*tick
}

func (s CPUShare) String() string {
	return fmt.Sprintf("%.2f CPUs, on a choice of %d cores", s.Used/s.Wall, s.Cores)
}
