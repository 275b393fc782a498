// Package vm runs a sandbox in a virtual machine, under any monitor (VMM).
//
//	sable ── sable-guest monitor ── the monitor ══ sable-guest vm ── sable-guest native ── the code
//
// The first guest confines the monitor and ends it with the owner. The second
// is the VM's init (package vminit). The third is the native back end's.
//
// The monitor has mount, pid, network, ipc and uts namespaces of its own, and no capabilities. It sees the host image,
// its kernel and its disks, and none of the folders that were mounted. For root it runs as a user id that no other
// sandbox has, and Firecracker's jailer also takes away the host image. If sable is killed, the monitor ends. A
// monitor, kernel or folder of modules inside a writable mount is refused. No file of the monitor's can outgrow the
// VM's largest disk, or 256 MiB if that is more.
//
// The monitor's cgroup allows one processor more than the VM has. Sable makes the initial RAM disk itself, of
// sable-guest and a few modules. A kernel packed with xz needs /usr/bin/xz. Disks are kept in vm/disks and unpacked
// kernels in vm/kernels, under SABLE_HOME. The disk for copied folders is a sparse file with room for twice what they
// first hold, for 16 times the disk limit (at most 64 GiB more than it), and for 1 GiB.
//
// A writable root is the VM's own overlay, of one or two read-only disks beneath the scratch disk. Its users exist only
// in the VM, so the host needs no more ids for them.
package vm

import (
	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/backend/vm/cache"
)

const level = "vm"

// Capabilities are those of every monitor.
func Capabilities() backend.Capabilities {
	return backend.Capabilities{Level: level, HostImage: true, OCIImages: true, Paths: true, Network: true, WritableRoot: true, Builds: true}
}

// RemoveHostDisks removes the cached disks of the host image and of Python environments. Running VMs keep theirs.
func RemoveHostDisks() error {
	dir, err := cache.Folder(cache.HostDisks)
	if err != nil {
		return err
	}
	return cache.Empty(dir)
}
