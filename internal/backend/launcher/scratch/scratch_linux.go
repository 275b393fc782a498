// Package scratch makes scratch space on the host's disk, in SABLE_HOME.
package scratch

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/sable/sable/internal/base/cleanup"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/statedir"
)

// Folder makes a folder that nothing caps, and that goes with the cleanup record.
func Folder(record *cleanup.Record, id string, uid, gid int) (string, error) {
	parent, err := statedir.Dir("scratch")
	if err != nil {
		return "", err
	}
	return FolderIn(parent, record, id, uid, gid)
}

// FolderIn is Folder for a user who cannot enter SABLE_HOME.
func FolderIn(parent string, record *cleanup.Record, id string, uid, gid int) (string, error) {
	dir := filepath.Join(parent, cleanup.Prefix+id)
	if err := record.AddFolder(dir); err != nil {
		return "", err
	}
	if err := errors.Join(os.Mkdir(dir, 0o700), os.Chown(dir, uid, gid)); err != nil {
		return "", errdefs.Unavailablef("cannot make scratch space: %w; free some room, or set SABLE_HOME to another folder", err)
	}
	return dir, nil
}
