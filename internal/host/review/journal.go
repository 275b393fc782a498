package review

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/sable/sable/internal/base/bytesize"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/host/safefs"
	"github.com/sable/sable/internal/host/undo"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/workspace/journal"
)

// ErrNotKept matches the refusal of a change that could not have been undone.
var ErrNotKept = errors.New("it could not be undone")

// Keeping says how the originals of what an apply or an undo destroys are kept.
type Keeping struct {
	Off  bool
	Size int64 // bounds the store; if 0, the bound stays as it is
	// Calls holds the ids by which the changes can be undone: those of the calls that made them, or one for a command.
	Calls []string
}

type keepingKey struct{}

// Context returns a context in which changes are applied so. An Intake heeds only Calls, since its Origin has the journal.
func (k Keeping) Context(ctx context.Context) context.Context {
	return context.WithValue(ctx, keepingKey{}, k)
}

func keepingOf(ctx context.Context) Keeping {
	k, _ := ctx.Value(keepingKey{}).(Keeping)
	return k
}

// For says whose changes the next Apply brings: those of the calls in ctx's Keeping, if it has one.
func (in *Intake) For(ctx context.Context) { in.calls = keepingOf(ctx).Calls }

const (
	// recordCost is more than the log takes for one change, but for its path.
	recordCost = 1 << 10
	// keptIfMoved is the size up to which a file is kept although it was only moved, so that a later edit of it costs nothing.
	keptIfMoved = 1 << 20
)

// recorder writes what an applier does as one step of a journal. A nil recorder writes nothing.
type recorder struct {
	store   *undo.Journal
	step    *journal.Step
	host    *host
	private map[int]bool

	room   int64 // what is left once all that was found is kept
	files  int
	found  map[Name]*journal.Entry
	left   map[Name]*journal.Entry
	moving map[string][]*Change // the changes that write a content, until one is taken for the end of a move
	linked map[*Change]*Change  // the change that gives the very file of this one its next name
}

// record has a's changes written to store until the returned function is called. h says whose they are.
// It leaves out the folders with the numbers in private, which are not the host's own.
func (a *applier) record(store *undo.Journal, h journal.Header, private map[int]bool) (end func()) {
	if store == nil {
		return func() {}
	}
	h.Sandbox, h.Tenant = a.Sandboxes[0], a.Tenant
	for _, f := range a.host.folders {
		h.Folders = append(h.Folders, journal.Folder{Host: protocol.Text(f.Host), Guest: protocol.Text(f.Guest), File: f.File})
	}
	r := &recorder{
		store: store, step: store.Begin(h), host: a.host, private: private, room: store.Limit() - recordCost,
		found: map[Name]*journal.Entry{}, left: map[Name]*journal.Entry{}, moving: map[string][]*Change{}, linked: map[*Change]*Change{},
	}
	for _, c := range a.Changes {
		if c.New.isFile() && c.New.SHA256 != "" && !c.keepsContent() {
			r.moving[c.New.SHA256] = append(r.moving[c.New.SHA256], c)
		}
	}
	a.recorder = r
	return r.close
}

// recordApply is record for a person's apply, whose step goes beside those of the sandbox.
func (a *applier) recordApply(ctx context.Context) (end func(), err error) {
	k := keepingOf(ctx)
	store, err := k.join(a.Sandboxes[0])
	if err != nil {
		return nil, err
	}
	endStep := a.record(store, journal.Header{Calls: k.Calls, Command: "apply"}, nil)
	return func() {
		endStep()
		_ = store.Close() // it wrote nothing itself
	}, nil
}

func (k Keeping) join(id string) (*undo.Journal, error) {
	if k.Off {
		return nil, nil
	}
	return undo.Join(id, k.Size)
}

// close says of each entry that was not changed after all that it was left as it was found.
func (r *recorder) close() {
	for p, e := range r.found {
		if _, changed := r.left[p]; !changed {
			r.add(journal.Left, p, e)
		}
	}
	bytes, _ := r.step.Close() // a step with no end is read as one that was killed
	r.store.Added(bytes)
}

func (r *recorder) add(op journal.Op, p Name, e *journal.Entry) {
	i, rel := locate(r.host.folders, p)
	r.step.Add(journal.Record{Op: op, Folder: i, Path: protocol.Text(rel), Entry: e})
}

// journalEntry describes at. known, which may be nil, has the SHA-256 of a file.
func journalEntry(at dirEntry, known *Entry) (*journal.Entry, error) {
	if at.info == nil {
		return nil, nil
	}
	now, err := at.entry()
	f := factsOf(at.info)
	e := &journal.Entry{
		Mode: at.info.Mode(), Size: now.Size, Link: protocol.Text(now.Link),
		Ino: f.Ino, MTime: f.MTime, CTime: f.CTime, UID: max(f.uid, 0), GID: max(f.gid, 0),
	}
	if now.isFile() && known.isFile() && now.Size == known.Size {
		e.SHA256 = known.SHA256
	}
	return e, err
}

// around writes down the entry at c's path, has do change it or get ready to, and writes down what became of it.
func (r *recorder) around(a *applier, c *Change, at dirEntry, do func(*Change, dirEntry) error) error {
	if r == nil {
		return do(c, at)
	}
	if err := r.before(c, at); err != nil {
		return err
	}
	err := do(c, at)
	if _, applied := a.applied[c]; applied {
		r.after(c.Path, c.New)
	}
	return err
}

// before must succeed before each change. It sets room aside for the original, while the change can still be refused at no cost.
func (r *recorder) before(c *Change, at dirEntry) error {
	if r == nil {
		return nil
	}
	if i, _ := locate(r.host.folders, c.Path); r.private[i] {
		return nil
	}
	if _, known := r.found[c.Path]; !known {
		e, err := journalEntry(at, c.Old)
		if err != nil {
			return err
		}
		need := recordCost + 3*int64(len(c.Path))
		if e != nil && e.Mode.IsRegular() {
			r.files++
			e.File = r.files
			if !c.keepsContent() && r.linked[c] == nil && (e.Size <= keptIfMoved || len(r.moving[e.SHA256]) == 0) {
				need += e.Size
			}
		}
		if need > r.room {
			return r.explain(journal.ErrFull)
		}
		r.room, r.found[c.Path] = r.room-need, e
		r.add(journal.Found, c.Path, e)
	}
	return r.explain(r.step.Flush())
}

// after writes down the entry that is at p now. known is what was put there.
func (r *recorder) after(p Name, known *Entry) {
	if r == nil {
		return
	}
	if _, recorded := r.found[p]; !recorded {
		return
	}
	at, err := r.host.find(p)
	var e *journal.Entry
	if err == nil {
		e, err = journalEntry(at, known)
	}
	if err != nil && !absent(err) {
		return
	}
	if e != nil && e.Mode.IsRegular() {
		if earlier := r.left[p]; earlier != nil {
			e.File = earlier.File
		} else if found := r.found[p]; found != nil && e.SHA256 != "" && e.SHA256 == found.SHA256 {
			e.File = found.File
		}
	}
	r.left[p] = e
	r.add(journal.Left, p, e)
	_ = r.step.Checkpoint() // the next change fails for the same reason
}

// keeping returns do, which destroys the entry that it is given, with the original kept first.
func (r *recorder) keeping(do func(*Change, dirEntry) error) func(*Change, dirEntry) error {
	if r == nil {
		return do
	}
	return func(c *Change, at dirEntry) error {
		drop, err := r.keep(c, at)
		if err != nil {
			return r.explain(err)
		}
		if err := do(c, at); err != nil {
			drop() // it may be a link to a file that stays in use
			return err
		}
		if c.clears() && at.info != nil && c.New != nil {
			r.after(c.Path, nil)
		}
		return nil
	}
}

func (r *recorder) keep(c *Change, at dirEntry) (drop func(), err error) {
	found, drop := r.found[c.Path], func() {}
	if at.info == nil || found == nil || found.File == 0 || c.keepsContent() || r.moved(c, found) {
		return drop, nil
	}
	err = r.step.Keep(found.File, found.Size, func(dir *os.File, name string) error {
		step, err := os.OpenRoot(dir.Name())
		if err != nil {
			return err
		}
		defer step.Close()
		drop = func() { _ = os.Remove(filepath.Join(dir.Name(), name)) } // undo checks what stays
		if link(at, step, name) == nil {
			return nil
		}
		const part = "part"
		if err = keepCopy(at, step, part); err == nil {
			err = step.Rename(part, name)
		}
		if err != nil {
			_ = step.Remove(part) // it may not exist
		}
		return err
	})
	if err == nil {
		err = r.step.Flush() // a copy takes time
	}
	if err != nil {
		drop()
	}
	return drop, err
}

// moved reports whether the file that c destroys is on the host under its next name, and notes that name.
func (r *recorder) moved(c *Change, found *journal.Entry) bool {
	takes := func(next *Change) bool {
		left := r.left[next.Path]
		if left == nil || left.File != 0 || left.SHA256 != found.SHA256 {
			return false
		}
		left.File = found.File
		r.add(journal.Left, next.Path, left)
		return r.step.Checkpoint() == nil
	}
	if next := r.linked[c]; next != nil {
		return takes(next)
	}
	for _, next := range r.moving[found.SHA256] {
		if found.Size > keptIfMoved && takes(next) {
			return true
		}
	}
	return false
}

// explain turns a failure of the journal into the reason for which a change is refused.
func (r *recorder) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, journal.ErrFull):
		return errdefs.Classf(ErrNotKept, "%v: the originals would take more than the %s that are kept; raise {UndoSize}, or keep none with {NoUndo}",
			ErrNotKept, bytesize.Format(r.store.Limit()))
	case errors.Is(err, safefs.ErrMoved):
		return ErrConflict
	}
	return errdefs.Classf(ErrNotKept, "%v: the original cannot be kept in SABLE_HOME (%w); mend that, or keep none with {NoUndo}", ErrNotKept, safefs.Bare(err))
}
