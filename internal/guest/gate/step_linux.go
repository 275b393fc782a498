package gate

import (
	"errors"
	"maps"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/workspace/gatemsg"
	"github.com/sable/sable/internal/workspace/journal"
	"github.com/sable/sable/internal/workspace/policy"
)

// step is what the code has changed since a call last began or ended. It feeds both the journal and the result.
type step struct {
	journal  *journal.Step
	begun    bool // false until the host first asks
	changes  map[dirKey]*change
	files    map[key]*file
	numbered int
	bytes    int
	unsaved  []dirKey // changed since the last checkpoint
	refusals gatemsg.Refusals
	cut      bool
	surveyed map[*folder]bool
	// looseFolders has the mode of each that is in use; see useLooseFolder.
	looseFolders map[dirKey]uint32
}

// dirKey is a path in one of the folders.
type dirKey struct {
	folder *folder
	rel    string
}

// change is one path's.
type change struct {
	old       *journal.Entry // what the code saw there first
	now       *file          // what it has left there, or nil
	private   bool           // that is in the layer
	journaled bool
	secret    bool // it is the host's hidden entry, which has moved with its folder
	mixed     bool
	saved     bool // the journal has now
}

// file is an inode that the step has come across.
type file struct {
	key
	number  int   // in the journal; 0 if the step has made it
	size    int64 // as it was found
	left    stamp // as the code last had it
	digest  *digest
	kept    bool
	written bool
}

// changeBytes is what a change costs, with its file and without its path.
const changeBytes = 512

func (g *gate) newStep(next *gatemsg.Step) *step {
	s := &step{begun: next != nil, changes: map[dirKey]*change{}, files: map[key]*file{}, surveyed: map[*folder]bool{}, looseFolders: map[dirKey]uint32{}}
	if next != nil && g.undo != nil {
		header := g.Journal
		header.Calls = next.Calls
		s.journal = journal.Begin(g.undo, header, g.UndoSize)
	}
	return s
}

// touch is called before an entry, or an empty place, is changed. live says that the host's is.
func (f *folder) touch(e *entry, live bool) error {
	if err := f.queue(e, live); err != nil || !live {
		return err
	}
	return f.g.step.journal.Flush()
}

// queue is touch without the write to the journal.
func (f *folder) queue(e *entry, live bool) error {
	s, at := f.g.step, dirKey{f, e.Path}
	if live {
		f.g.watcher.expect(f, e.Path)
	}
	if f.Own || e.Path == "." || !isRecorded(&e.Place) {
		return nil
	}
	c := s.changes[at]
	if c == nil && s.bytes > maxChangeBytes {
		if s.cut = true; live && s.journal != nil {
			s.refusals.TooMany = true
			return unix.EDQUOT
		}
		return nil
	}
	var known *file
	if e.mode != 0 {
		known = s.fileOf(&e.stat, true)
	}
	if c == nil {
		c = &change{old: f.describe(e, known), now: known, private: !live, secret: live && e.Sight == policy.Hidden}
		s.changes[at] = c
		s.bytes += changeBytes + len(e.Path)
	}
	if live && !e.isDir() && (c.journaled && c.now != known || known != nil && known.left != e.stamp()) {
		c.mixed = true
	}
	if live && !c.journaled && s.journal != nil {
		c.journaled = true
		s.journal.Add(journal.Record{Op: journal.Found, Folder: f.written, Path: protocol.Text(e.Path), Entry: f.describe(e, known)})
	}
	return nil
}

func (f *folder) describe(e *entry, known *file) *journal.Entry {
	if known == nil {
		return nil
	}
	described := f.treeOf(e).describe(e.Path, &e.stat)
	described.File = known.number
	if e.source == madeUp && e.isLink() {
		described.Link = protocol.Text(e.content)
	}
	return described
}

// fileOf returns the step's record of an inode. found says that it was there before, if the step does not know it.
func (s *step) fileOf(st *stat, found bool) *file {
	known := s.files[st.key]
	if known == nil {
		s.sweep()
		known = &file{key: st.key, size: st.size, left: st.stamp(), written: !found}
		if found && st.isFile() {
			s.numbered++
			known.number = s.numbered
		}
		s.files[st.key] = known
	}
	return known
}

// sweep forgets the files of the step's own making that no path has any more, as when one is saved again and again.
func (s *step) sweep() {
	if len(s.files) < 2*(len(s.changes)+s.numbered)+1024 {
		return
	}
	maps.DeleteFunc(s.files, func(_ key, known *file) bool { return known.number == 0 })
	for _, c := range s.changes {
		if c.now != nil {
			s.files[c.now.key] = c.now
		}
	}
}

// left is called after a change, with what is now at the entry's path, or nil.
func (f *folder) left(e *entry, st *stat) {
	s, at := f.g.step, dirKey{f, e.Path}
	c := s.changes[at]
	if c == nil {
		return
	}
	c.now, c.private = nil, e.source == inLayer || !c.journaled && !f.isLive(e)
	if st != nil {
		c.now = s.fileOf(st, false)
		c.now.written = c.now.written || st.size != c.now.left.size || st.mtime != c.now.left.mtime && e.source != madeUp
		c.now.left = st.stamp()
	}
	if c.journaled && (c.saved || len(s.unsaved) == 0 || s.unsaved[len(s.unsaved)-1] != at) {
		c.saved = false
		if len(s.unsaved) < maxRemembered { // the journal can do without
			s.unsaved = append(s.unsaved, at)
		}
	}
	if st == nil && c.old == nil && !c.mixed { // a temporary file is no change
		s.save(at, c, nil)
		delete(s.changes, at)
		s.bytes -= changeBytes + len(e.Path)
	}
}

// removed is left for an entry that is gone, and has not just moved. A file of the step's own making is forgotten with its last name.
func (f *folder) removed(e *entry) {
	s := f.g.step
	if c := s.changes[dirKey{f, e.Path}]; c != nil && c.now != nil && c.now.number == 0 && e.nlink == 1 {
		defer delete(s.files, c.now.key)
	}
	f.left(e, nil)
}

// save queues the record of how a path was left.
func (s *step) save(at dirKey, c *change, left *journal.Entry) {
	if c.journaled {
		c.saved = true
		s.journal.Add(journal.Record{Op: journal.Left, Folder: at.folder.written, Path: protocol.Text(at.rel), Entry: left, Mixed: c.mixed})
	}
}

// checkpoint lets the journal tell the code's changes from later ones, should the gate be killed before the step ends.
func (s *step) checkpoint() {
	for _, at := range s.unsaved {
		if c := s.changes[at]; c != nil && !c.saved {
			var left *journal.Entry
			if c.now != nil && !c.private {
				left, _ = s.inspect(at, c)
			}
			s.save(at, c, left)
		}
	}
	s.unsaved = s.unsaved[:0]
	_ = s.journal.Checkpoint() // the step's end tries again, and reports it
}

// inspect returns what is at a changed path now, and notes if that is not the code's doing.
func (s *step) inspect(at dirKey, c *change) (*journal.Entry, stat) {
	t := at.folder.host
	if c.private {
		t = at.folder.upper
	}
	st, err := t.stat(at.rel)
	if err != nil || isSpecial(st.mode) {
		c.mixed = c.mixed || c.now != nil && !c.private
		return nil, stat{}
	}
	left := t.describe(at.rel, &st)
	if c.now != nil && c.now.key == st.key {
		left.File = c.now.number
	}
	c.mixed = c.mixed || !st.isDir() && (c.now == nil || c.now.key != st.key || c.now.left != st.stamp())
	return left, st
}

// keep has the journal hold a file's original, unless nothing of it from that offset on is about to change.
func (f *folder) keep(e *entry, from int64) error {
	s := f.g.step
	known := s.files[e.key]
	if known == nil || known.number == 0 || known.kept || from >= known.size || s.journal == nil || !e.isFile() {
		return nil
	}
	err := s.journal.Keep(known.number, min(known.size, e.stored), func(dir *os.File, name string) error {
		if err := f.copyFile(e, int(dir.Fd()), name+".part", min(known.size, e.size)); err != nil {
			_ = unix.Unlinkat(int(dir.Fd()), name+".part", 0) // it may not exist
			return err
		}
		return unix.Renameat(int(dir.Fd()), name+".part", int(dir.Fd()), name)
	})
	known.kept = err == nil
	return err
}

var errNoLink = errors.New("the original must be copied")

// destroy calls do, which takes away the name of the host's entry e. That may be nil. The journal gets the file itself, where it can.
func (f *folder) destroy(e *entry, do func() error) error {
	s := f.g.step
	if e == nil || s.journal == nil || s.files[e.key] == nil {
		return do()
	}
	known, done := s.files[e.key], false
	if known.number != 0 && !known.kept && known.size > 0 && e.nlink == 1 {
		err := s.journal.Keep(known.number, e.stored, func(kept *os.File, keptName string) error {
			if f.host.in(e.Path, func(dir int, name string) error { return unix.Linkat(dir, name, int(kept.Fd()), keptName, 0) }) != nil {
				return errNoLink
			}
			err := do()
			if done = err == nil; !done { // a later write must not reach the original
				_ = unix.Unlinkat(int(kept.Fd()), keptName, 0)
			}
			return err
		})
		if known.kept = done; !errors.Is(err, errNoLink) {
			return err
		}
	}
	if err := f.keep(e, 0); err != nil {
		return err
	}
	return do()
}

// hashOriginal reads a small file that is about to be overwritten, so that giving it the same content is no change.
func (f *folder) hashOriginal(e *entry) {
	const small = 2 << 20
	c := f.g.step.changes[dirKey{f, e.Path}]
	if c == nil || c.old == nil || c.old.SHA256 != "" || c.old.Ino != e.ino || c.now == nil || c.now.written || !e.isFile() || e.size > small {
		return
	}
	if file, err := f.openEntry(e, false); err == nil {
		defer file.Close()
		c.old.SHA256 = (*digest)(nil).sum(file, e.size)
	}
}
