package review

import (
	"cmp"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/host/undo"
	"github.com/sable/sable/internal/workspace/journal"
)

// history is what some steps of one sandbox did to each path.
type history struct {
	steps   []*pastStep // the oldest first
	folders []Folder    // of all of them
	trails  []*trail    // a folder before what it holds
}

// pastStep is a step that is no longer being written.
type pastStep struct {
	undo.Step
	*journal.Header
	index  int
	killed time.Time // if it has no end: no change of its is later than this
	marks  []*mark
	leftAs map[int][]*mark // by the File of what was left
}

// trail is what the steps did to one path.
type trail struct {
	path  Name
	marks []*mark // the oldest first
}

// mark is what one step did to one path.
type mark struct {
	step           *pastStep
	trail          *trail
	found          journal.Record
	left           *journal.Entry
	hasLeft, mixed bool
}

func (t *trail) original() *journal.Entry { return t.marks[0].found.Entry }
func (t *trail) last() *mark              { return t.marks[len(t.marks)-1] }

// maxHistory bounds the memory that logs can cost. A mark takes about markCost and its texts.
const (
	maxHistory = 4 << 30
	markCost   = 1 << 10
)

var errLongHistory = errors.New("they are too many to read at once")

// readHistory leaves out the steps that are open, and those that have just been evicted.
func readHistory(id string, steps []undo.Step) (*history, error) {
	r := &historyReader{byHostPath: map[string]*trail{}}
	for _, step := range steps {
		if err := r.read(step); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, errdefs.Unavailablef("cannot read the changes that %s made at %s: %w; name one call at a time, or drop them all with `sable changes discard --originals %[1]s`",
				id, step.Began.Format(time.DateTime+"Z"), err)
		}
	}
	keys := make(map[*trail]string, len(r.trails))
	for _, t := range r.trails {
		keys[t] = strings.ReplaceAll(string(t.path), "/", "\x00")
	}
	slices.SortFunc(r.trails, func(a, b *trail) int { return cmp.Compare(keys[a], keys[b]) })
	for _, t := range r.trails {
		// A path of one folder could lie, in the sandbox, where another is mounted.
		first := t.marks[0]
		if i, _ := locate(r.folders, t.path); i < 0 || string(r.folders[i].Host) != string(first.step.Folders[first.found.Folder].Host) {
			return nil, errdefs.Unavailablef("cannot read the changes of %s: %w; drop them with `sable changes discard --originals %[1]s`", id, journal.ErrDamaged)
		}
	}
	return &r.history, nil
}

type historyReader struct {
	history
	byHostPath map[string]*trail // folders may overlap
	cost       int64
}

func (r *historyReader) read(stored undo.Step) error {
	log, err := journal.OpenLog(stored.Dir)
	if err != nil {
		return err
	}
	defer log.Close()
	if log.Writing {
		return nil
	}
	step := &pastStep{Step: stored, index: len(r.steps)}
	if !log.Ended {
		step.killed = log.Modified.Add(journal.Slack)
	}
	step.Header, err = log.Read(func(h *journal.Header, record journal.Record) error {
		return r.add(step, h.Folders[record.Folder], record)
	})
	if err == nil {
		r.steps = append(r.steps, step)
	}
	return err
}

func (r *historyReader) add(step *pastStep, in journal.Folder, record journal.Record) error {
	f := Folder{Host: Name(in.Host), Guest: Name(in.Guest), File: in.File}
	if record.Path == "." { // the folder itself is the user's, and no change is ever made to it
		return nil
	}
	hostPath := filepath.Join(f.root(), string(record.Path))
	t := r.byHostPath[hostPath]
	seen := t != nil && t.last().step == step
	if record.Op == journal.Left && seen {
		m := t.last()
		m.left, m.hasLeft, m.mixed = record.Entry, true, m.mixed || record.Mixed
	}
	if record.Op == journal.Left || seen {
		return nil
	}
	if r.cost += markCost + 4*int64(len(hostPath)); record.Entry != nil {
		r.cost += 2 * int64(len(record.Entry.Link))
	}
	if r.cost > maxHistory {
		return errLongHistory
	}
	if t == nil {
		if !slices.ContainsFunc(r.folders, func(known Folder) bool { return known.Guest == f.Guest }) {
			r.folders = append(r.folders, f)
		}
		t = &trail{path: f.Path(string(record.Path))}
		r.byHostPath[hostPath], r.trails = t, append(r.trails, t)
	}
	m := &mark{step: step, trail: t, found: record}
	t.marks, step.marks = append(t.marks, m), append(step.marks, m)
	return nil
}

// leftWith returns the marks at whose paths the step left the file of that number.
func (s *pastStep) leftWith(file int) []*mark {
	if s.leftAs == nil {
		s.leftAs = map[int][]*mark{}
		for _, m := range s.marks {
			if m.left != nil && m.left.File != 0 && !m.mixed {
				s.leftAs[m.left.File] = append(s.leftAs[m.left.File], m)
			}
		}
	}
	return s.leftAs[file]
}

// infer finds out from the host how a step that was killed left its paths, and returns the records that its log lacks.
// An entry that was changed after the kill is someone else's.
func (s *pastStep) infer(h *host) (lacking []journal.Record) {
	if s.killed.IsZero() {
		return nil
	}
	files := map[uint64]int{}
	for _, m := range s.marks {
		if e := m.found.Entry; e != nil && e.Ino != 0 {
			files[e.Ino] = e.File
		}
	}
	for _, m := range s.marks {
		now, err := h.journalEntry(m.trail.path)
		late := err != nil || now != nil && cmp.Or(now.CTime, now.MTime) > s.killed.UnixNano()
		if now != nil && now.Mode.IsDir() && (m.found.Entry == nil || !m.found.Entry.Mode.IsDir()) {
			late = false // its times move with what it holds, and it is removed only if it is empty
		}
		if m.hasLeft && (late || sameVersion(m.left, now) && sameBits(m.left, now)) {
			continue
		}
		if now != nil && now.Mode.IsRegular() {
			now.File = files[now.Ino]
		}
		m.left, m.hasLeft, m.mixed = now, true, m.mixed || late
		lacking = append(lacking, journal.Record{Op: journal.Left, Folder: m.found.Folder, Path: m.found.Path, Entry: now, Mixed: m.mixed})
	}
	return lacking
}

// journalEntry describes the entry at p, which is nil if there is none.
func (h *host) journalEntry(p Name) (*journal.Entry, error) {
	if w, _ := h.walker(p); w == nil {
		return nil, errFolderGone
	}
	at, err := h.find(p)
	if absent(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return journalEntry(at, nil)
}

// sameVersion reports whether two entries have the same type and content. A file that was not read is known by its size and
// modification time, and not by its inode, which a file that an undo has put back no longer has.
func sameVersion(a, b *journal.Entry) bool {
	switch {
	case a == nil || b == nil:
		return a == b
	case a.Mode.Type() != b.Mode.Type():
		return false
	case !a.Mode.IsRegular():
		return a.Link == b.Link
	case a.Size != b.Size:
		return false
	case a.SHA256 != "" && b.SHA256 != "":
		return a.SHA256 == b.SHA256
	}
	return a.MTime == b.MTime
}

// sameBits compares the modes of two entries that are the same version.
func sameBits(a, b *journal.Entry) bool {
	return a == nil || a.Mode.Type() == fs.ModeSymlink || sameMode(a.Mode&keptBits, b.Mode&keptBits)
}

// entryOf is e as a Change has it.
func entryOf(e *journal.Entry) *Entry {
	switch {
	case e == nil:
		return nil
	case e.Mode.Type() == fs.ModeSymlink:
		return &Entry{Mode: fs.ModeSymlink, Link: Name(e.Link)}
	case !e.Mode.IsRegular():
		return &Entry{Mode: e.Mode & keptBits}
	}
	return &Entry{Mode: e.Mode & keptBits, Size: e.Size, SHA256: e.SHA256, MTime: e.MTime}
}

// versions returns the states in which the steps left the path, but for those that have someone else's work in them.
func (t *trail) versions() (own []*journal.Entry) {
	for i, m := range t.marks {
		follows := func(e *journal.Entry) bool {
			found := m.found.Entry
			return sameVersion(e, found) && (sameBits(e, found) || e.Mode.IsDir())
		}
		if m.hasLeft && !m.mixed && (i == 0 || follows(t.original()) || slices.ContainsFunc(own, follows)) {
			own = append(own, m.left)
		}
	}
	return own
}

// changed reports whether the steps, taken together, made a difference other than to the times of a folder.
func (t *trail) changed() bool {
	was, is := t.original(), t.last().left
	if !t.last().hasLeft || !sameVersion(was, is) || !sameBits(was, is) {
		return true
	}
	return was != nil && was.Mode.IsRegular() && was.Ino != is.Ino && (was.SHA256 == "" || is.SHA256 == "")
}
