package protocol

import (
	"encoding/json"
	"time"

	"github.com/sable/sable/internal/protocol/limitview"
)

// FileID tells one file from another.
type FileID struct {
	Dev, Ino uint64
}

// Config tells the guest which limits to enforce, and where things are.
type Config struct {
	Version   int
	Heartbeat time.Duration // the guest ends after hearing nothing for this long
	Memory    int64
	Disk      int64
	CPUs      float64
	Pids      int
	OpenFiles int
	Tracked   []Text          // folders and files whose changes are reported
	Copied    []Text          // those of Tracked that are copies of the host's
	Relay     json.RawMessage `json:",omitempty"` // an egressmsg.Config
	// SetGroupID lets the code use that bit of a mode. It says that the bit is dropped on the way to each host folder.
	SetGroupID bool `json:",omitempty"`
	// Git holds the files for GitFolder, by name.
	Git map[string][]byte `json:",omitempty"`
	// Path is the image's PATH. If python3 is on it, the guest puts a python in FallbackFolder.
	Path Text `json:",omitempty"`
	// OwnRun says that Run is the sandbox's scratch space, in which the guest makes the usual folders.
	OwnRun bool `json:",omitempty"`

	// Root is not nil if the root is writable.
	Root *Root `json:",omitempty"`
	BackendConfig
}

// Size is the limits that the code is shown.
func (c *Config) Size() limitview.Size {
	return limitview.Size{Memory: c.Memory, CPUs: c.CPUs, Pids: c.Pids}
}

// FallbackFolder is the folder in BackendConfig.Runtime that comes last on the code's PATH.
const FallbackFolder = "fallback"

// GitFolder is where in BackendConfig.Runtime git's default settings are.
const GitFolder = "git"

// BackendConfig is the part of Config that depends on the back end.
type BackendConfig struct {
	Runtime       string   // the folder for drivers and scripts
	Scratch       []string // file systems whose filling up is the disk limit
	SumScratch    bool     // Scratch is several file systems, which Disk caps together
	PolledScratch []string // scratch that no file system caps
	PolledMounts  []Text   // writable host folders
	Alias         Text     // a second path of the workspace, where its files are not counted again
	Gated         []Text   // host folders that the gate serves, and so knows the size and the changes of
	WatchMemory   bool     // no cgroup holds the code alone to Memory
	LimitPids     bool     // hold Pids with RLIMIT_NPROC, which needs a uid or user namespace of the sandbox's own
	GatePids      bool     // else, refuse forks while a poll finds Pids reached
	WatchPids     bool     // no counter records a refused fork
	Cores         int      // if not 0, pin the code to this many cores
	// CPUQuota, if not 0, is the CPUs that a cgroup out of the guest's sight allows gVisor. No call can have used more.
	CPUQuota float64 `json:",omitempty"`
	// ScratchInMemory says that Scratch is a tmpfs of the host's, seen through another kernel.
	ScratchInMemory bool
	Counters        Counters // of a cgroup that the code shares with the guest
	// Neighbours are the other processes of the code's user, which RLIMIT_NPROC counts too.
	Neighbours []int `json:",omitempty"`
	// SharedLoopback says that the network namespace is not the sandbox's own, so the relay's usual ports may be taken.
	SharedLoopback bool `json:",omitempty"`
	// OneID says that a writable root has no user but root, who then stands in for all.
	OneID bool `json:",omitempty"`
}

// Counters are the paths of cgroup files, v1 or v2. Any may be empty.
type Counters struct {
	OOM, Pids, CPU, Peak string
	Memory               string // memory.stat
	Failures             string // v1: how often memory was asked for at the limit
}

// Hello is the guest's first answer.
type Hello struct {
	Version int
	Release string // version.Stamp, since a release may change the drivers or a guard and not the protocol
	// Account is Root.User's.
	Account Account `json:",omitzero"`
}

// Unwalked returns the folders that the guest does not enter when it looks for changes or measures its scratch space.
func (c *BackendConfig) Unwalked() []string { return append(Strings(c.Gated), string(c.Alias)) }
