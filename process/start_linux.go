package process

import (
	"context"
	"errors"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/backend/launcher"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/setup"
)

// layout is one attempt at a sandbox.
type layout struct {
	*launcher.Instance
	config setup.Landlock
	// whyNoChroot is empty if the sandbox has a root folder of its own.
	whyNoChroot string
}

func (l *layout) chrooted() bool { return l.whyNoChroot == "" }

func (b driver) Start(ctx context.Context, plan *backend.Plan) (backend.Instance, error) {
	abi := setup.LandlockABI()
	if b.newestABI != nil {
		abi = min(abi, *b.newestABI)
	}
	if abi == 0 {
		return nil, errdefs.Unavailablef("the process back end needs Landlock, which this kernel lacks or a container's seccomp profile denies; " +
			"use Linux 5.13 or later with landlock in its lsm= list, or choose another {Backend}")
	}
	chrooted := false
	start := func(whyNoChroot string) (backend.Instance, error) {
		return launcher.Start(ctx, plan, string(sable.LevelProcess), func(ctx context.Context, in *launcher.Instance) error {
			l := &layout{Instance: in, config: setup.Landlock{Version: protocol.Version, ABI: abi}, whyNoChroot: whyNoChroot}
			if !in.User.Own {
				l.whyNoChroot = "only root can chroot"
			}
			chrooted = l.chrooted()
			return l.build(ctx)
		})
	}
	if b.noChroot || !mayMount() {
		return start("root may not make the mounts for a chroot here")
	}
	in, err := start("")
	// A security module may forbid mounts, and mapping a folder's owner takes a user namespace.
	if chrooted && !errors.Is(err, backend.ErrNoGate) && (errors.Is(err, errdefs.ErrUnavailable) || errors.Is(err, errdefs.ErrUnsupported)) {
		return start("the mounts for a chroot failed")
	}
	return in, err
}

func mayMount() bool {
	fd, err := unix.OpenTree(unix.AT_FDCWD, "/", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err == nil {
		unix.Close(fd)
	}
	return err == nil
}

func (l *layout) build(ctx context.Context) error {
	if l.User.Own {
		l.config.UID, l.config.GID = l.User.UID, l.User.GID
	}
	if err := l.describeFiles(ctx); err != nil {
		return err
	}
	code, ceiling := l.Limits()
	join, err := l.Limit(ceiling, &code)
	if err != nil {
		return err
	}
	attributes := &syscall.SysProcAttr{Setsid: true}
	if l.config.Root != nil {
		attributes.Cloneflags = unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWIPC
	}
	if err := l.Launch(ctx, "process", attributes); err != nil {
		return err
	}
	if !l.chrooted() { // with no mounts to show the limits, the code reads its own cgroup
		for _, dir := range l.Group.CodeDirs() {
			l.grant(setup.Grant{Path: protocol.Text(dir), Code: setup.AccessRead})
		}
	}
	l.reportWeaknesses()
	l.config.Cgroup = l.HoldLimits(join, l.User.Own)
	return l.SetUp(ctx, &l.config)
}

// reportWeaknesses lists what this back end lacks, compared with a container.
func (l *layout) reportWeaknesses() {
	l.Details.Weaken("network", "seccomp", "there is no network namespace, so every socket but a connected pair is denied, loopback included", true)
	if l.chrooted() {
		return
	}
	metadata := "learn the size, mode and times of a host file whose path it knows"
	if !l.User.Own {
		metadata += ", and change the mode, times and attributes of this user's"
	}
	l.Details.Weaken("files", "landlock", l.whyNoChroot+", so the code can "+metadata, false)
	l.Details.Weaken("shared_memory", "landlock", "/dev/shm is the host's: the code cannot list it, but can use a file there by name, and what it leaves is neither capped nor removed", false)
	detail := "the code can list the host's processes and read their command lines"
	if !l.User.Own {
		detail += ", and runs as this user"
	}
	l.Details.Weaken("processes", "landlock", detail, false)
}
