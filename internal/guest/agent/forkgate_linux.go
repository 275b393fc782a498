package agent

import (
	"bytes"
	"errors"

	"golang.org/x/sys/unix"
)

// forkHeadroom is how far a burst of forks, or the user's other programs, may go between two polls.
const forkHeadroom = 512

// forkGate holds the process limit where RLIMIT_NPROC also counts the user's
// other processes. While the code is at the limit, it sets that rlimit to 0.
type forkGate struct {
	limit int
	procs *procs
	shut  bool // only the watchdog's goroutine uses it
}

// admit returns the rlimit for a new command, which bounds it even if no poll
// comes. The machine's tasks stand in for the user's, which a container hides.
func (g *forkGate) admit() (uint64, error) {
	own := threadsOf(g.procs.list())
	if own >= g.limit {
		return 0, unix.EAGAIN
	}
	var most unix.Rlimit
	_, rest, found := bytes.Cut(readSmall("/proc/loadavg"), []byte("/"))
	if !found || unix.Getrlimit(unix.RLIMIT_NPROC, &most) != nil {
		return 0, errors.New("the machine's processes cannot be counted")
	}
	tasks, _, _ := bytes.Cut(rest, []byte(" "))
	return min(most.Max, uint64(max(int(number(tasks))-own, 0)+g.limit+forkHeadroom)), nil
}

func (g *forkGate) adjust(all []procInfo) {
	shut := threadsOf(all) >= g.limit
	if !shut && !g.shut {
		return
	}
	g.shut = shut
	for _, info := range all {
		var limit unix.Rlimit
		if prlimit(info.pid, unix.RLIMIT_NPROC, nil, &limit) != nil {
			continue
		}
		// A child born since the listing has the old value, so look once more.
		g.shut = g.shut || limit.Cur == 0
		limit.Cur = limit.Max
		if shut {
			limit.Cur = 0
		}
		_ = prlimit(info.pid, unix.RLIMIT_NPROC, &limit, nil) // it may have ended
	}
}
