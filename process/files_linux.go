package process

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sable/sable/internal/backend/launcher/scratch"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/host/image/hostfs"
	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/limitview"
	"github.com/sable/sable/internal/protocol/setup"
)

// describeFiles decides which files the code may use. All keep their host paths, but for a workspace that is copied where there is no chroot.
func (l *layout) describeFiles(ctx context.Context) error {
	dir, err := l.makeScratch()
	if err != nil {
		return err
	}
	details := &l.Details
	details.Workspace, details.Home, details.Env = dir+"/workspace", dir+"/home", []string{"TMPDIR=" + dir + "/tmp"}
	details.BackendConfig.Runtime, details.BackendConfig.PolledScratch = dir+"/sable", []string{details.Home, dir + "/tmp"}
	if !l.Plan.Mounted(protocol.Workspace) {
		details.BackendConfig.PolledScratch = append(details.BackendConfig.PolledScratch, details.Workspace)
	}
	l.Details.Weaken("disk", "polling", "scratch space is a folder whose size is polled, so a fast writer can pass the limit before it is stopped", false)
	shown, err := l.placeMounts()
	if err != nil {
		return err
	}

	l.grantSystem()
	for _, name := range []string{"workspace", "home", "tmp"} {
		l.grant(setup.Grant{Path: protocol.Text(dir + "/" + name), Code: setup.AccessWrite})
	}
	l.grant(setup.Grant{Path: protocol.Text(details.BackendConfig.Runtime), Code: setup.AccessRead, Guest: setup.AccessWrite})
	for _, m := range slices.Concat(shown, l.Plan.Installed.Mounts) {
		g := setup.Grant{Path: protocol.Text(m.Guest), Code: setup.AccessRead}
		if m.Writable || l.chrooted() { // where each mount says for itself whether it can be written
			g.Code = setup.AccessWrite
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
		return l.grantEtc(ctx, dir)
	}
	return l.describeRoot(ctx, dir, shown)
}

func (l *layout) grant(g setup.Grant) { l.config.Grants = append(l.config.Grants, g) }

// makeScratch returns the folder that holds all that is the sandbox's own.
func (l *layout) makeScratch() (dir string, err error) {
	if l.User.Own && !l.chrooted() { // SABLE_HOME is closed to that user
		dir, err = scratch.FolderIn("/tmp", l.Cleanup, l.Plan.ID, os.Geteuid(), l.User.GID)
	} else {
		dir, err = scratch.Folder(l.Cleanup, l.Plan.ID, os.Geteuid(), l.User.GID)
	}
	if err != nil {
		return "", err
	}
	for _, name := range []string{"workspace", "home", "tmp", "sable", "shm"} {
		if err := l.provide(dir+"/"+name, true); err != nil {
			return "", err
		}
	}
	if l.User.Own {
		if err := os.Chmod(dir, 0o710); err != nil {
			return "", errdefs.Unavailablef("cannot open the scratch space to the code's user: %v; set SABLE_HOME to another folder", err)
		}
	}
	return filepath.EvalSymlinks(dir)
}

func (l *layout) grantSystem() {
	system := func(access setup.Access, paths ...string) {
		for _, path := range paths {
			l.grant(setup.Grant{Path: protocol.Text(path), Code: access, Optional: true})
		}
	}
	for _, e := range hostfs.System() {
		if e.Source != "" {
			system(setup.AccessRead, e.Path)
		}
	}
	system(setup.AccessRead, "/proc", "/sys/devices/system/cpu")
	system(setup.AccessDevice, "/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty", "/dev/ptmx")
	if l.chrooted() {
		system(setup.AccessRead, "/etc", limitview.Cgroup)
		l.grant(setup.Grant{Path: "/proc", Guest: setup.AccessDevice}) // it answers some system calls in the code's memory
		system(setup.AccessDevice, "/dev/pts")
		system(setup.AccessWrite, "/dev/shm")
		return
	}
	// The user's own terminals are there too, so only the guest may open one.
	l.grant(setup.Grant{Path: "/dev/pts", Guest: setup.AccessDevice, Optional: true})
	// POSIX semaphores, and so Python's process pools, can be nowhere else.
	system(setup.AccessUnlisted, "/dev/shm")
}

// grantEtc allows those of the host's own files in /etc that the host image shows whole. dir is the sandbox's own folder.
func (l *layout) grantEtc(ctx context.Context, dir string) error {
	image, err := l.HostImageInPlace(ctx)
	if err != nil {
		return err
	}
	l.grant(setup.Grant{Path: "/etc", Code: setup.AccessList, Optional: true})
	for _, name := range image.Exact {
		l.grant(setup.Grant{Path: protocol.Text(name), Code: setup.AccessRead, Optional: true})
	}
	// Node stops if OpenSSL's settings exist and cannot be read.
	for _, name := range []string{"/etc/pki/tls/openssl.cnf", "/etc/ssl/openssl.cnf"} {
		if info, err := os.Lstat(name); err == nil && info.Mode().IsRegular() && !slices.Contains(image.Exact, name) {
			public, _ := os.ReadFile(image.Etc + strings.TrimPrefix(name, "/etc")) // the image may have none of it
			own := dir + "/sable/openssl.cnf"
			l.Details.Env = append(l.Details.Env, "OPENSSL_CONF="+own)
			return errors.Join(os.WriteFile(own, public, 0o444), os.Chmod(own, 0o444))
		}
	}
	return nil
}

// describeRoot lays out a root folder that holds nothing of the host's but what is granted.
func (l *layout) describeRoot(ctx context.Context, dir string, shown []mounts.Mount) error {
	image, err := l.HostImage(ctx)
	if err != nil {
		return err
	}
	root := &setup.Config{Version: protocol.Version, Size: l.Plan.Size(), Image: image}
	etc := protocol.EtcFiles(l.User.UID, l.User.GID)
	for _, name := range []string{"passwd", "group", "nsswitch.conf"} {
		root.Image = append(root.Image, setup.Entry{Path: protocol.Text("/etc/" + name), Content: strings.ReplaceAll(etc[name], protocol.Home, l.Details.Home)})
	}
	root.Scratch.Source = &setup.Source{Path: protocol.Text(dir + "/shm")}
	l.Details.BackendConfig.PolledScratch = append(l.Details.BackendConfig.PolledScratch, "/dev/shm")
	root.Mounts = []setup.Entry{{Path: protocol.Text(dir), Source: &setup.Source{Path: protocol.Text(dir)}, Writable: true}}
	l.config.Root = root
	err = l.DescribeMounts(ctx, root, shown)
	for i, m := range l.Details.Copies { // package sable knows the workspace by its usual path
		if m.Guest == l.Details.Workspace {
			l.Details.Copies[i].Guest = protocol.Workspace
		}
	}
	return err
}
