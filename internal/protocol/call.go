package protocol

import "time"

// Call runs a process, or a cell in a process that outlives the call.
type Call struct {
	ID       uint64
	Argv     []Text
	Env      []Text
	Dir      Text
	User     string `json:",omitempty"` // in place of Root.User
	Stdin    bool
	Terminal *Size   `json:",omitempty"`
	Library  string  `json:",omitempty"` // the language whose drivers Runtime/lib must have
	Script   *Script `json:",omitempty"`
	Cell     *Cell   `json:",omitempty"`
	Shell    *Shell  `json:",omitempty"`
	// Driver gives the process a report socket as descriptor 3, and makes a
	// missing Argv[0] a failure rather than exit 127.
	Driver bool
	// SkipEarlier leaves output from between calls for a later call's result.
	SkipEarlier bool          `json:",omitempty"`
	Timeout     time.Duration // 0 for none
	CPUTime     time.Duration // 0 for none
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

// Shell names a lasting shell. A Cell runs in it, and any other call is a Bash that starts as a copy of it.
type Shell struct {
	Name    string
	Prelude []byte `json:",omitempty"` // what a copy runs once it has the shell's state
}

// Size is a terminal's.
type Size struct {
	Rows, Cols uint16
}

// Started is a call's process. It is absent if the program could not be executed.
type Started struct {
	PID int // in the sandbox
}

// Mark divides the stream of OpEarlier: what has come since the last Mark belongs in the result of the given call.
type Mark struct {
	Call uint64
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
	Code        int    // as a shell would give it
	Signal      string // if one ended the process
	Stopped     Reason // set only if the call was still running when it was stopped
	OOM         bool   // a process was killed for memory during the call
	Starved     bool   // as OOM, but for want of memory outside the sandbox; OOM is then false
	NotExecuted bool   `json:",omitempty"` // Code is the guest's own, since no program ran
	PidsHit     bool
	DiskHit     bool
	StateLost   bool
	Restorable  bool `json:",omitempty"` // the state is a shell's, and the next one has what the last whole cell left
	Marked      bool `json:",omitempty"` // the call was given a Mark
	Wall        time.Duration
	CPU         time.Duration
	// CPUSampled says that CPU is summed over processes, and not a cgroup's count.
	CPUSampled bool
	Peak       int64 // bytes, 0 if unknown
}
