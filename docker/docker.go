// Package docker is the back end that puts each sandbox in a container of a
// Docker daemon, near or remote, or of Podman's service. Any Linux image will
// do as it is. With gVisor or Kata as the runtime, the isolation is theirs.
//
// Whoever can use a rootful daemon is root on its machine, and so is the program that uses this package. The code never
// sees the socket. Over TCP the daemon is verified unless a context turns that off, and HTTP_PROXY is not used. A pull
// that breaks off, or stands still for two minutes, is asked for again, until four tries in a row get no further.
// Podman cannot mount at a path that has a comma, a double quote or a line break.
//
// Under runsc the guest starts as gVisor's own root, with the three capabilities that it needs to change its user, and
// gives them up before any code runs. Otherwise the code could open the guest's stream through /proc.
//
// With a writable root the guest starts as the container's root, and moves into a user namespace before any code runs.
//
// Sandboxes with one uid share the kernel's per-user quotas, such as inotify's, which is why tenants get uids of their
// own. Under runsc and Kata the guest cannot see the cgroup, so Sable goes by the daemon's record of the container, and
// binds only packages. The guest polls the sum of the scratch folders, and stops a call that passes the disk limit by
// an eighth. Any start removes a labelled container that is over an hour old and not running.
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
		Level: string(sable.LevelVM), OCIImages: true, Paths: true, Network: true, WritableRoot: true,
	}
}
