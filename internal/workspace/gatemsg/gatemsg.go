// Package gatemsg holds what the host and a sandbox's gate say to each other.
//
// The host sends a Setup, and gets a detached mount for each folder. From then on it asks for Steps. On a second
// socket the gate asks the host to have the guest replay the host's edits.
package gatemsg

import (
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/workspace/journal"
	"github.com/sable/sable/internal/workspace/policy"
)

// Mode is the argument with which sable-guest becomes a gate.
const Mode = "gate"

// Setup is the host's first frame. Its descriptors are the gate's; 0 is none.
type Setup struct {
	Version int
	Folders []Folder
	// UID and GID are the code's, which a folder's owner appears as. With Root they are not the gate's own.
	UID, GID int
	Root     bool
	// WritableRoot says that the code may be root, whom the sandbox's kernel lets past the modes of its owner's files.
	WritableRoot bool
	// GuestMounts has the gate send a socket in place of each mount, and take the folder's device from there.
	GuestMounts bool

	Disk int64 // by how much one call may grow the folders

	Layers   int // the folder for package layer
	Undo     int // the sandbox's folder for package journal
	UndoSize int64
	Journal  journal.Header
	Replays  int // the second socket
}

// Folder is one mount.
type Folder struct {
	Rules    policy.Config
	FD       int           // of the folder
	File     protocol.Text `json:",omitempty"` // if not empty, the mount is only this file in it
	UID, GID int           // of its owner
	Writable bool
	Own      bool            // it is Sable's, so its changes are only counted
	Review   bool            // all changes are kept from the host
	Covered  []protocol.Text `json:",omitempty"` // the paths in it that other mounts cover
}

// Step ends one stretch of changes and begins the next. The gate first takes in what the host has changed.
// It answers with the net changes, in frames of protocol.KindEntries, and then Stepped.
type Step struct {
	Calls []string `json:",omitempty"` // those that run in the next
	Fresh bool     `json:",omitempty"` // a call begins, so the room for growth is Setup.Disk again
	Quiet bool     `json:",omitempty"` // no process of the code's is left, but shells between their commands
	Last  bool     `json:",omitempty"` // the sandbox is gone
	// Owner, if not nil, makes this no step: it only replaces Setup's UID and GID.
	Owner *Owner `json:",omitempty"`
}

// Owner is whom the folders' owners appear as.
type Owner struct{ UID, GID int }

// Stepped says how a step went.
type Stepped struct {
	Truncated bool
	Kept      int64 // the bytes that it has added to the journal
	Refusals
}

// Refusals are the reasons for which the gate has refused a change.
type Refusals struct {
	Disk    bool   `json:",omitempty"`
	Undo    bool   `json:",omitempty"` // the originals would not fit
	TooMany bool   `json:",omitempty"` // the step has changed more paths than the gate can follow
	Other   string `json:",omitempty"` // a clause in the gate's own words
}

// Replay asks for changes of the host's to be repeated in the sandbox, where they have no effect but to
// reach its watchers. The answer is whether anything there watches. With no entries it only asks that.
type Replay struct {
	Entries []protocol.Entry
}
