package launcher

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/setup"
)

// MountSudo shows the guest's own program read-only in a writable root, where it is sudo. If that cannot be, the guest copies itself.
func (in *Instance) MountSudo(config *setup.Config) {
	if !in.Plan.WritableRoot {
		return
	}
	info := in.Guest.OnDisk()
	var mount unix.Statfs_t
	if info == nil || info.Mode().Perm()&0o555 != 0o555 || unix.Statfs(in.Guest.Path, &mount) != nil || mount.Flags&unix.ST_NOEXEC != 0 {
		return
	}
	var m mounts.Mount
	m.Host, m.Sealed = in.Guest.Path, true
	m.ID.Dev, m.ID.Ino = info.Sys().(*syscall.Stat_t).Dev, info.Sys().(*syscall.Stat_t).Ino
	show := func(entries *[]setup.Entry, at protocol.Text) {
		if source, err := in.source(&m); err == nil {
			*entries = append(*entries, setup.Entry{Path: at, Source: source})
		}
	}
	show(&config.Mounts, protocol.Runtime+"/sudo")
	// The host's own cannot work, and the guest may be unable to put a link before it.
	const usual = "/usr/bin/sudo"
	if own, err := os.Lstat(usual); in.Plan.Image == backend.HostImage && err == nil && own.Mode().IsRegular() {
		show(&config.Image, usual)
	}
}
