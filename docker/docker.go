// Package docker is the back end that puts each sandbox in a container of a
// Docker daemon, near or remote, or of Podman's service. Any Linux image will
// do as it is. With gVisor or Kata as the runtime, the isolation is theirs.
package docker

import (
	"github.com/sable/sable"
	"github.com/sable/sable/internal/backend"
)

// Options choose a daemon and a runtime. The zero value chooses as the docker command does.
type Options struct {
	// Host is the daemon's address, such as unix:///run/podman/podman.sock. It
	// defaults to DOCKER_HOST, and else to the Docker context.
	Host string
	// Runtime is one of the daemon's runtimes, as for docker run --runtime. It
	// defaults to the daemon's own choice or, if Spec.Isolation asks for more
	// than that gives, to its runsc or Kata runtime.
	Runtime string
}

// New returns the back end. The daemon is not reached until a sandbox is opened.
func New(options Options) sable.Backend { return backend.Only(&driver{options: options}) }

type driver struct {
	options Options
	cache   daemonCache
}

func (*driver) Name() string { return "docker" }

func (*driver) Capabilities() backend.Capabilities {
	return backend.Capabilities{
		Level: string(sable.LevelVM), OCIImages: true, Paths: true, Network: true,
	}
}
