package docker

import (
	"cmp"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/protocol"
)

// maxMasks is the most masks and pins that are mounted for one folder. Past it a copy is quicker.
const maxMasks = 500

// binds is the choice of mounts for the daemon to bind. The others are copied.
type binds struct {
	as     user     // who the code runs as
	guests []string // their guest paths
	// stamps holds the host paths that the daemon will follow by name within them.
	// Another sandbox could swap one for a link meanwhile, and swap it back.
	stamps map[string]stamp
}

// stamp changes when a file is replaced or renamed.
type stamp struct {
	id    protocol.FileID
	ctime int64
}

func (l *layout) noBinds() binds { return binds{as: defaultUser(l.plan.Tenant)} }

func (l *layout) chooseBinds() binds {
	if len(l.plan.Mounts) == 0 || !l.daemon.sharesFiles() {
		return l.noBinds()
	}
	fallback := defaultUser(l.plan.Tenant)
	b, stamps := binds{as: fallback, stamps: map[string]stamp{}}, map[string]map[string]stamp{}
	candidates := slices.DeleteFunc(slices.Clone(l.plan.Mounts), func(m mounts.Mount) bool {
		stamps[m.Guest] = l.examine(&m)
		return stamps[m.Guest] == nil
	})
	// Nothing is chowned, so the code must be the owner of what it writes. With
	// shifted ids it cannot be, and it is never root.
	shifted := l.daemon.hasSecurity("rootless") || l.daemon.hasSecurity("userns")
	for _, writable := range []bool{true, false} {
		for _, m := range candidates {
			if b.as == fallback && m.Writable == writable && !shifted && m.ID.UID != 0 && !m.Sealed {
				b.as = user{m.ID.UID, cmp.Or(m.ID.GID, fallback.gid)}
			}
		}
	}
	for _, m := range candidates {
		if m.Sealed || m.ID.UID == b.as.uid && !shifted || !m.Writable && worldReadable(&m) {
			b.guests = append(b.guests, m.Guest)
			maps.Copy(b.stamps, stamps[m.Guest])
		}
	}
	return b
}

// examine returns the stamps for binding m. It returns nil if the daemon, which
// mounts by name and follows links, cannot mount m with all its masks and nested mounts
// without changing the host's folder.
func (l *layout) examine(m *mounts.Mount) map[string]stamp {
	beneath := func(guest string) bool { return strings.HasPrefix(guest, m.Guest+"/") }
	if len(m.Masks)+len(m.Pins) > maxMasks || !utf8.ValidString(m.Host) || mounts.HasSubmounts(m.Host) || slices.ContainsFunc(l.image.volumes, beneath) {
		return nil
	}
	points, inner := slices.Clone(m.Pins), []string{protocol.Home}
	for _, mask := range m.Masks {
		points = append(points, mask.Path)
	}
	for _, other := range l.plan.Mounts {
		inner = append(inner, other.Guest)
	}
	for _, guest := range inner {
		if beneath(guest) {
			points = append(points, guest[len(m.Guest)+1:])
		}
	}
	// gVisor forgets a mount when a folder above it is renamed from outside: by the user, by
	// another sandbox, or through a second mount. The code could then change what it covered.
	inSubfolder := func(rel string) bool { return strings.Contains(rel, "/") }
	if l.level == sable.LevelUserKernel && m.Writable && slices.ContainsFunc(points, inSubfolder) {
		return nil
	}
	stamps := map[string]stamp{}
	if l.level != sable.LevelContainer { // another kernel numbers files in its own way, so the survey cannot vouch for m
		own, ok := stampOf(m.Host)
		if !ok || own.id != fileID(m) {
			return nil
		}
		stamps[m.Host] = own
	}
	for _, rel := range points {
		host := m.Host
		for name := range strings.SplitSeq(rel, "/") {
			host = filepath.Join(host, name)
			if _, ok := stamps[host]; ok {
				continue
			}
			found, ok := stampOf(host)
			if !ok || !utf8.ValidString(name) {
				return nil
			}
			stamps[host] = found
		}
	}
	return stamps
}

func fileID(m *mounts.Mount) protocol.FileID { return protocol.FileID{Dev: m.ID.Dev, Ino: m.ID.Ino} }

// verify reports whether the daemon bound what was checked (CVE-2021-30465).
// seen is what the guest found at the guest paths.
func (l *layout) verify(b binds, seen []protocol.FileID) bool {
	for _, m := range l.plan.Mounts {
		if i := slices.Index(b.guests, m.Guest); i >= 0 && l.level == sable.LevelContainer && seen[i] != fileID(&m) {
			return false
		}
	}
	for host, before := range b.stamps {
		if now, ok := stampOf(host); !ok || now != before {
			return false
		}
	}
	return true
}

// worldReadable reports whether anyone may read all that m shows.
func worldReadable(m *mounts.Mount) bool {
	return filepath.WalkDir(m.Host, func(file string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		rel := filepath.ToSlash(strings.TrimPrefix(file, m.Host+string(filepath.Separator)))
		if slices.ContainsFunc(m.Masks, func(mask mounts.Mask) bool { return mask.Hide && mask.Path == rel }) {
			if entry.IsDir() {
				return fs.SkipDir
			}
			return nil
		}
		info, err := entry.Info()
		if err == nil && info.Mode()>>6&0o5&^info.Mode() != 0 {
			err = fs.ErrPermission
		}
		return err
	}) == nil
}
