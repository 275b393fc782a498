// Package docker is the back end that puts each sandbox in a container of a
// Docker daemon, near or remote, or of Podman's service. Any Linux image will
// do as it is. With gVisor or Kata as the runtime, the wall is theirs.
package docker

import (
	"github.com/sable/sable"
	"github.com/sable/sable/internal/wall"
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
func New(options Options) sable.Backend { return wall.Only(&backend{options: options}) }

type backend struct {
	options Options
	known   daemonCache
}

func (*backend) Name() string { return "docker" }

func (*backend) Capabilities() wall.Capabilities {
	return wall.Capabilities{
		Level: string(sable.LevelVM), OCIImages: true, Paths: true, Network: true,
		OpenDescriptors: true, ThrottledCPU: true, EndlessTerminals: true, // only with runsc
	}
}
