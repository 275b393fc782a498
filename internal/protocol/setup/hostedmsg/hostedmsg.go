// Package hostedmsg holds what the host and sable-guest agree on before the session starts, when that runs in a vendor's sandbox.
package hostedmsg

import (
	"net/netip"

	"github.com/sable/sable/internal/base/slashpath"
	"github.com/sable/sable/internal/protocol"
)

// Mode is sable-guest's first argument.
const Mode = "hosted"

// Request is the host's first frame. It holds nothing of the host's but its limits and the sandbox's paths.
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
	Guest protocol.Text
	Dir   bool
	Alias protocol.Text `json:",omitempty"` // a second path for it, if not empty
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
	// Alias is the workspace's second path, if it could be given one.
	Alias protocol.Text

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
	for usual, actual := range map[string]string{protocol.Workspace: r.Workspace, protocol.Home: r.Home} {
		if slashpath.Within(guest, usual) {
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

// Postmortem is the trailer of the stream, and says how the guest ended.
type Postmortem struct {
	OOM bool
	Log string
}
