package sable

import (
	"context"
	"time"

	"github.com/sable/sable/internal/protocol"
)

// SandboxUsage is what all the code in a sandbox uses, as its guest reports it.
type SandboxUsage struct {
	CPU    time.Duration // since the sandbox was made
	Memory int64         // bytes, now
	Disk   int64         // bytes of scratch space, now
}

// Usage measures the sandbox without disturbing the code, whether it is paused or not.
func (s *Sandbox) Usage(ctx context.Context) (SandboxUsage, error) {
	var u protocol.Usage
	err := s.guest.Ask(ctx, &protocol.Request{Op: protocol.OpUsage}, &u)
	return SandboxUsage{CPU: max(u.CPU, 0), Memory: max(u.Memory, 0), Disk: max(u.Disk, 0)}, err
}
