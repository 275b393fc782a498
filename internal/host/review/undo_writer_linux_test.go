package review_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/sable/sable/internal/host/review"
	"github.com/sable/sable/internal/host/undo"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/workspace/journal"
)

// writer edits a folder and journals that as the format asks of a gate, with no sandbox. So a test can end a step in any way.
type writer struct {
	t       failer
	id, dir string
	store   *undo.Journal
	hashes  bool // Left records have SHA-256s

	step  *journal.Step
	found map[string]bool
	files map[uint64]*journal.Entry // those that were there before the step and still are, by inode
	fresh map[uint64]bool
	kept  map[int]bool
	count int
}

var lastID int

func newID() string {
	lastID++
	return fmt.Sprintf("%08x-%x", lastID, time.Now().UnixNano())
}

func newWriter(t failer, dir string) *writer {
	w := &writer{t: t, id: newID(), dir: dir}
	var err error
	w.store, err = undo.Open(w.id, 0)
	must(t, err)
	return w
}

func (w *writer) begin() (call string) {
	call = newID()
	w.step = w.store.Begin(journal.Header{Sandbox: w.id, Calls: []string{call}, Folders: []journal.Folder{{Host: protocol.Text(w.dir), Guest: "/workspace"}}})
	w.found, w.files, w.fresh, w.kept = map[string]bool{}, map[uint64]*journal.Entry{}, map[uint64]bool{}, map[int]bool{}
	return call
}

func (w *writer) at(rel string) string { return filepath.Join(w.dir, rel) }

func (w *writer) entry(rel string) *journal.Entry {
	info, err := os.Lstat(w.at(rel))
	if err != nil {
		return nil
	}
	st := info.Sys().(*syscall.Stat_t)
	link, _ := os.Readlink(w.at(rel))
	e := &journal.Entry{Mode: info.Mode(), Link: protocol.Text(link), Ino: st.Ino, MTime: st.Mtim.Nano(), CTime: st.Ctim.Nano(), UID: int(st.Uid), GID: int(st.Gid)}
	if e.Mode.IsRegular() {
		e.Size = info.Size()
		if known := w.files[e.Ino]; known != nil {
			e.File = known.File
		}
	}
	return e
}

func (w *writer) find(rel string) {
	if w.found[rel] {
		return
	}
	e := w.entry(rel)
	if e != nil && e.Mode.IsRegular() && e.File == 0 && !w.fresh[e.Ino] {
		w.count++
		e.File, w.files[e.Ino] = w.count, e
	}
	w.found[rel] = true
	w.step.Add(journal.Record{Op: journal.Found, Path: protocol.Text(rel), Entry: e})
	must(w.t, w.step.Flush())
}

// destroy keeps the original at rel, which is about to be overwritten or to lose its name.
func (w *writer) destroy(rel string) {
	w.find(rel)
	e := w.entry(rel)
	if e == nil || e.File == 0 {
		return
	}
	if !w.kept[e.File] {
		data, err := os.ReadFile(w.at(rel))
		must(w.t, err)
		must(w.t, w.step.Keep(e.File, e.Size, func(dir *os.File, name string) error {
			return os.WriteFile(filepath.Join(dir.Name(), name), data, 0o600)
		}))
	}
	w.kept[e.File] = true
	delete(w.files, e.Ino) // its number may be used again
}

// The edits fail as the system calls do, and the journal has to bear that.

func (w *writer) write(rel, data string) {
	w.destroy(rel)
	w.add(rel, data, os.O_TRUNC)
}

func (w *writer) add(rel, data string, flag int) {
	w.find(rel)
	if f, err := os.OpenFile(w.at(rel), os.O_WRONLY|os.O_CREATE|syscall.O_NOFOLLOW|flag, 0o644); err == nil {
		_, _ = f.WriteString(data)
		f.Close()
		w.fresh[w.entry(rel).Ino] = true
	}
}

func (w *writer) beneath(rel string) (all []string) {
	_ = filepath.WalkDir(w.at(rel), func(p string, _ fs.DirEntry, err error) error {
		if err == nil {
			all = append(all, strings.TrimPrefix(strings.TrimPrefix(p, w.dir), "/"))
		}
		return nil
	})
	return all
}

func (w *writer) remove(rel string) {
	for _, each := range w.beneath(rel) {
		w.destroy(each)
	}
	must(w.t, os.RemoveAll(w.at(rel)))
}

func (w *writer) rename(from, to string) {
	if from == to || strings.HasPrefix(to, from+"/") || strings.HasPrefix(from, to+"/") {
		return
	}
	w.remove(to)
	for _, each := range w.beneath(from) {
		w.find(each)
		w.find(to + each[len(from):])
	}
	must(w.t, os.Rename(w.at(from), w.at(to)))
}

func (w *writer) change(rel string, do func(string) error) {
	w.find(rel)
	_ = do(w.at(rel))
}

// end closes the step. If killed, it cuts the log off in the first record that comes after the last change.
func (w *writer) end(killed bool) {
	if len(w.found) == 0 {
		return
	}
	must(w.t, w.step.Flush())
	kept, err := undo.Of(w.id)
	must(w.t, err)
	log := filepath.Join(kept.Steps[len(kept.Steps)-1].Dir, journal.LogName)
	before, err := os.Stat(log)
	must(w.t, err)
	for rel := range w.found {
		e := w.entry(rel)
		if data, err := os.ReadFile(w.at(rel)); err == nil && w.hashes && e.Mode.IsRegular() {
			e.SHA256 = fmt.Sprintf("%x", sha256.Sum256(data))
		}
		w.step.Add(journal.Record{Op: journal.Left, Path: protocol.Text(rel), Entry: e})
	}
	bytes, err := w.step.Close()
	must(w.t, err)
	if killed {
		must(w.t, os.Truncate(log, before.Size()+9))
	} else {
		w.store.Added(bytes)
	}
}

// call makes one whole step.
func (w *writer) call(edits func()) (id string) {
	id = w.begin()
	edits()
	w.end(false)
	return id
}

func tryUndo(ctx context.Context, keeping review.Keeping, id string, paths ...string) (*review.UndoReport, error) {
	steps, err := review.FindSteps(id)
	if err != nil {
		return nil, err
	}
	keeping.Calls = []string{newID()}
	return review.Undo(keeping.Context(ctx), steps, paths, unrecorded)
}

// undone returns the id of the undo, and the reasons for what it refused, by path.
func undone(t failer, id string, paths ...string) (string, map[string]string) {
	t.Helper()
	report, err := tryUndo(context.Background(), review.Keeping{}, id, paths...)
	must(t, err)
	refused := map[string]string{}
	for c, why := range report.Refused {
		refused[string(c.Path)] = why.Error()
	}
	return report.ID, refused
}

func undoAll(t failer, id string, paths ...string) string {
	t.Helper()
	redo, refused := undone(t, id, paths...)
	same(t, "refused", refused, nothing)
	return redo
}
