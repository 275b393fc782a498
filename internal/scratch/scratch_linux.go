// Package scratch makes scratch space on the host's disk, in SABLE_HOME.
package scratch

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/lease"
	"github.com/sable/sable/internal/state"
)

// Folder makes a folder that nothing caps, and that goes with the lease.
func Folder(l *lease.Lease, id string, uid, gid int) (string, error) {
	parent, err := state.Dir("scratch")
	if err != nil {
		return "", err
	}
	return FolderIn(parent, l, id, uid, gid)
}

// FolderIn is Folder for a user who cannot enter SABLE_HOME.
func FolderIn(parent string, l *lease.Lease, id string, uid, gid int) (string, error) {
	dir := filepath.Join(parent, lease.Prefix+id)
	err := l.AddFolder(dir)
	if err == nil {
		err = errors.Join(os.Mkdir(dir, 0o700), os.Chown(dir, uid, gid))
	}
	if err != nil {
		return "", fault.Unavailablef("cannot make scratch space: %v; free some room, or set SABLE_HOME to another folder", err)
	}
	return dir, nil
}
