package setup

import (
	"encoding/json"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/protocol"
)

// The places of the gvisor back end.
const (
	// Bundle, in runsc's mount namespace, holds config.json and runsc's state.
	Bundle = "/tmp"
	// RunscRoot is the sandbox's file system in that namespace.
	RunscRoot = Bundle + "/root"
	// TraceConfig, in that namespace, has gVisor report what the code dials.
	TraceConfig = Bundle + "/trace.json"

	// GuestDir, in the sandbox, is closed to whoever lacks CAP_DAC_READ_SEARCH, and covered where the code may be root.
	GuestDir = protocol.Runtime + "/" + GuestDirName
	// GuestDirName is its last element.
	GuestDirName = ".guest"
	// GuestProgram is a copy of this program.
	GuestProgram = GuestDir + "/sable-guest"
	// GuestRuntime is the writable view of protocol.Runtime.
	GuestRuntime = GuestDir + "/runtime"
	// GuestCPU is a view of Runsc.CPUCounter.
	GuestCPU = GuestDir + "/cpu"
	// GuestLayers is a view of a writable root's scratch space. It exists only if that is polled.
	GuestLayers = GuestDir + "/layers"
	// GuestDev is a read-only folder with a mount point for each usual device. Only a writable root has it.
	GuestDev = GuestDir + "/dev"
	// GuestProc is a second mount of gVisor's procfs, in which no file is covered.
	GuestProc = GuestDir + "/proc"
)

// GVisorRoot is the guest's last argument if the root is writable.
const GVisorRoot = "root"

// RunscWarning is in the line that older releases log because the guest denies them that call.
const RunscWarning = "MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED"

// LayerRequest is what the host asks of runsc's supervisor, which holds the writable layer.
type LayerRequest string

// The requests.
const (
	// ExpectFIFOs says that the code may have made one, which only gVisor's kernel then has.
	ExpectFIFOs LayerRequest = "fifos"
	// PackLayer is answered as protocol.OpCommit is.
	PackLayer LayerRequest = "pack"
)

// Runsc is the host's first frame on the gvisor back end.
//
// runsc starts as the root of a user namespace that has only the sandbox's ids,
// and serves a tree that is laid out as native's is. So masks, read-only mounts
// and the cap on scratch space hold even against gVisor's own processes.
type Runsc struct {
	Config
	Program int // a descriptor of runsc
	Trace   int // a socket over which the host is sent the connection that TraceConfig asks for
	Layer   int // if the root is writable, a socket for a LayerRequest at a time
	Args    []string
	Spec    json.RawMessage // the OCI runtime's config.json
	// CPUCounter, if not empty, is the cgroup file that counts all of gVisor's time.
	CPUCounter string
	Cores      *unix.CPUSet `json:",omitempty"`
}
