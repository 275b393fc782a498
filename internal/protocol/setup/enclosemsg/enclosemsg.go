// Package enclosemsg holds what the host and sable-guest agree on when a container is to have a writable root.
//
// The guest starts as the container's root. Before any code runs it encloses itself in a user namespace, and keeps
// nothing that it had outside. It mounts nothing, so the runtime's AppArmor or SELinux profile can stay as it is.
package enclosemsg

import (
	"github.com/sable/sable/internal/protocol"
)

// sable-guest's first arguments.
const (
	Mode   = "enclose" // the next argument is an Enclosure
	MapIDs = "map-ids" // its helper, which stays outside for a moment
)

const (
	// IDs is how many the namespace has. The next, which no system gives to a user, owns what the code must not change.
	IDs = protocol.RootIDs - 1
	// Closed is a folder that nobody in the namespace can enter.
	Closed = "/dev/.sable"
	// Runtime is where the container has a writable mount of protocol.Runtime, which is itself read-only.
	Runtime = Closed + "/runtime"
)

// Capabilities are those that the container needs, by the names that runtimes use. On Linux it also needs
// SYS_ADMIN, without which their seccomp profiles allow no namespace.
var Capabilities = []string{"CHOWN", "DAC_OVERRIDE", "FOWNER", "SETFCAP", "SETGID", "SETUID"}

// Enclosure describes the namespace.
type Enclosure struct {
	// First is the container's id for the namespace's root. At 0, the guest makes sure that it is not the host's root.
	First int `json:",omitempty"`
	// Owner, if not 0, is the container's user against whose quotas the kernel counts the namespace.
	Owner int `json:",omitempty"`
	// Kata says that the runtime is meant to be that one, and so to have a kernel of its own.
	Kata bool `json:",omitempty"`
	// Files are those of protocol.NetworkFiles that the runtime has mounted, and that the guest is to fill.
	Files []string `json:",omitempty"`
	// Given are what the runtime has made for the host's folders, which is for the workspace's owner.
	Given []protocol.Text `json:",omitempty"`
}
