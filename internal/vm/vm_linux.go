package vm

import "github.com/sable/sable/internal/vm/disk"

// RemoveHostDisks removes the cached disks of the host image and of Python environments.
func RemoveHostDisks() error { return disk.RemoveOfHost() }
