// Package vm runs a sandbox in a virtual machine, under any monitor (VMM).
//
//	sable ── sable-guest monitor ── the monitor ══ sable-guest vm ── sable-guest native ── the code
//
// The first guest confines the monitor and ends it with the owner. The second
// is the VM's init (package vminit). The third is the native back end's.
package vm

import (
	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/backend/vm/cache"
)

const level = "vm"

// Capabilities are those of every monitor.
func Capabilities() backend.Capabilities {
	return backend.Capabilities{Level: level, HostImage: true, OCIImages: true, Paths: true, Network: true}
}

// RemoveHostDisks removes the cached disks of the host image and of Python environments. Running VMs keep theirs.
func RemoveHostDisks() error {
	dir, err := cache.Folder(cache.HostDisks)
	if err != nil {
		return err
	}
	return cache.Empty(dir)
}
