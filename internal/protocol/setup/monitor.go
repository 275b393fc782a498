package setup

import "github.com/sable/sable/internal/protocol"

// MonitorRoot is the one folder in which a confined monitor can make files.
const MonitorRoot = protocol.Runtime

// Monitor is the host's first frame for a guest that stays on the host, to start
// a VM's monitor and to end it with the owner. A second answer follows once Dial is connected.
type Monitor struct {
	// Config has all that the monitor sees, unless Image is empty: then it is not confined.
	Config
	Args    []protocol.Text
	Dir     protocol.Text // where it starts: a cleanup record's folder, or one beneath MonitorRoot
	Files   []Entry       // with names in Dir
	KVM     bool
	Owner   int  // if not 0, this process is root, and Dir is for that user and group
	Jailer  bool // the program becomes Owner by itself
	Console int
	Stream  int // if not 0, its descriptor 3
	// MaxFileSize keeps code that has broken into the monitor from growing its disks.
	MaxFileSize uint64
	// Listen is bound before the monitor starts, and Dial is connected once the monitor listens.
	Listen, Dial *Socket `json:",omitempty"`
}

// Socket is a Unix socket that the host shares, and a name in Dir.
type Socket struct {
	FD   int
	Name string
}
