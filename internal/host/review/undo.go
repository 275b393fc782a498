package review

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/sable/sable/internal/base/cleanup"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/lockfile"
	"github.com/sable/sable/internal/base/statedir"
	"github.com/sable/sable/internal/workspace/journal"
)

// The actions of an undo's Report, whose Changes are those that it makes.
const (
	Undoing = "undoing" // these are about to be made
	Undone  = "undone"  // how that ended
	// OriginalsDiscarded says that a sandbox's changes are about to become final.
	OriginalsDiscarded = "discarded_originals"
)

// undoingFile holds an undoing, in the work folder of the sandbox whose steps it undoes.
const undoingFile = "undoing.json"

// UndoReport is how an undo ended.
type UndoReport struct {
	Report
	// ID undoes the undo. It is empty if nothing was changed or nothing was kept.
	ID string
	// Resumed says that an undo that had been killed was finished first. Its changes are among Changes.
	Resumed bool
}

// Undo puts back what the chosen steps changed at and beneath paths, or everywhere if there are none. It refuses an entry that
// someone else has changed. Its own steps get the id in ctx's Keeping. record is told before and after, as by Apply.
//
// It can be killed at any point and called again.
func Undo(ctx context.Context, chosen *Steps, paths []string, record func(*Report) error) (*UndoReport, error) {
	lock, err := lockfile.Lock(ctx, filepath.Join(chosen.WorkDir(), commandLock))
	if err != nil {
		return nil, cannotPrepare(err)
	}
	defer lockfile.RemoveWithFolder(lock)
	u := &undoer{keeping: keepingOf(ctx), record: withoutHashes(record), id: keepingOf(ctx).Calls[0]}
	if u.dir, err = os.OpenRoot(chosen.WorkDir()); err != nil {
		return nil, cannotPrepare(err)
	}
	defer u.dir.Close()
	if err := u.resume(ctx); err != nil {
		return nil, err
	}
	past, err := readHistory(chosen.ID, chosen.Chosen)
	if err != nil {
		return nil, err
	}
	if len(past.trails) == 0 {
		return &u.report, nil
	}
	first := past.steps[0]
	job := &undoing{header: newHeader(first.Sandbox, first.Tenant), ID: u.id, Command: "undo " + cmp.Or(chosen.Call, chosen.ID)}
	job.Folders, job.Workspace = past.folders, past.workspace()
	s := &Set{header: job.header, id: chosen.ID, dir: u.dir}
	h := s.openWhatIsLeft()
	if err := u.plan(job, s, past, h, paths); err != nil {
		if h.close() == nil { // else the next undo mends the modes
			_ = u.clear()
		}
		return nil, err
	}
	if err := u.run(ctx, job, s, h); err != nil {
		return nil, err
	}
	return &u.report, nil
}

// withoutHashes keeps the SHA-256s out of what is recorded: a hidden file may be among those that move back, and a short secret can be found from its hash.
func withoutHashes(record func(*Report) error) func(*Report) error {
	return func(whole *Report) error {
		report := *whole
		report.Changes, report.Refused = nil, map[*Change]error{}
		for _, c := range whole.Changes {
			bare := &Change{Path: c.Path, Old: c.Old}
			if c.New != nil {
				bare.New = &Entry{Mode: c.New.Mode, Size: c.New.Size, Link: c.New.Link}
			}
			report.Changes, report.Refused[bare] = append(report.Changes, bare), whole.Refused[c]
		}
		return record(&report)
	}
}

func cannotPrepare(err error) error {
	return statedir.Explain(errdefs.Unavailablef("cannot prepare the undo: %w; check SABLE_HOME, its permissions and its room", err))
}

func (h *history) workspace() Name {
	return h.folders[max(slices.IndexFunc(h.folders, Folder.isWorkspace), 0)].Host
}

// undoer is one call of Undo, which holds the lock of dir.
type undoer struct {
	dir     *os.Root
	id      string
	keeping Keeping
	record  func(*Report) error
	report  UndoReport
}

// resume finishes an undo that was killed, since that may have left a file half-way between two names.
func (u *undoer) resume(ctx context.Context) error {
	var job undoing
	switch err := load(u.dir, undoingFile, &job); {
	case errors.Is(err, fs.ErrNotExist):
		return u.clear()
	case err != nil || job.Version != version:
		return errdefs.Unavailablef("cannot read what an interrupted undo left in %s: %w; remove that folder", u.dir.Name(), cmp.Or(err, errDamaged))
	}
	s := &Set{header: job.header, manifest: manifest{Applying: true}, id: job.Sandboxes[0], dir: u.dir}
	h := s.openWhatIsLeft()
	job.Restores = slices.DeleteFunc(job.Restores, func(r *restore) bool {
		w, _ := h.walker(r.Path)
		return w == nil
	})
	if len(job.Restores) == 0 {
		return errors.Join(s.undoTempChmods(h), h.close(), u.clear())
	}
	u.id, u.report.Resumed = job.ID, true
	if err := u.run(ctx, &job, s, h); err != nil {
		return err
	}
	// What it refused is planned again, if it is still asked for.
	u.report.Changes = slices.DeleteFunc(u.report.Changes, func(c *Change) bool { return u.report.Refused[c] != nil })
	return nil
}

// plan fills in the restores.
func (u *undoer) plan(job *undoing, s *Set, past *history, h *host, paths []string) error {
	if err := errors.Join(u.dir.Mkdir(blobsDir, 0o700), write(u.dir, undoingFile, job, false), s.allowTempChmods(h)); err != nil {
		return cannotPrepare(err)
	}
	for _, step := range past.steps {
		if lacking := step.infer(h); !step.killed.IsZero() && !slices.Contains(h.walkers, nil) {
			// This undo is about to move the times by which that was told. If it fails, a later one only refuses more.
			_ = journal.Complete(step.Dir, lacking, step.Bytes)
		}
	}
	p := newPlanner(past, h)
	trails := make(map[*Change]*trail, len(past.trails))
	for _, t := range past.trails {
		c := &Change{Path: t.path, Old: entryOf(p.now[t]), New: entryOf(t.original())}
		s.Changes, trails[c] = append(s.Changes, c), t
	}
	j := s.newJudge(h, false)
	for _, path := range paths {
		if _, err := j.choose([]string{path}); err != nil {
			return errdefs.Invalidf("nothing at or beneath %q was changed; `sable changes ls %s` lists what was, by its paths in the workspace", path, s.id)
		}
	}
	named, _ := j.choose(paths)
	for _, c := range named.changes {
		p.plan(trails[c])
	}
	if err := h.back(); err != nil {
		return err
	}
	p.planGit(j)
	p.keepMoved()

	blobs, err := u.dir.OpenRoot(blobsDir)
	if err != nil {
		return cannotPrepare(err)
	}
	defer blobs.Close()
	reader, err := h.reopen()
	if err != nil {
		return err
	}
	defer reader.close()
	job.Restores = p.supply(blobs, reader)
	return h.back()
}

// run carries out job, closes h, and adds to the report.
func (u *undoer) run(ctx context.Context, job *undoing, s *Set, h *host) error {
	wanted := *job
	wanted.Restores = slices.DeleteFunc(slices.Clone(job.Restores), func(r *restore) bool { return r.refused != nil })
	store, err := u.keeping.join(u.id)
	if err != nil {
		return errors.Join(err, h.close())
	}
	defer store.Close() //nolint:errcheck // it wrote nothing itself
	if shown := wanted.shown(); len(shown) > 0 {
		if err = u.record(s.report(Undoing, shown)); err != nil {
			err = fmt.Errorf("the audit record cannot be written, so nothing was undone: %w", err)
		}
	}
	if err == nil {
		if err = save(u.dir, undoingFile, &wanted); err != nil {
			err = cannotPrepare(err)
		}
	}
	if err != nil {
		return errors.Join(err, h.close())
	}

	refused, kept, err := job.carryOut(ctx, s, h, store)
	report := s.report(Undone, job.shown())
	report.Refused = map[*Change]error{}
	for _, c := range report.Changes {
		if why := refused[c]; errors.Is(why, ErrConflict) {
			report.Refused[c] = ErrChangedSince
		} else if why != nil {
			report.Refused[c] = why
		}
	}
	if err == nil && len(report.Changes) > 0 {
		err = u.record(report)
	}
	if err == nil {
		err = u.clear()
	}
	if err != nil {
		return fmt.Errorf("the undo did not end cleanly: %w; nothing is lost, so mend that and run it again", err)
	}
	if store != nil && len(report.Changes) > len(report.Refused) {
		u.report.ID = u.id
	}
	report.Changes, report.Kept = append(u.report.Changes, report.Changes...), append(u.report.Kept, kept...)
	u.report.Report = *report
	return nil
}

// shown returns the changes that a person is told of.
func (u *undoing) shown() (changes []*Change) {
	for _, r := range u.Restores {
		if !r.onlyTimes() {
			changes = append(changes, r.Change)
		}
	}
	return changes
}

// clear removes all but the lock, the plan first.
func (u *undoer) clear() error {
	for _, name := range []string{undoingFile, undoingFile + ".new", tempChmodsFile, tempChmodsFile + ".new", blobsDir} {
		if err := cleanup.RemoveTree(u.dir, name); err != nil {
			return cannotPrepare(err)
		}
	}
	return nil
}
