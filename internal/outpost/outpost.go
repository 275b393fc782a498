// Package outpost is what sable-guest does first in a vendor's sandbox. It builds
// the best wall that the place allows, starts the guest proper behind it, and
// joins that guest's stream to the host's tether. Package hosted is the other side.
package outpost

import (
	"net/netip"

	"github.com/sable/sable/internal/mounts"
	"github.com/sable/sable/internal/wall"
	"github.com/sable/sable/internal/wire"
)

// Mode is the argument with which sable-guest calls Run.
const Mode = "hosted"

// Request is the host's first frame. It holds nothing of the host's but its limits.
type Request struct {
	Version         int
	ID              string
	Memory, Disk    int64
	Inodes          int64
	ScratchInMemory bool
	CPUs            float64
	Pids            int
	Copies          []Copy // parents before children
	Routes          []netip.Prefix
}

// Copy is an empty folder or file that the code's user is to own.
type Copy struct {
	Guest wire.Text
	Dir   bool
}

// Report answers a Request.
type Report struct {
	// NoNamespaces says why the code has none of its own, or is empty.
	NoNamespaces string
	Cgroups      Cgroups
	// Memory is all that the vendor's sandbox has.
	Memory int64
	// MayPin says that the code can be pinned to cores.
	MayPin bool
	Env    []string // the template's

	Workspace, Home, Runtime string

	// The rest is for a sandbox with no namespaces.
	Landlock bool
	// NoDaemon says that nothing listens where the code could connect.
	NoDaemon bool
	// Resolver says that the code's lookups of names reach the relay, if they go over TCP.
	Resolver   bool
	Neighbours []int    // the other processes of the code's user
	Shared     []string // folders of the vendor's that the code may write
}

// Place returns where the code finds what callers know by a path.
func (r *Report) Place(guest string) string {
	for usual, actual := range map[string]string{wall.Workspace: r.Workspace, wall.Home: r.Home} {
		if mounts.Within(guest, usual) {
			return actual + guest[len(usual):]
		}
	}
	return guest
}

// Cgroups says which limits the kernel holds, and why not the others.
type Cgroups struct {
	Memory, Pids, CPU bool
	Why               string
}

// Farewell is the last that the host hears.
type Farewell struct {
	OOM bool
	Log string
}
