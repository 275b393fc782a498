package wire

import (
	"encoding/json"
	"io/fs"
	"time"
)

// Version changes with every change to the protocol. Host and guest must match.
const Version = 4

// Op names an operation.
type Op string

// The operations, with what follows the request.
const (
	OpHello  Op = "hello"  // OK(Hello)
	OpCall   Op = "call"   // Entries* Started(Started) (Stdout|Stderr|Report)* Exit Entries* OK(Listed); the host sends Data* EOF
	OpStop   Op = "stop"   // OK
	OpSignal Op = "signal" // OK
	OpResize Op = "resize" // OK
	OpRead   Op = "read"   // Data* EOF
	OpWrite  Op = "write"  // the host sends Data* EOF; OK
	OpList   Op = "list"   // Entries* OK(Listed)
	OpRemove Op = "remove" // OK
	OpDial   Op = "dial"   // OK, then the connection's own bytes
	OpFinish Op = "finish" // kills all code; Entries* OK(Listed)

	OpStat   Op = "stat"   // OK(Entry)
	OpWalk   Op = "walk"   // Entries* OK(Listed)
	OpMkdir  Op = "mkdir"  // OK
	OpMove   Op = "move"   // OK
	OpWatch  Op = "watch"  // Started Entries*, until the host hangs up
	OpPause  Op = "pause"  // OK
	OpResume Op = "resume" // OK
	OpUsage  Op = "usage"  // OK(Usage)
	OpRetire Op = "retire" // ends an interpreter; OK

	// OpTrack comes before any call, and adds a folder to Config.Tracked.
	OpTrack Op = "track" // OK

	// OpStandby comes before any call, and starts the Python that the first may use.
	OpStandby Op = "standby" // OK(Standby)

	// OpIdentify looks for the program of a Call, and does not run it.
	OpIdentify Op = "identify" // OK(Program)

	// These keep copies of host folders in step.
	OpPush    Op = "push"    // the host sends (Entries, and for a file Data* (EOF|Failure))* EOF; OK([]Refused)
	OpChanges Op = "changes" // Entries* OK(Listed)
	OpFetch   Op = "fetch"   // for each of the request's Entries, Data* (EOF|Failure); OK
)

// Request starts an operation.
type Request struct {
	Op      Op
	Config  *Config     `json:",omitempty"`
	Call    *Call       `json:",omitempty"`
	ID      uint64      `json:",omitempty"` // the call to stop, signal or resize
	Reason  Reason      `json:",omitempty"`
	Signal  string      `json:",omitempty"`
	Size    *Size       `json:",omitempty"`
	Path    Text        `json:",omitempty"`
	Mode    fs.FileMode `json:",omitempty"`
	Port    int         `json:",omitempty"`
	Entries []Entry     `json:",omitempty"`

	To          Text              `json:",omitempty"` // of a move
	Depth       int               `json:",omitempty"` // of a walk or a watch; 1 is the folder's own entries
	Attributes  map[string]string `json:",omitempty"` // of a write; see Detail
	Interpreter string            `json:",omitempty"`
}

// Started is a call's process. It is absent if the program could not be executed.
type Started struct {
	PID int // in the sandbox
}

// Usage is what all the code uses.
type Usage struct {
	CPU          time.Duration // so far
	Memory, Disk int64
}

// Config tells the guest what to hold and where things are.
type Config struct {
	Version   int
	Heartbeat time.Duration // the guest ends after hearing nothing for this long
	Memory    int64
	Disk      int64
	Pids      int
	OpenFiles int
	Tracked   []Text          // folders and files whose changes are reported
	Copied    []Text          // those of Tracked that are copies of the host's
	Relay     json.RawMessage `json:",omitempty"` // a link.Config

	Duties
}

// Duties is the part of Config that depends on the back end.
type Duties struct {
	Runtime       string   // the folder for drivers and scripts
	Scratch       []string // file systems whose filling up is the disk limit
	SumScratch    bool     // Scratch is several file systems, which Disk caps together
	PolledScratch []string // scratch that no file system caps
	PolledMounts  []Text   // writable host folders
	WatchMemory   bool     // no cgroup holds the code alone to Memory
	LimitPids     bool     // hold Pids with RLIMIT_NPROC, which needs a uid or user namespace of the sandbox's own
	GatePids      bool     // else, refuse forks while a poll finds Pids reached
	WatchPids     bool     // no counter records a refused fork
	Cores         int      // if not 0, pin the code to this many cores
	// ScratchInMemory says that Scratch is a tmpfs of the host's, seen through another kernel.
	ScratchInMemory bool
	Counters        Counters // of a cgroup that the code shares with the guest
	// Neighbours are the other processes of the code's user, which RLIMIT_NPROC counts too.
	Neighbours []int `json:",omitempty"`
	// SharedLoopback says that the network namespace is not the sandbox's own, so the relay's usual ports may be taken.
	SharedLoopback bool `json:",omitempty"`
}

// Counters are the paths of cgroup files, v1 or v2. Any may be empty.
type Counters struct {
	OOM, Pids, CPU, Peak string
}

// Survey is the first frame for a guest that a container runtime has started.
// The answer is a FileID for each path.
type Survey struct {
	Version int
	Threads int // if not 0, the guest is to have this many before any code runs
	Paths   []Text
	// UID and GID, if not 0, are who a guest that was started as root must become.
	UID, GID int
}

// FileID tells one file from another.
type FileID struct {
	Dev, Ino uint64
}

// Hello is the guest's first answer.
type Hello struct {
	Version int
	Release string // version.Stamp, since a release may change the drivers or a guard and not the protocol
}

// Standby is an interpreter that waits for the first call.
type Standby struct {
	PID int // in the sandbox
}

// Program is one that the sandbox has. It is zero for one that is missing.
type Program struct {
	Path  Text
	Stamp string // changes with the file, the distribution and the architecture
}

// Size is a terminal's.
type Size struct {
	Rows, Cols uint16
}

// Call runs a process, or a cell in a process that outlives the call.
type Call struct {
	ID       uint64
	Argv     []Text
	Env      []Text
	Dir      Text
	Stdin    bool
	Terminal *Size   `json:",omitempty"`
	Library  string  `json:",omitempty"` // the language whose drivers Runtime/lib must have
	Script   *Script `json:",omitempty"`
	Cell     *Cell   `json:",omitempty"`
	// Driver gives the process a report socket as descriptor 3, and makes a
	// missing Argv[0] a failure rather than exit 127.
	Driver  bool
	Timeout time.Duration // 0 for none
	CPUTime time.Duration // 0 for none
}

// Script is a file that exists as Runtime/ID/Name while the call's processes live.
type Script struct {
	Name   Text
	Source []byte
}

// Cell is work for the named interpreter, which Argv starts if need be.
type Cell struct {
	Interpreter string
	Request     []byte
}

// Reason says why Sable stopped a call.
type Reason string

// The reasons.
const (
	ReasonTimeout Reason = "timeout"
	ReasonCPUTime Reason = "cpu_time"
	ReasonDisk    Reason = "disk"
	ReasonCancel  Reason = "cancel"
)

// Exit is how a call ended.
type Exit struct {
	Code      int    // as a shell would give it
	Signal    string // if one ended the process
	Stopped   Reason // set only if the call was still running when it was stopped
	OOM       bool   // a process was killed for memory during the call
	PidsHit   bool
	DiskHit   bool
	StateLost bool
	Wall      time.Duration
	CPU       time.Duration
	// CPUSampled says that CPU is summed over processes, and not a cgroup's count.
	CPUSampled bool
	Peak       int64 // bytes, 0 if unknown
}

// Change is what happened to an entry.
type Change string

// The changes.
const (
	Created  Change = "created"
	Modified Change = "modified"
	Deleted  Change = "deleted"

	// Only a watch gives these. The new name of what was renamed is Created.
	Renamed Change = "renamed"
	Touched Change = "touched" // its permissions, times or attributes
)

// Entry describes a file, in a listing or as a change.
type Entry struct {
	Path    Text
	Change  Change `json:",omitempty"`
	Mode    fs.FileMode
	Size    int64
	ModTime int64   // Unix nanoseconds
	SHA256  string  `json:",omitempty"`
	Target  Text    `json:",omitempty"` // of a symbolic link
	Detail  *Detail `json:",omitempty"`
}

// Detail is what a stat, a walk and a watch add to an entry that exists.
type Detail struct {
	Owner, Group string
	Leads        *fs.FileMode      `json:",omitempty"` // the mode of what a link leads to, if it leads anywhere
	Attributes   map[string]string `json:",omitempty"` // the extended ones named "user.", without that
}

// MaxAttributes bounds the bytes in the names and values of a file's attributes.
const MaxAttributes = 4 << 10

// Weight is about how many bytes an entry holds.
func (e *Entry) Weight() int {
	n := 64 + len(e.Path) + len(e.Change) + len(e.SHA256) + len(e.Target)
	if d := e.Detail; d != nil {
		n += 32 + len(d.Owner) + len(d.Group)
		for name, value := range d.Attributes {
			n += 32 + len(name) + len(value)
		}
	}
	return n
}

// Refused is an entry of a push that the guest could not apply.
type Refused struct {
	Path Text
	Why  string
}

// MaxEntries bounds the entries that one operation may send.
const MaxEntries = 1 << 20

// Listed ends a series of entries.
type Listed struct {
	Truncated bool
	Quiet     bool // after a call: no process is left
	DiskHit   bool // after a call: it left a polled folder above the limit
}
