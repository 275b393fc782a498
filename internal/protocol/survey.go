package protocol

import "math"

// Survey is the first frame for a guest that a container runtime has started.
// The answer is a Surveyed.
type Survey struct {
	Version int
	Threads int // if not 0, the guest is to have this many before any code runs
	Paths   []Text
	Remove  []Text // files that were there only for the runtime to see
	// UID and GID, if not 0, are who a guest that was started as root must become.
	UID, GID int
}

// Surveyed is what the runtime has given the guest.
type Surveyed struct {
	Files  []FileID // one for each of the Survey's paths
	Cgroup Cgroup
}

// Unlimited is the value of a limit that a cgroup could have, and has not.
const Unlimited = math.MaxInt64

// Cgroup is what a guest reads of its own. A limit is 0 if its file is not there.
type Cgroup struct {
	Memory, Pids        int64
	CPUQuota, CPUPeriod int64 // in microseconds
	// NoSwap says that swap adds nothing to Memory: the cgroup forbids it, or the machine has none.
	NoSwap   bool
	Counters Counters
}
