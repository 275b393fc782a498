package service

import (
	"cmp"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/host/egress"
	"github.com/sable/sable/internal/protocol"
)

// memorySource is where a sandbox's memory comes from.
type memorySource int32

const (
	// elsewhere is another machine, whose memory is not the server's to count.
	elsewhere memorySource = iota
	// beneathCeiling is the server's own memory, where the server can end the right sandbox if it runs out.
	beneathCeiling
	// besideServer is the server's own memory, with no cgroup around it.
	besideServer
	// inDocker is the machine's memory, outside the server's cgroup.
	inDocker
)

// uncapped reports whether no ceiling holds that memory, so that the kernel chooses what to kill if it runs out.
func (p memorySource) uncapped() bool { return p == besideServer || p == inDocker }

// memorySourceOf returns the memorySource of a back end's sandboxes, unless the ceiling turns out to hold them.
func memorySourceOf(backend string) memorySource {
	switch backend {
	case "kubernetes", "e2b", "daytona":
		return elsewhere
	case "docker":
		return inDocker
	}
	return besideServer
}

// noteMemorySource records the memorySource of a template's first sandbox, since for `auto` it cannot be known before.
func (s *Service) noteMemorySource(t *template, sandbox *sable.Sandbox) {
	found := memorySourceOf(sandbox.Isolation().Backend)
	if s.ceiling != nil && s.ceiling.Holds(checkTenant, sandbox.ID()) {
		found = beneathCeiling
	}
	t.memorySource.Store(int32(found))
}

// sandboxDescriptors is how many the server keeps open for a sandbox, apart from its network.
const sandboxDescriptors = 6

// demand is what a sandbox, or a pool, asks of the server.
type demand struct {
	memory       int64 // the code's limit
	memorySource memorySource
	descriptors  int
}

// most is all the memory that the sandbox can take, with its guest and its scratch space.
func (d demand) most() int64 {
	if d.memorySource == inDocker {
		return d.memory + protocol.GuestMemory
	}
	return backend.MostMemory(d.memory)
}

func (s *Service) demandOf(cfg *SandboxConfig) demand {
	d := demand{memory: cfg.Limits.Memory, descriptors: sandboxDescriptors}
	if t := s.templates[cfg.Template]; t != nil {
		d.memorySource = memorySource(t.memorySource.Load())
	}
	if network := cfg.Spec.Network; len(mostHosts(network)) > 0 {
		d.descriptors += cmp.Or(network.MaxConnections, egress.DefaultMaxConnections)
	}
	return d
}
