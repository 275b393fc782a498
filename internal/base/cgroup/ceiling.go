package cgroup

import "context"

// ScopeStarter is systemd.StartScope. It is passed in so that the guest need not link D-Bus.
type ScopeStarter = func(ctx context.Context, socket, uid, unit string, pid int) error

// Memory is what this process and its children may use, in bytes.
type Memory struct {
	// Total is the machine's memory, or the lowest limit of a cgroup around this process. It is 0 if unknown.
	Total int64
	// Available is how much more can be had before the kernel must kill something.
	Available int64
}
