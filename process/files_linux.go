package process

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sable/sable/internal/confine"
	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/hostimage"
	"github.com/sable/sable/internal/jail"
	"github.com/sable/sable/internal/jailer"
	"github.com/sable/sable/internal/mounts"
	"github.com/sable/sable/internal/scratch"
	"github.com/sable/sable/internal/wall"
	"github.com/sable/sable/internal/wire"
)

// describeFiles decides what the code may use. Everything has its host's path,
// but a workspace that only mounts could show as it must be is copied instead.
func (l *layout) describeFiles() error {
	dir, err := l.makeScratch()
	if err != nil {
		return err
	}
	facts := &l.Facts
	facts.Workspace, facts.Home, facts.Env = dir+"/workspace", dir+"/home", []string{"TMPDIR=" + dir + "/tmp"}
	facts.Duties.Runtime, facts.Duties.PolledScratch = dir+"/sable", []string{facts.Home, dir + "/tmp"}
	if !l.Plan.Mounted(wall.Workspace) {
		facts.Duties.PolledScratch = append(facts.Duties.PolledScratch, facts.Workspace)
	}
	l.Facts.Weaken("disk", "polling", "scratch space is a folder whose size is polled, so a fast writer can pass the limit before it is stopped", false)
	var shown, polled []mounts.Mount
	for _, m := range l.Plan.Mounts {
		if m.Guest == wall.Workspace && !l.chrooted() && m.Dir && (l.User.Own || l.checkUnmounted(&m, l.Plan.Mounts) != nil) {
			facts.Copy([]mounts.Mount{m})
			m.Guest, m.Writable = facts.Workspace, true
			polled = append(polled, m)
			continue
		}
		if m.Guest == wall.Workspace {
			facts.Workspace = m.Host
		}
		m.Guest = m.Host
		shown, polled = append(shown, m), append(polled, m)
	}
	facts.PollMounts(polled)

	l.grantSystem()
	for _, name := range []string{"workspace", "home", "tmp"} {
		l.grant(confine.Grant{Path: wire.Text(dir + "/" + name), Code: confine.Write})
	}
	l.grant(confine.Grant{Path: wire.Text(facts.Duties.Runtime), Code: confine.Read, Guest: confine.Write})
	all := shown
	if l.Plan.Python != nil {
		all = slices.Concat(all, l.Plan.Python.Mounts)
	}
	for _, m := range all {
		g := confine.Grant{Path: wire.Text(m.Host), Code: confine.Read}
		if m.Writable {
			g.Code = confine.Write
		}
		if !l.chrooted() { // else the mount is what is checked
			if err := l.checkUnmounted(&m, shown); err != nil {
				return err
			}
			g.Dev, g.Ino = m.ID.Dev, m.ID.Ino
		}
		l.grant(g)
	}
	if !l.chrooted() {
		return nil
	}
	return l.describeRoot(dir, shown)
}

func (l *layout) grant(g confine.Grant) { l.config.Grants = append(l.config.Grants, g) }

// makeScratch returns the folder that holds all that is the sandbox's own.
func (l *layout) makeScratch() (dir string, err error) {
	if l.User.Own && !l.chrooted() { // SABLE_HOME is closed to that user
		dir, err = scratch.FolderIn("/tmp", l.Lease, l.Plan.ID, os.Geteuid(), l.User.GID)
	} else {
		dir, err = scratch.Folder(l.Lease, l.Plan.ID, os.Geteuid(), l.User.GID)
	}
	if err != nil {
		return "", err
	}
	for _, name := range []string{"workspace", "home", "tmp", "sable", "shm"} {
		err = errors.Join(err, os.Mkdir(dir+"/"+name, 0o700), os.Lchown(dir+"/"+name, l.User.UID, l.User.GID))
	}
	if l.User.Own {
		err = errors.Join(err, os.Chmod(dir, 0o710))
	}
	if err != nil {
		return "", fault.Unavailablef("cannot make scratch space: %v; free some room, or set SABLE_HOME to another folder", err)
	}
	return filepath.EvalSymlinks(dir)
}

func (l *layout) grantSystem() {
	system := func(access confine.Access, paths ...string) {
		for _, path := range paths {
			l.grant(confine.Grant{Path: wire.Text(path), Code: access, Optional: true})
		}
	}
	for _, e := range hostimage.Entries() {
		if e.Source != "" {
			system(confine.Read, e.Path)
		}
	}
	system(confine.Read, "/proc", "/sys/devices/system/cpu")
	system(confine.Device, "/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty", "/dev/ptmx")
	if l.chrooted() {
		system(confine.Read, "/etc")
		system(confine.Device, "/dev/pts")
		system(confine.Write, "/dev/shm")
		return
	}
	// The user's own terminals are there too, so only the guest may open one.
	l.grant(confine.Grant{Path: "/dev/pts", Guest: confine.Device, Optional: true})
	// POSIX semaphores, and so Python's process pools, can be nowhere else.
	system(confine.Unlisted, "/dev/shm")
}

// checkUnmounted refuses what only a mount could carry out. Landlock can allow a
// folder, but cannot take back a part of it.
func (l *layout) checkUnmounted(m *mounts.Mount, all []mounts.Mount) error {
	if mask, ok := needsMask(m); ok {
		return fault.Unsupportedf("the process back end cannot hide or protect %q (%s); mount a folder without it, or choose another --backend",
			filepath.Join(m.Host, mask), l.whyNoChroot)
	}
	if m.Writable && l.User.Own {
		return fault.Unsupportedf("the process back end cannot let its user write to %q (%s); run Sable as the folder's owner, or choose another --backend",
			m.Host, l.whyNoChroot)
	}
	for _, outer := range all {
		if !m.Writable && outer.Writable && mounts.Within(m.Host, outer.Host) {
			return fault.Unsupportedf("the process back end cannot keep %q read-only inside %q (%s); move it out, or choose another --backend",
				m.Host, outer.Host, l.whyNoChroot)
		}
	}
	return nil
}

// needsMask returns an entry that the code must not have. It cannot connect to a socket anyway.
func needsMask(m *mounts.Mount) (string, bool) {
	for _, mask := range m.Masks {
		if info, err := os.Lstat(filepath.Join(m.Host, mask.Path)); err != nil || info.Mode().Type() != fs.ModeSocket {
			return mask.Path, true
		}
	}
	return "", false
}

// describeRoot lays out a root folder that holds nothing of the host's but what is granted.
func (l *layout) describeRoot(dir string, shown []mounts.Mount) error {
	root := &jail.Config{Version: wire.Version, Image: jailer.HostImage()}
	etc := wall.EtcFiles(l.User.UID, l.User.GID)
	for _, name := range []string{"passwd", "group", "nsswitch.conf"} {
		root.Image = append(root.Image, jail.Entry{Path: wire.Text("/etc/" + name), Content: strings.ReplaceAll(etc[name], wall.Home, l.Facts.Home)})
	}
	root.Scratch.Source = &jail.Source{Path: wire.Text(dir + "/shm")}
	l.Facts.Duties.PolledScratch = append(l.Facts.Duties.PolledScratch, "/dev/shm")
	root.Mounts = []jail.Entry{{Path: wire.Text(dir), Source: &jail.Source{Path: wire.Text(dir)}, Writable: true}}
	l.config.Root = root
	return l.DescribeMounts(root, shown)
}
