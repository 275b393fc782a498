package docker

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/client/pkg/versions"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/protocol"
)

// layout is a container, and what the guest must do to make a sandbox of it.
type layout struct {
	daemon  *daemon
	plan    *backend.Plan
	image   imageInfo
	shifted string // the id of its copy, if a writable root needs one
	runtime string
	level   sable.Level // that of the runtime's kernel, even if the runtime is not known to give it
	user    user
	guest   *sharedVolume
	shared  []*sharedVolume // that one, and the others
	alias   string          // the workspace's second path, if it has one

	config container.Config
	host   container.HostConfig
	info   backend.Info
	survey protocol.Survey
	// volumeEntries lists, by a volume's mount point, what must be made there for the user before the container starts.
	volumeEntries map[string][]tarEntry
}

var noHealthcheck = &container.HealthConfig{Test: []string{"NONE"}}

// confine describes all of the container but its limits, scratch space and host folders.
func (l *layout) confine() {
	l.info = backend.Info{
		Level: string(l.daemon.levelOf(l.runtime)), Env: l.image.env, ImageID: l.image.id, Workspace: protocol.Workspace, Home: protocol.Home,
		BackendConfig: protocol.BackendConfig{Runtime: protocol.Runtime},
	}
	l.info.ImageReplaced = l.daemon.replaced(l.plan.Image, l.image.id)
	l.survey, l.volumeEntries = protocol.Survey{Version: protocol.Version}, map[string][]tarEntry{}
	l.config = container.Config{
		Image: l.image.id, Entrypoint: []string{guestDir + guestLink + guestProgram}, Cmd: []string{"container"},
		Env: guestEnv(l.image.env), User: fmt.Sprintf("%d:%d", l.user.uid, l.user.gid), Healthcheck: noHealthcheck,
		Hostname: protocol.Hostname, WorkingDir: "/", Labels: map[string]string{labelSandbox: l.plan.ID},
		// The guest's input ends with this one attachment, and the container with the guest.
		AttachStdin: true, AttachStdout: true, AttachStderr: true, OpenStdin: true, StdinOnce: true,
	}
	l.host = container.HostConfig{
		Runtime: l.runtime, AutoRemove: true, ReadonlyRootfs: true, NetworkMode: "none", IpcMode: container.IPCModePrivate,
		CapDrop: []string{"ALL"}, SecurityOpt: []string{"no-new-privileges"}, LogConfig: container.LogConfig{Type: "none"},
		Init:    new(false),                                                    // or the daemon's default could take PID 1 from the guest
		Sysctls: map[string]string{"net.ipv4.ip_unprivileged_port_start": "0"}, // for the guest's network proxy
		Tmpfs:   map[string]string{protocol.Runtime: l.tmpfs(protocol.RuntimeSize, protocol.RuntimeSize/4096, 0o755)},
		Mounts:  []mount.Mount{l.guest.mount(true)},
	}
	if l.level == sable.LevelUserKernel {
		// gVisor gives the stream to the container's first user, and older releases let
		// that user open it through /proc. So the guest starts as another: gVisor's own root.
		l.config.User, l.host.CapAdd = "0:0", []string{"SETUID", "SETGID", "SETPCAP"}
		l.survey.UID, l.survey.GID = l.user.uid, l.user.gid
	}
	if versions.GreaterThanOrEqualTo(l.daemon.api.ClientVersion(), "1.41") {
		l.host.CgroupnsMode = container.CgroupnsModePrivate
	}
	for _, v := range l.shared {
		for _, at := range slices.Sorted(maps.Keys(v.files)) {
			if !l.plan.Mounted(at) && (v != l.guest || !l.plan.WritableRoot) {
				l.bind(v.path+"/"+path.Base(at), at)
			}
		}
	}
}

// guestEnv blanks the image's variables, which the daemon would give to the
// runtime and the guest. They are for the code.
func guestEnv(image []string) []string {
	const own = "GOMAXPROCS"
	env := []string{own + "=2"}
	for _, variable := range image {
		if key, _, _ := strings.Cut(variable, "="); key != own && key != "" {
			env = append(env, key+"=")
		}
	}
	return env
}
