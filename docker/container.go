package docker

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/engine"
	"github.com/sable/sable/internal/wall"
	"github.com/sable/sable/internal/wire"
)

// user is who the code is on the daemon's machine.
type user struct{ uid, gid int }

// stranger is the user unless a folder's owner must be. The id lies between the
// ranges that distributions and systemd give out, and within a rootless daemon's.
var stranger = user{60900, 60900}

// layout is a container, and what the guest must do to make a sandbox of it.
type layout struct {
	daemon  *daemon
	plan    *wall.Plan
	image   engine.Image
	runtime string
	level   sable.Level // that of the runtime's kernel, even if the runtime is not known to give it
	user    user
	kit     *kit

	container engine.Container
	info      wall.Info
	survey    wire.Survey
	// handOver holds, by volume, what must be the user's before the container starts.
	handOver map[string][]archived
}

// confine describes all of the container but its limits, scratch space and host folders.
func (l *layout) confine() {
	l.info = wall.Info{
		Level: string(l.daemon.levelOf(l.runtime)), Env: l.image.Config.Env, ImageID: l.image.ID, Workspace: wall.Workspace, Home: wall.Home,
		Duties: wire.Duties{Runtime: wall.Runtime},
	}
	l.survey, l.handOver = wire.Survey{Version: wire.Version}, map[string][]archived{}
	l.container = engine.Container{
		Image: l.image.ID, Entrypoint: []string{kitDir + kitLink + kitGuest}, Cmd: []string{"container"},
		Env: guestEnv(l.image.Config.Env), User: fmt.Sprintf("%d:%d", l.user.uid, l.user.gid),
		Hostname: wall.Hostname, WorkingDir: "/", Labels: map[string]string{labelSandbox: l.plan.ID},
		// The guest's input ends with this one attachment, and the container with the guest.
		AttachStdin: true, AttachStdout: true, AttachStderr: true, OpenStdin: true, StdinOnce: true,
		HostConfig: engine.HostConfig{
			Runtime: l.runtime, AutoRemove: true, ReadonlyRootfs: true, NetworkMode: "none", IpcMode: "private",
			CapDrop: []string{"ALL"}, SecurityOpt: []string{"no-new-privileges"},
			Sysctls: map[string]string{"net.ipv4.ip_unprivileged_port_start": "0"}, // for the relay
			Tmpfs:   map[string]string{wall.Runtime: l.tmpfs(wall.RuntimeSize, wall.RuntimeSize/4096, 0o755)},
			Mounts:  []engine.Mount{l.kit.mount(true)},
		},
	}
	l.container.Healthcheck.Test = []string{"NONE"}
	host := &l.container.HostConfig
	host.LogConfig.Type = "none"
	if l.level == sable.LevelUserKernel {
		// gVisor gives the stream to the container's first user, and older releases let
		// that user open it through /proc. So the guest starts as another: gVisor's own root.
		l.container.User, host.CapAdd = "0:0", []string{"SETUID", "SETGID", "SETPCAP"}
		l.survey.UID, l.survey.GID = l.user.uid, l.user.gid
	}
	if l.daemon.API >= 41 {
		host.CgroupnsMode = "private"
	}
	for _, name := range slices.Sorted(maps.Keys(l.kit.etc)) {
		if !l.plan.Mounted("/etc/" + name) {
			l.bind(l.kit.path+"/"+name, "/etc/"+name, false)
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
