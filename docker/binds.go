package docker

import (
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/protocol"
)

// A bind can neither hide an entry that appears later nor keep what the code destroys.
// So only what is read-only and has nothing to hide is bound, and the rest is copied.

// chooseBinds returns the mounts for the daemon to bind.
func (l *layout) chooseBinds() []mounts.Mount {
	if !l.daemon.sharesFiles() {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(l.plan.Mounts), func(m mounts.Mount) bool { return !l.mayBind(&m) })
}

func (l *layout) mayBind(m *mounts.Mount) bool {
	// The daemon would find a mount point in the host's folder by name, or make it there.
	inner := append([]string{protocol.Home}, l.image.volumes...)
	for _, other := range l.plan.Mounts {
		inner = append(inner, other.Guest, other.Alias)
	}
	beneath := func(guest string) bool { return strings.HasPrefix(guest, m.Guest+"/") }
	switch {
	case m.Writable || m.Alias != "" || slices.ContainsFunc(inner, beneath) || !utf8.ValidString(m.Host) || mounts.HasSubmounts(m.Host):
		return false
	case m.Sealed:
		return true
	}
	// Another kernel numbers files in its own way, so the survey could not vouch for m.
	return l.level == sable.LevelContainer && !m.MayHide() && isPublic(m.Host)
}

// isPublic reports whether anyone may read all that is at and beneath a host path, and none of it is a socket, pipe or device.
func isPublic(host string) bool {
	return filepath.WalkDir(host, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		// A sandbox's root could read even a file that is closed to its owner.
		if err == nil && ((info.Mode()>>6&0o1|0o4)&^info.Mode() != 0 || info.Mode().Type()&^(fs.ModeDir|fs.ModeSymlink) != 0) {
			err = fs.ErrPermission
		}
		return err
	}) == nil
}

// verify reports whether the daemon bound what was checked (CVE-2021-30465).
// seen is what the guest found at the survey's paths.
func (l *layout) verify(bound []mounts.Mount, seen []protocol.FileID) bool {
	for _, m := range bound {
		for _, guest := range l.places(m.Guest) {
			i := slices.Index(l.survey.Paths, protocol.Text(guest))
			if l.level == sable.LevelContainer && seen[i] != (protocol.FileID{Dev: m.ID.Dev, Ino: m.ID.Ino}) {
				return false
			}
		}
	}
	return true
}
