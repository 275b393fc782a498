package process

import (
	"context"
	"errors"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/confine"
	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/jailer"
	"github.com/sable/sable/internal/wall"
	"github.com/sable/sable/internal/wire"
)

// layout is one attempt at a sandbox.
type layout struct {
	*jailer.Instance
	config confine.Config
	// whyNoChroot is empty if the sandbox has a root folder of its own.
	whyNoChroot string
}

func (l *layout) chrooted() bool { return l.whyNoChroot == "" }

func (b backend) Start(ctx context.Context, plan *wall.Plan) (wall.Instance, error) {
	abi := confine.ABI()
	if b.newestABI != nil {
		abi = min(abi, *b.newestABI)
	}
	if abi == 0 {
		return nil, fault.Unavailablef("the process back end needs Landlock, which this kernel lacks or a container's seccomp profile denies; " +
			"use Linux 5.13 or later with landlock in its lsm= list, or choose another --backend")
	}
	chrooted := false
	start := func(whyNoChroot string) (wall.Instance, error) {
		return jailer.Start(ctx, plan, string(sable.LevelProcess), func(ctx context.Context, in *jailer.Instance) error {
			l := &layout{Instance: in, config: confine.Config{Version: wire.Version, ABI: abi}, whyNoChroot: whyNoChroot}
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
	if chrooted && (errors.Is(err, fault.ErrUnavailable) || errors.Is(err, fault.ErrUnsupported)) {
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
	if err := l.describeFiles(); err != nil {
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
	l.reportWeaknesses()
	l.config.Cgroup = l.HoldLimits(join, l.User.Own)
	return l.SetUp(ctx, &l.config)
}

// reportWeaknesses says what the wall lacks beside a container's.
func (l *layout) reportWeaknesses() {
	l.Facts.Weaken("network", "seccomp", "there is no network namespace, so every socket but a connected pair is denied, loopback included", true)
	if l.chrooted() {
		return
	}
	metadata := "learn the size, mode and times of a host file whose path it knows"
	if !l.User.Own {
		metadata += ", and change the mode, times and attributes of this user's"
	}
	l.Facts.Weaken("files", "landlock", l.whyNoChroot+", so the code can "+metadata, false)
	l.Facts.Weaken("shared_memory", "landlock", "/dev/shm is the host's: the code cannot list it, but can use a file there by name, and what it leaves is neither capped nor removed", false)
	detail := "the code can list the host's processes and read their command lines"
	if !l.User.Own {
		detail += ", and runs as this user"
	}
	l.Facts.Weaken("processes", "landlock", detail, false)
}
