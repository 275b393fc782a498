// Package backend is the contract between package sable and its back ends.
//
// A back end does one thing: it starts sable-guest in isolation, under the
// limits, and returns one byte stream to it.
package backend

import (
	"archive/tar"
	"context"
	"io"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/sable/sable/internal/host/build"
	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/host/project"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/limitview"
)

const (
	// HostImage names the system's own /usr.
	HostImage = "host"
	// DefaultImage is used where the host image cannot be.
	DefaultImage = "python:3.12-slim"
)

// MostMemory is all that a sandbox can take on the host if its code may have that
// much. Files that the host uploads to scratch space in memory are charged to the guest.
func MostMemory(code int64) int64 { return code + code/2 + protocol.GuestMemory }

// Backend makes sandboxes. It is safe for concurrent use.
type Backend interface {
	Name() string
	Capabilities() Capabilities
	// Start returns once the guest can be spoken to. On failure nothing is
	// left behind. errdefs.ErrUnavailable and errdefs.ErrUnsupported let `auto`
	// try another back end. ctx bounds the start, not the sandbox.
	Start(ctx context.Context, plan *Plan) (Instance, error)
}

// Builder is a Backend whose images are those of the image store. With Capabilities.Builds, it builds them.
type Builder interface {
	// OpenStore starts a build of the tenant's. progress is told of pulls.
	OpenStore(ctx context.Context, tenant string, progress io.Writer) (build.Store, error)
}

// Capabilities is what a back end can do. Package sable refuses the rest.
type Capabilities struct {
	Level     string // the strongest that it may give
	HostImage bool
	OCIImages bool
	Paths     bool // /workspace exists, and a mount may have a guest path of its own
	// Network says that egress and dialling ports work. The sandbox has only loopback,
	// which is up, the guest may bind low ports, and resolv.conf is EtcFiles'.
	Network bool
	// Gate says that Start takes a Plan with a Gate, and then gives an Info with one or fails.
	Gate bool
	// WritableRoot says that Start takes a Plan with one, and starts the guest as root.
	WritableRoot bool
	// Builds says that it takes a Plan with a Step. Its guest answers protocol.OpCommit, unless its Instance is a Committer.
	Builds bool
	// DefaultImage, if not empty, takes the place of the package's.
	DefaultImage string
}

// Plan is a checked request for a sandbox, with every default filled in.
type Plan struct {
	ID        string
	Tenant    string // a back end that can shares the processors among tenants, not sandboxes
	Floor     string // the weakest level that will do, or empty
	Image     string
	Memory    int64
	Disk      int64
	CPUs      float64
	Pids      int
	OpenFiles int
	Mounts    []mounts.Mount // parents before children
	Python    *mounts.Python // nil for the image's own
	// WritableRoot asks for a root that is a private copy-on-write layer within Disk, and for protocol.RootIDs users.
	WritableRoot bool
	// Step, if not nil, says what lies beneath that root. Image is then only a label.
	Step *Step
	// Installed is shown read-only, and includes Python's mounts and links. It is empty unless Image is HostImage.
	Installed mounts.Installed
	// Environment is what the workspace needs of the host's software. Back ends have no use for it.
	Environment *project.Environment
	NoUndo      bool      // the user does not need changes to host folders to be undoable
	Progress    io.Writer // told of slow work, such as a pull; never nil
	// Gate, if not nil, has a gate serve the mounts that need one. Otherwise they must be copied.
	Gate *GateOptions
	// Routes are the addresses that the code may dial. A back end that can passes
	// them to netproxy.AddRoutes; elsewhere only the relay's proxy reaches them.
	Routes []netip.Prefix
}

// Step is the state of an image that is being built.
type Step struct {
	Layers []string // in the image store, the lowest first; the builder keeps them there
	Dir    string   // the working directory
}

// ScratchInMemory reports whether the scratch space fits in memory.
func (p *Plan) ScratchInMemory() bool { return p.Disk <= p.Memory/2 }

// Size is the limits that the code is shown.
func (p *Plan) Size() *limitview.Size {
	return &limitview.Size{Memory: p.Memory, CPUs: p.CPUs, Pids: p.Pids}
}

// Inodes is the cap on entries in the scratch space.
func (p *Plan) Inodes() int64 { return max(p.Disk/4096, 256) }

// Mounted reports whether a host path is mounted at the guest path.
func (p *Plan) Mounted(guest string) bool {
	return slices.ContainsFunc(p.Mounts, func(m mounts.Mount) bool { return m.Guest == guest })
}

// ScratchDirs returns, in order, the folders of protocol.ScratchModes that no mount takes the place of.
func (p *Plan) ScratchDirs() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(protocol.ScratchModes)), func(dir string) bool {
		return p.Mounted(dir) || dir == "/var/tmp" && p.Mounted("/var")
	})
}

// Instance is a running guest.
type Instance interface {
	Stream() io.ReadWriteCloser
	Info() Info
	// Postmortem explains a stream that ended. It is called before Destroy.
	Postmortem() Postmortem
	// Destroy returns when every process is gone and nothing is left. It is called once.
	Destroy() error
}

// Committer is an Instance whose writable layer is out of its guest's sight.
type Committer interface {
	// Commit writes that layer as an OCI layer. All the code has ended.
	Commit(ctx context.Context, w io.Writer) error
}

// Info describes a running sandbox.
type Info struct {
	Level   string
	Env     []string // the image's, as KEY=VALUE
	ImageID string   // changes when the image's name comes to mean other files; empty if that is not known
	// User and WorkDir are the image's, or empty. Only a sandbox with a writable root needs them.
	User, WorkDir string
	// ImageFolders, if not nil, gives add what the image has in some of protocol.FilledFolders, as image.Ref.Folders does.
	ImageFolders func(ctx context.Context, folders []string, add func(*tar.Header, io.Reader) error) error
	// ImageReplaced, if not nil, reports whether the image's name no longer means the sandbox's files.
	ImageReplaced func(context.Context) bool
	Weakened      []Weakness
	BackendConfig protocol.BackendConfig
	// Copies are the mounts that package sable is to copy in and back. See Copy.
	Copies []mounts.Mount
	// LeftOut holds the guest paths of mounts that Sable added to the plan, and that the sandbox does without.
	LeftOut []string
	// Gate is not nil if the plan had one.
	Gate Gate
	// Dials is not nil if the back end sees what the code dials, and the guest cannot.
	Dials Dials
	// Workspace and Home are where the code finds those folders.
	Workspace, Home string
	// Elsewhere says that another machine makes the sandbox, so a pool may make many at once.
	Elsewhere bool
	// ShelfLife, if not 0, is how long the sandbox may wait in a pool.
	ShelfLife time.Duration
}

// Dials reports the addresses outside the sandbox that the code dials, each once.
type Dials interface {
	// Serve reports them as they come, until the sandbox is gone.
	Serve(report func(netip.AddrPort))
	// Flush returns when all that have been dialled so far are reported.
	Flush(report func(netip.AddrPort))
}

// Weakness is a guard held by a weaker means than the kernel's, or not at all.
type Weakness struct {
	Guard, HeldBy, Detail string
	// Bounded is true if something beyond the code's reach still bounds the
	// resource, so that strict mode accepts it.
	Bounded bool
}

// Weaken adds to the guards that the kernel does not hold.
func (i *Info) Weaken(guard, heldBy, detail string, bounded bool) {
	i.Weakened = append(i.Weakened, Weakness{Guard: guard, HeldBy: heldBy, Detail: detail, Bounded: bounded})
}

// Postmortem is what the back end knows about a guest that has gone.
type Postmortem struct {
	OOM bool // the kernel's counters say that the ceiling was hit
	// Starved says that the kernel killed it below its ceiling, for the machine or a cgroup around it had no memory left.
	Starved bool
	Log     string // the end of what the guest and the runtime printed
}
