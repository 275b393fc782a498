package launcher

import (
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/setup"
)

// MountSudo shows the guest's own program read-only in a writable root, where it is sudo. If that cannot be, the guest copies itself.
func (in *Instance) MountSudo(config *setup.Config) {
	info := in.Guest.OnDisk()
	var mount unix.Statfs_t
	if info == nil || info.Mode().Perm()&0o555 != 0o555 || unix.Statfs(in.Guest.Path, &mount) != nil || mount.Flags&unix.ST_NOEXEC != 0 {
		return
	}
	var m mounts.Mount
	m.Host, m.Sealed = in.Guest.Path, true
	m.ID.Dev, m.ID.Ino = info.Sys().(*syscall.Stat_t).Dev, info.Sys().(*syscall.Stat_t).Ino
	if source, err := in.source(&m); err == nil {
		config.Mounts = append(config.Mounts, setup.Entry{Path: protocol.Runtime + "/sudo", Source: source})
	}
}
