package review

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/sable/sable/internal/host/safefs"
	"github.com/sable/sable/internal/host/undo"
	"github.com/sable/sable/internal/workspace/journal"
	"github.com/sable/sable/internal/workspace/policy"
)

// undoing is a planned undo. It is on the disk while it is carried out, so that the next one can finish it after a kill.
type undoing struct {
	header
	ID       string     `json:"id"` // of its own steps
	Command  string     `json:"command"`
	Restores []*restore `json:"restores"`
}

// carryOut has the applier do what is not refused, in the open folders of h, which it closes.
func (u *undoing) carryOut(ctx context.Context, s *Set, h *host, store *undo.Journal) (refused map[*Change]error, kept []Name, err error) {
	s.Changes = nil
	byPath := map[Name]*Change{}
	for _, r := range u.Restores {
		if r.refused == nil && !r.InPlace {
			s.Changes, byPath[r.Path] = append(s.Changes, r.Change), r.Change
		}
	}
	a, err := s.newApplier(h)
	if err != nil {
		return nil, nil, err
	}
	defer a.close()
	defer a.record(store, journal.Header{Command: u.Command}, nil)()
	a.judge, a.movesBack = s.newJudge(h, false), map[*Change]*Change{}
	for _, r := range u.Restores {
		if r.place = (policy.Place{}); r.InGit {
			a.judge.place(r.Change)
		}
		if from := byPath[r.From]; from != nil && r.refused == nil {
			if a.movesBack[r.Change] = from; a.recorder != nil {
				a.recorder.linked[from] = r.Change
			}
		}
	}
	if err := errors.Join(a.recover(), a.prepare(s.Changes)); err != nil {
		return nil, nil, err
	}
	clear(a.secret)                // what is hidden was there before, and moves back with the rest
	for _, r := range u.Restores { // before the time of a folder moves
		if r.refused == nil && r.InPlace {
			r.refused = a.inPlace(r, func(at dirEntry) error { return a.recorder.before(r.Change, at) })
		}
	}
	a.run(ctx, s.Changes)
	if len(a.staged) > 0 {
		s.Applying = false
		kept, err = a.abandon()
		err = errors.Join(err, a.allowTempChmods(h))
	}
	for _, r := range slices.Backward(u.Restores) {
		if r.refused == nil && r.New != nil && a.refused[r.Change] == nil {
			r.refused = a.restoreMetadata(r)
		}
		if r.refused != nil {
			a.refused[r.Change] = safefs.Bare(r.refused)
		}
	}
	return a.refused, kept, errors.Join(err, a.sync())
}

// moveBack stages c as a second name of the file that a step moved away from c's path, and reports whether it could.
// So a move is undone in no more room, and the file keeps its attributes and its other names.
func (a *applier) moveBack(c *Change, dir *os.Root) bool {
	source := a.movesBack[c]
	if source == nil {
		return false
	}
	from, err := a.contents.host.find(source.Path)
	if err != nil || !from.holds(source.Old) || linkAny(from, dir, a.tempName(c)) != nil {
		return false
	}
	made, err := dir.Lstat(a.tempName(c))
	if err != nil || !os.SameFile(made, from.info) || !from.unchanged() {
		_ = dir.Remove(a.tempName(c)) // a copy is tried next, which fails if this did
		return false
	}
	source.Old.Stamp = factsOf(made).stamp // so it need not be read again
	return true
}

// inPlace gives do the entry of a restore that is InPlace, if that is still as it was planned for.
func (a *applier) inPlace(r *restore, do func(dirEntry) error) error {
	at, err := a.host.find(r.Path)
	if err != nil {
		return err
	}
	if !at.holds(r.Old) && !at.holds(r.New) {
		return ErrChangedSince
	}
	return do(at)
}

// restoreMetadata gives an entry that has its content the mode, the owner and the time that it had.
func (a *applier) restoreMetadata(r *restore) error {
	set := func(at dirEntry) error {
		if err := errors.Join(beforeWrite(false), a.recorder.before(r.Change, at)); err != nil {
			return err
		}
		defer a.recorder.after(r.Path, r.New)
		if f := factsOf(at.info); f.uid != r.Was.UID || f.gid != r.Was.GID {
			if err := giveTo(at.dir, at.name, r.Was.UID, r.Was.GID); err != nil {
				return err
			}
		}
		var err error
		switch mode := r.Was.Mode & (keptBits | fs.ModeSetgid); { // as in an apply, no file gets a set-id bit
		case r.New.isLink():
			return nil
		case r.New.isDir() && !sameMode(at.info.Mode(), mode):
			err = at.dir.Chmod(at.name, mode)
		case !sameMode(at.info.Mode()&keptBits, r.New.Mode):
			err = at.dir.Chmod(at.name, r.New.Mode)
		}
		if was := time.Unix(0, r.Was.MTime); err == nil && r.Was.MTime != 0 && !at.info.ModTime().Equal(was) {
			err = at.dir.Chtimes(at.name, time.Time{}, was)
		}
		return err
	}
	if r.InPlace {
		return a.inPlace(r, set)
	}
	at, err := a.host.find(r.Path)
	if err != nil {
		return err
	}
	if placed := (dirEntry{dir: at.dir, name: at.name, info: a.applied[r.Change]}); placed.info == nil || !placed.unchanged() {
		return nil // it is someone else's already
	}
	f := factsOf(at.info)
	if r.New.isDir() || f.uid != r.Was.UID || f.gid != r.Was.GID || r.New.isFile() && f.MTime != r.Was.MTime {
		return set(at)
	}
	return nil
}
