package backend

import (
	"context"

	"github.com/sable/sable/internal/protocol"
)

// Forker is a Backend that can fork one Python into many sandboxes.
type Forker interface {
	// StartZygote returns once python, confined as plan says, is ready to fork.
	// After an error the pool does without.
	StartZygote(ctx context.Context, plan *Plan, python *protocol.Call) (Zygote, error)
}

// Zygote makes sandboxes whose guests answer protocol.OpStandby with a fork of it.
// Their plans must have its image, Python and mounts. Their instances are Forked.
type Zygote interface {
	Backend
	// Serves reports whether it can make a sandbox with plan's limits.
	Serves(plan *Plan) bool
	// Done is closed once it can fork no more.
	Done() <-chan struct{}
	// Close ends the Python. The sandboxes that it made live on.
	Close() error
}

// Forked is an Instance that a Zygote made.
type Forked interface {
	// CheckFork asks the host's kernel whether the process that has pid in the
	// sandbox is confined as any command there is, and holds nothing of the zygote's.
	CheckFork(pid int) error
}
