package protocol

import (
	"encoding/json"
	"io/fs"
	"net/netip"
	"time"
)

// Version changes with every change to the protocol. Host and guest must match.
const Version = 14

// Op names an operation.
type Op string

// The operations, with the frames that follow the request.
const (
	// The sandbox as a whole. Hello comes first, and Track and Standby before any call.
	OpHello    Op = "hello"    // OK(Hello)
	OpFill     Op = "fill"     // before any code: the host sends an archive for FilledFolders as Data* EOF; OK
	OpTrack    Op = "track"    // adds a folder to Config.Tracked; OK
	OpStandby  Op = "standby"  // starts the Python that the first call may use; OK(Standby)
	OpWrappers Op = "wrappers" // OK
	OpPause    Op = "pause"    // OK
	OpResume   Op = "resume"   // OK
	OpUsage    Op = "usage"    // OK(Usage)
	OpEarlier  Op = "earlier"  // before any call: (Stdout|Stderr|Report|Mark)* of what no call is reading, until Finish
	OpDial     Op = "dial"     // OK, then the connection's own bytes
	OpDialled  Op = "dialled"  // the code has dialled Address, as the host has seen; OK, once any denial is recorded
	OpRules    Op = "rules"    // the network's rules have changed, and Relay is the new Config.Relay; OK
	OpFinish   Op = "finish"   // kills all code; Entries* OK(Listed)
	OpCommit   Op = "commit"   // kills all code, and sends what has changed in a writable root as an OCI layer: Data* EOF

	// Calls.
	OpCall     Op = "call"     // Entries* Started(Started) (Stdout|Stderr|Report)* Exit Entries* OK(Listed); the host sends Data* EOF
	OpStop     Op = "stop"     // OK
	OpSignal   Op = "signal"   // OK
	OpResize   Op = "resize"   // OK
	OpRetire   Op = "retire"   // ends an interpreter; OK
	OpAccount  Op = "account"  // looks up User in a writable root; OK(Account)
	OpIdentify Op = "identify" // looks for the program of a Call, and does not run it; OK(Program)

	// Files.
	OpRead   Op = "read"   // Data* EOF
	OpWrite  Op = "write"  // a file, or by Mode a folder or a link; the host sends Data* EOF; OK
	OpStat   Op = "stat"   // OK(Entry)
	OpList   Op = "list"   // Entries* OK(Listed)
	OpWalk   Op = "walk"   // Entries* OK(Listed)
	OpWatch  Op = "watch"  // Started (Entries|Mark)*, until the host hangs up; a Mark answers the host's, after all earlier changes
	OpMkdir  Op = "mkdir"  // OK
	OpMove   Op = "move"   // OK
	OpRemove Op = "remove" // OK

	// The host's edits to gated folders.
	OpReplay Op = "replay" // repeats the request's Entries for watchers; OK(whether there may be any)

	// Keeping copies of host folders in step.
	OpPush    Op = "push"    // the host sends (Entries, and for a file Data* (EOF|Failure))* EOF; OK([]Refused)
	OpChanges Op = "changes" // Entries* OK(Listed)
	OpFetch   Op = "fetch"   // for each of the request's Entries, Data* (EOF|Failure); OK
)

// Request starts an operation.
type Request struct {
	Op       Op
	Config   *Config     `json:",omitempty"`
	Call     *Call       `json:",omitempty"`
	ID       uint64      `json:",omitempty"` // the call to stop, signal or resize
	Reason   Reason      `json:",omitempty"`
	Signal   string      `json:",omitempty"` // with a stop, the one that Sable itself got
	Size     *Size       `json:",omitempty"`
	Path     Text        `json:",omitempty"`
	Mode     fs.FileMode `json:",omitempty"`
	Port     int         `json:",omitempty"`
	Wrappers *Wrappers   `json:",omitempty"`
	Entries  []Entry     `json:",omitempty"`

	User        string            `json:",omitempty"` // of a file call, in place of Root.User
	RootRights  bool              `json:",omitempty"` // of a file call in a writable root: User only owns what it makes
	To          Text              `json:",omitempty"` // of a move
	Depth       int               `json:",omitempty"` // of a walk or a watch; 1 is the folder's own entries
	Attributes  map[string]string `json:",omitempty"` // of a write; see Detail
	Interpreter string            `json:",omitempty"` // the one to retire
	Keep        bool              `json:",omitempty"` // of a write: the file keeps its hard links, owner and attributes
	Replaces    string            `json:",omitempty"` // of a write with Keep: the SHA-256 that the file must have, or it fails with ErrChanged
	Relay       json.RawMessage   `json:",omitempty"`
	Address     netip.AddrPort    `json:",omitzero"`
}

// Usage is what all the code uses.
type Usage struct {
	CPU          time.Duration // so far
	Memory, Disk int64
}

// Standby is an interpreter that waits for the first call.
type Standby struct {
	PID int // in the sandbox
}

// Program is one that the sandbox has. It is zero for one that is missing.
type Program struct {
	Path  Text
	File  Text   // what Path leads to
	Stamp string // changes with the file, the distribution and the architecture
}
