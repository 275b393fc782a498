package review

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strconv"
)

// An entry is staged while it is on the host under its temporary name. This file
// deals with those that an apply leaves behind, because it was killed or a later step failed.

// conflictMark and six characters are added to the name of the code's version of an entry that cannot have its own.
const conflictMark = ".sable-conflict-"

func (h *header) tempName(c *Change) string { return h.Temp + "-" + strconv.Itoa(c.Blob) }

// asideSuffix differs for each change, and tells the code nothing of the temporary name.
func (h *header) asideSuffix(c *Change) string {
	sum := sha256.Sum256([]byte(h.tempName(c)))
	return conflictMark + hex.EncodeToString(sum[:3])
}

// findStaged looks for c's temporary name in its folder and those above.
func (s *Set) findStaged(h *host, c *Change) (hostFolder, bool) {
	w, rel := h.walker(c.Path)
	for c.New != nil && rel != "." {
		rel = path.Dir(rel)
		if dir, err := w.To(rel); err == nil {
			if _, err := dir.Lstat(s.tempName(c)); err == nil {
				return hostFolder{w, rel}, true
			}
		}
	}
	return hostFolder{}, false
}

// recover deals with what an earlier apply has left on the host. It restores
// modes, removes entries that are half written, and reuses those that are whole.
func (a *applier) recover() error {
	if a.Applying {
		a.removeLeftLocks()
		if err := a.undoTempChmods(a.host); err != nil {
			return err
		}
	}
	if err := a.allowTempChmods(a.host); err != nil {
		return err
	}
	for _, c := range a.Changes {
		if c.New == nil || !a.Applying && !c.Staged {
			continue
		}
		if a.Version == 1 {
			own := a.folderOf(c)
			if dir, err := own.walker.To(own.rel); err == nil {
				_ = dir.Remove(a.Temp) // the one temporary name of earlier releases; most folders have none
			}
		}
		in, found := a.findStaged(a.host, c)
		if !found {
			c.Staged = false
			continue
		}
		at := dirEntry{dir: in.walker.Held(in.rel), name: a.tempName(c), mayChmod: true}
		at.info, _ = at.dir.Lstat(at.name)
		var err error
		if !c.New.isDir() && at.holds(c.New) {
			a.staged[c] = in
			err = a.syncFound(c, in, at)
		} else {
			err = at.dir.Remove(at.name)
		}
		if err != nil {
			return err
		}
	}
	a.markLastCopies()
	return a.host.stopTempChmods()
}

// markLastCopies sets Staged on every staged entry if an apply was killed after it had
// begun to remove old entries, since any of them may have been made from one that is gone.
func (a *applier) markLastCopies() {
	if !a.Applying || len(a.staged) == 0 {
		return
	}
	begun := slices.ContainsFunc(a.Changes, func(c *Change) bool {
		if c.Old == nil || c.Old.isDir() || c.keepsContent() {
			return false
		}
		at, err := a.host.find(c.Path)
		return absent(err) || err == nil && (at.info == nil || at.state(c) == Present)
	})
	for c := range a.staged {
		c.Staged = c.Staged || begun
	}
}

// sweep removes the staged entries, except those that may be all that the host has of a file.
func (a *applier) sweep() {
	for c, in := range a.staged {
		if _, applied := a.applied[c]; c.Staged && !applied {
			continue
		}
		if dir, err := in.walker.To(in.rel); err == nil && beforeWrite(false) == nil {
			err = dir.Remove(a.tempName(c))
			c.Staged = err != nil && !errors.Is(err, fs.ErrNotExist)
		}
		delete(a.staged, c)
	}
}

// abandon is for a set that is discarded. It leaves nothing on the host under a
// temporary name, and returns the paths that it gave to last copies.
func (a *applier) abandon() (kept []Name, err error) {
	if err := a.recover(); err != nil {
		return nil, err
	}
	if err := a.allowTempChmods(a.host); err != nil {
		return nil, err
	}
	a.sweep()
	for c, in := range a.staged {
		base := path.Base(string(c.Path))
		name := base[:min(len(base), 200)] + a.asideSuffix(c)
		at, findErr := in.walker.find(Name(path.Join(in.rel, name)))
		if findErr == nil {
			findErr = a.unstage(c, in, name, func() bool { return at.info == nil })
		}
		if findErr == nil {
			i, _ := locate(a.folders(), c.Path)
			kept = append(kept, Name(path.Join(a.folders()[i].root(), in.rel, name)))
		}
		err = cmp.Or(err, findErr)
	}
	return kept, errors.Join(err, a.host.back())
}
