package backend

import (
	"errors"
	"os"
	"slices"
	"sync"

	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/workspace/gatemsg"
)

// GateOptions say where a sandbox's gate keeps things. Without a writable mount they are all zero.
type GateOptions struct {
	Layers   string // the folder for package layer
	Undo     string // the folder for package journal, or "" to keep no originals
	UndoSize int64
	Review   bool // the workspace and its repository are only read
}

// ErrNoGate matches the failure of a Start whose gate cannot run on this machine. The folders may be copied instead.
var ErrNoGate = errors.New("the gate cannot run here")

// Gate is the process that serves a sandbox's host folders. It outlives the Instance, and whoever is given it must close it.
type Gate interface {
	// Step passes on the changes since the last one. It is not safe for concurrent use.
	Step(next gatemsg.Step, each func([]protocol.Entry) error) (gatemsg.Stepped, error)
	// ServeReplays answers the gate's requests with replay. It returns when the gate has ended, with what is known of why.
	ServeReplays(replay func([]protocol.Entry) (watching bool, err error)) error
	Close()
}

// CanGate reports whether this user may serve a FUSE file system.
var CanGate = sync.OnceValue(func() bool {
	device, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0)
	return err == nil && device.Close() == nil
})

// NeedsGate reports whether a gate serves a mount, where there is one. Any other is bound as it is.
func NeedsGate(m *mounts.Mount) bool { return !m.Sealed && (m.Dir || m.Writable) }

// Written returns the user's writable mounts, in the order by which layers and the journal number them.
func (p *Plan) Written() []mounts.Mount {
	return slices.DeleteFunc(slices.Clone(p.Mounts), func(m mounts.Mount) bool { return !m.Writable || m.Own })
}
