//go:build unix

package mounts

import (
	"io/fs"
	"syscall"
)

// IdentityOf identifies the file that info describes.
func IdentityOf(info fs.FileInfo) Identity {
	st := info.Sys().(*syscall.Stat_t)
	return Identity{Dev: uint64(st.Dev), Ino: st.Ino, UID: int(st.Uid), GID: int(st.Gid)} //nolint:unconvert // Dev is narrower on macOS
}
