package review

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"strings"
	"time"

	"github.com/sable/sable/internal/workspace/policy"
)

// ErrGitBusy means that the host's git holds the lock of a ref or of the index.
var ErrGitBusy = errors.New("git has locked it on the host; try again, and if no git is running, remove its .lock file")

// lockPatience is how long the host's git is waited for.
var lockPatience = 2 * time.Second

// lockOf returns the file that git makes while it writes c's, or "".
func lockOf(c *Change) Name {
	switch part := c.gitPart(); {
	case part == reflog:
		return logged(c) + ".lock"
	case part >= packedRefs && part <= index:
		return c.Path + ".lock"
	}
	return ""
}

// lockMark is the content of this set's locks, by which the next apply knows those that a kill has left.
func (s *Set) lockMark() string { return "sable changes apply " + s.id }

func (g *gitOrder) lock(p Name) error {
	w, rel := g.host.walker(p)
	dir, err := w.To(path.Dir(rel))
	if absent(err) { // git would have to make the folder first
		return nil
	} else if err != nil {
		return err
	}
	for deadline := time.Now().Add(lockPatience); ; time.Sleep(10 * time.Millisecond) {
		file, err := dir.OpenFile(path.Base(rel), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
		switch {
		case err == nil:
			g.locks[p] = true
			_, _ = file.WriteString(g.lockMark() + "\n") // on a full disk it locks all the same
			return file.Close()
		case !errors.Is(err, fs.ErrExist):
			return err
		case time.Now().After(deadline):
			return ErrGitBusy
		}
	}
}

func (g *gitOrder) unlock(p Name) {
	if g.locks[p] {
		delete(g.locks, p)
		g.removeLock(p)
	}
}

func (a *applier) removeLock(p Name) {
	w, rel := a.host.walker(p)
	if dir, err := w.To(path.Dir(rel)); err == nil {
		_ = dir.Remove(path.Base(rel)) // git's own message names one that stays
	}
}

// removeLeftLocks removes those of an apply that was killed.
func (a *applier) removeLeftLocks() {
	j := a.newJudge(a.host, false)
	for _, c := range a.Changes {
		placed := *c
		j.place(&placed)
		if lock := lockOf(&placed); lock != "" {
			if w, rel := a.host.walker(lock); strings.HasPrefix(policy.InRoot{Root: w.Root}.Line(rel), a.lockMark()) {
				a.removeLock(lock)
			}
		}
	}
}
