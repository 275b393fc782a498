// Package vmmsg holds what the host and sable-guest agree on before the session starts, when that runs as a VM's init.
package vmmsg

import (
	"strconv"
	"time"

	"github.com/sable/sable/internal/protocol"
)

// The transports to the host, one of which is init's argument.
const (
	Serial = "serial" // the only port of a virtio-serial device
	Vsock  = "vsock"  // a connection to Port on the host
	Port   = 1024
)

// The labels of the disks.
const (
	ImageDisk   = "image"
	ChangesDisk = "changes" // what a build has added to the image
	PythonDisk  = "python"
	ScratchDisk = "scratch"
	CopiesDisk  = "copies"
)

const (
	// Modules is the folder of the initial RAM disk whose files are loaded in order of name.
	Modules = "/modules"
	// Disks holds the mount point of each disk.
	Disks = "/disks"
	// RootID is the VM's first user and group id of a sandbox with a writable root, so that its root is not the VM's.
	RootID = 1 << 16
	// OutOfMemory is on the console if the guest was killed for want of it.
	OutOfMemory = "the VM ran out of memory"
)

// MountPoint is where the VM has the disk with a label.
func MountPoint(label string) string { return Disks + "/" + label }

// CopyPath is where the VM has one of Config.Copies.
func CopyPath(i int) string { return MountPoint(CopiesDisk) + "/" + strconv.Itoa(i) }

// Config is the host's first frame, which follows init's protocol.Hello. Init answers
// with the code's setup.Cgroup, and the guest that it starts takes a setup.Config.
type Config struct {
	Now       time.Time
	Seed      [32]byte // for the kernel's generator
	Memory    int64
	CPUs      float64
	Pids      int
	OpenFiles int
	Disks     []Disk
	Copies    []bool // whether each is a folder
	// WritableRoot has the guest start as the root of ids from RootID on.
	WritableRoot bool
}

// IDs returns the VM's ids of the guest that serves calls, and of protocol.User.
func (c *Config) IDs() (guest, user int) {
	if c.WritableRoot {
		return RootID, RootID + protocol.UID
	}
	return protocol.UID, protocol.UID
}

// Disk is an ext4 file system.
type Disk struct {
	Label    string
	Writable bool
}
