package setup

import "github.com/sable/sable/internal/protocol"

// Held is the folder in which a fork server keeps the sources of its sandboxes' mounts. Each sandbox mounts its own
// protocol.Runtime over it.
const Held = protocol.Runtime

// ForkServer is the host's first frame to a guest that starts other guests.
//
// A process can enter only namespaces that lie beneath its own. So a Python that
// is to be forked into sandboxes, and those sandboxes, all descend from the
// fork server. It has left the host's files behind, and holds a tree with all that
// they have in common. Its Mounts lie in Held.
type ForkServer struct {
	Config
	Points   []Point
	Requests int // a socket for a SpawnRequest at a time
}

// Point is a mount point that the fork server makes for its sandboxes.
type Point struct {
	Path protocol.Text
	Dir  bool
}

// SpawnRequest asks a fork server for a guest. It comes with descriptors: the guest's
// stream, its log, the cgroup descriptors, and those from FirstFD on. The answer, on the
// stream, is a pidfd or the text of an error.
type SpawnRequest struct {
	Mode      string
	CgroupFDs int // how many tasks files of v1 cgroups it is to start in
	// UID, if not 0, gives the guest all the namespaces of a sandbox, in which
	// that id is protocol.UID. Without one it keeps the fork server's user and process ids.
	UID int
}

// Zygote is the host's first frame to the guest that executes the zygote: a Python that does its imports once, and is forked
// into many sandboxes.
type Zygote struct {
	Config
	Python   *protocol.Call
	Requests int // becomes its descriptor 3
}
