// Package podmsg holds what the host and sable-guest agree on before the session starts, when that runs in a Kubernetes pod.
package podmsg

import (
	"net/netip"

	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/setup/enclosemsg"
)

// Mode is sable-guest's first argument. The second is a role.
const Mode = "pod"

// The roles.
const (
	Prepare = "prepare" // the init container; its next argument is a Layout
	Sandbox = "sandbox" // the code's container
	Hold    = "hold"    // the second container, which lasts as long as a Forward in it
	Folders = "folders" // in the second container: writes an archive of each folder in its argument, which has colons between them
	// Forward passes the stream on. Its input comes in chunks, each after its length
	// in four bytes, since the API cannot end an input alone. An empty chunk does.
	Forward = "forward"

	Nested   = "nested"   // the guest, in namespaces beneath Sandbox's
	Enclosed = "enclosed" // Sandbox's own process, as the root of a user namespace
)

const (
	// SharedDir is the volume that all the containers share.
	SharedDir = "/.sable"
	// Guest is the program, once Prepare has run.
	Guest = SharedDir + "/sable-guest"
	// ListenerPort is where a listener waits for probes.
	ListenerPort = 7412
	// HostTimeoutSeconds is how long a container waits for a host that may have died.
	HostTimeoutSeconds = 120
)

// Layout is what Prepare makes, as the code's user.
type Layout struct {
	Version int
	Release string
	Entries []Entry // parents before children
}

// Entry is a folder or a file.
type Entry struct {
	Path    string
	Mode    uint32
	Dir     bool   `json:",omitempty"`
	Content string `json:",omitempty"`
}

// Request is the host's first frame. A Report answers it.
type Request struct {
	Version int
	// Listen makes the pod a listener, which runs no code. The host then sends lists
	// of addresses, as heartbeats too, and is told whether any of them has connected.
	Listen bool
	Routes []netip.Prefix
	Mounts []string // those that the host asked for
	// Root is not nil if the root is writable.
	Root *enclosemsg.Enclosure `json:",omitempty"`
}

// Report is what the guest has found, before any code runs. The host then sends
// a list of addresses to probe, and is told whether the guest reached any.
type Report struct {
	// NoNamespace says why the code has the pod's network, or is empty.
	NoNamespace string
	Nested      bool // the guest has made a namespace, and so is not PID 1
	GVisor      bool
	Env         []string // the image's
	// User and WorkDir are the image's too, if the root is writable.
	User, WorkDir string `json:",omitempty"`
	// OtherWritable are the writable folders that the host did not ask for, such as the image's VOLUMEs.
	OtherWritable []protocol.Text
	Counters      protocol.Counters
	// NoMemoryLimit and NoCPULimit say that the cgroup is in sight and lacks one.
	NoMemoryLimit, NoCPULimit bool
}
