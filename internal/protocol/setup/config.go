// Package setup holds the first frame that the host sends to sable-guest on each
// back end that runs on this kernel, and the few system calls that both sides make
// to prepare one. The packages beneath it do the same for pods, VMs and hosted sandboxes.
package setup

import (
	"net/netip"

	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/limitview"
)

// FirstFD is the first of the descriptors that a Config may name.
const FirstFD = 4

// Config is the host's first frame. The guest answers it before the session starts.
type Config struct {
	Version int
	Image   []Entry // laid down first
	Mounts  []Entry // laid over the image and the scratch space, parents first
	Scratch Scratch
	Overlay *Overlay        `json:",omitempty"` // nil unless the root is writable
	Size    *limitview.Size `json:",omitempty"` // what the code is shown of its machine
	Cgroup  *Cgroup         `json:",omitempty"`
	Routes  []netip.Prefix  `json:",omitempty"`
	// Listings has the image's folders on the way to a mount point that the guest can enter but not list.
	Listings []Listing `json:",omitempty"`
	// Nested says that a fork server started the guest, and has laid the image down.
	Nested bool  `json:",omitempty"`
	Fork   *Fork `json:",omitempty"`
}

// Fork has the descriptors with which a guest asks the zygote for a fork.
type Fork struct {
	Requests int
	CgroupFD int // v2: the descriptor of the code's cgroup.procs
}

// Entry is a mount if it has a Source, else a second mount of all that is at Same if it has that, else more masks for what is at Path if it has Masks, else a link if it has a Link, else a file.
type Entry struct {
	Path     protocol.Text
	Source   *Source       `json:",omitempty"`
	Link     protocol.Text `json:",omitempty"`
	Content  string        `json:",omitempty"`
	Writable bool          `json:",omitempty"`
	Masks    []Mask        `json:",omitempty"`
	Same     protocol.Text `json:",omitempty"`
	Layer    *Layer        `json:",omitempty"`
}

// Listing is the names in a folder.
type Listing struct {
	Path  protocol.Text
	Names []protocol.Text
}

// Mask covers an entry of a mount, as mounts.Mask describes.
type Mask struct {
	Path protocol.Text
	Hide bool
}

// Source is a tree of the host's.
type Source struct {
	Path protocol.Text
	// Dev and Ino, unless zero, are what the host checked at Path.
	Dev, Ino uint64 `json:",omitempty"`
	// FD, unless zero, is a detached mount of it that the host made.
	FD int `json:",omitempty"`
	// GateRoot, unless zero, has the guest mount a file system for the gate, whose root is of that type. Only
	// one that is made in the sandbox's user namespace serves subordinate ids. FD is then a socket to the host.
	GateRoot uint32 `json:",omitempty"`
}

// Scratch is the one file system behind every writable folder that is not a mount.
type Scratch struct {
	Size, Inodes int64
	Source       *Source `json:",omitempty"` // nil to keep it in memory
}

// Cgroup says how the code gets into its cgroup.
type Cgroup struct {
	Join     []int  // v1: descriptors of tasks files
	Dir      string // v2
	Counters protocol.Counters
}
