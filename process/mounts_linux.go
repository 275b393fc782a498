package process

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/slashpath"
	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/protocol"
)

// placeMounts returns the mounts that the code has at their host paths. In a chroot those are gated or copied, as on native.
func (l *layout) placeMounts() (shown []mounts.Mount, err error) {
	if l.Plan.Gate != nil && !l.chrooted() {
		return nil, errdefs.Classf(backend.ErrNoGate, "%s", l.whyNoChroot)
	}
	var polled []mounts.Mount
	for _, planned := range l.Plan.Mounts {
		m, isWorkspace := planned, planned.Guest == protocol.Workspace
		if m.Alias = ""; isWorkspace {
			m.Guest = m.Host
		}
		switch {
		case l.chrooted():
			m.Guest = cmp.Or(planned.Alias, m.Guest) // under review, Host may be a private folder
			shown = append(shown, m)
		case isWorkspace && m.Dir:
			l.Details.Copy([]mounts.Mount{planned})
			m.Guest, m.Writable = l.Details.Workspace, true
		case m.Rules.Worktree != "": // its git directory would have to be at its host path, with its hooks open to the code
			l.Details.LeftOut = append(l.Details.LeftOut, m.Guest)
			continue
		case !m.Own && (m.Writable || m.MayHide()):
			if err := l.checkUnguarded(&m); err != nil {
				return nil, err
			}
			fallthrough
		default:
			shown = append(shown, m)
		}
		if isWorkspace {
			l.Details.Workspace = m.Guest
		}
		polled = append(polled, m)
	}
	if !l.chrooted() {
		l.Details.PollMounts(polled)
	}
	return shown, nil
}

// provide makes an empty folder or file for the code's user.
func (l *layout) provide(at string, dir bool) (err error) {
	if dir {
		err = os.Mkdir(at, 0o700)
	} else {
		err = os.WriteFile(at, nil, 0o600)
	}
	if err = errors.Join(err, os.Lchown(at, l.User.UID, l.User.GID)); err != nil {
		return errdefs.Unavailablef("cannot make scratch space: %v; free some room, or set SABLE_HOME to another folder", err)
	}
	return nil
}

// checkUnguarded is for a mount that the code uses in place, where nothing can hide, hold or keep a file.
func (l *layout) checkUnguarded(m *mounts.Mount) error {
	if m.Dir {
		hidden := m.Hidden()
		defer hidden.Close()
		if rel := hidden.FirstGuarded(m.Writable); rel != "" {
			return l.cannotHide(filepath.Join(m.Host, rel))
		}
	}
	if m.Writable && !l.Plan.NoUndo {
		return errdefs.Unsupportedf("the process back end can neither hold nor undo changes to %q (%s); make it the {Workspace}, mount it read-only, pass {NoUndo}, or choose another {Backend}",
			m.Host, l.whyNoChroot)
	}
	if m.MayHide() {
		l.Details.Weaken("hidden_files", "scan", m.Host+" is used in place, so a file that appears there later is not hidden", false)
	}
	if m.Writable && m.Dir {
		l.Details.Weaken("held_files", "nothing", m.Host+" is used in place, so the code can leave files there that the host's tools run unasked", false)
	}
	return nil
}

func (l *layout) cannotHide(file string) error {
	return errdefs.Unsupportedf("the process back end cannot hide or protect %q (%s); mount a folder without it, or choose another {Backend}", file, l.whyNoChroot)
}

// checkUnmounted refuses what only a mount could carry out. Landlock can allow a
// folder, but cannot take back a part of it.
func (l *layout) checkUnmounted(m *mounts.Mount, all []mounts.Mount) error {
	for _, mask := range m.Masks { // the code cannot connect to a socket anyway
		if info, err := os.Lstat(filepath.Join(m.Host, mask.Path)); err != nil || info.Mode().Type() != fs.ModeSocket {
			return l.cannotHide(filepath.Join(m.Host, mask.Path))
		}
	}
	if m.Writable && l.User.Own {
		return errdefs.Unsupportedf("the process back end cannot let its user write to %q (%s); run Sable as the folder's owner, or choose another {Backend}",
			m.Host, l.whyNoChroot)
	}
	for _, outer := range all {
		if !m.Writable && outer.Writable && slashpath.Within(m.Host, outer.Host) {
			return errdefs.Unsupportedf("the process back end cannot keep %q read-only inside %q (%s); move it out, or choose another {Backend}",
				m.Host, outer.Host, l.whyNoChroot)
		}
	}
	return nil
}
