package review

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sable/sable/internal/base/statedir"
	"github.com/sable/sable/internal/host/undo"
	"github.com/sable/sable/internal/workspace/journal"
	"github.com/sable/sable/internal/workspace/policy"
)

// Origin says whose changes an Intake takes, and where they are to go.
type Origin struct {
	Sandbox, Tenant string
	Folders         []Folder
	// Draft is the sandbox's, if it has one. Under review, some of Folders are its views.
	Draft *Draft
	// Unlisted keeps the set from `sable changes`, for folders that are Sable's own and end with the sandbox.
	Unlisted bool
	// Journal, if not nil, gets a step for each copy-back that changes something.
	Journal *undo.Journal
}

// Intake is the set through which the changes to a sandbox's copied folders reach the host.
// Each copy-back goes through its methods in this order:
//
//	Open, Note, Store for each file, Apply, Close
//
// The set is on the disk from Note on, so that `sable changes` can finish a copy-back
// that was killed. Between copy-backs it exists only while it has changes that were
// refused, and a person may apply or discard those. It is not safe for concurrent use.
type Intake struct {
	set      Set
	unlisted bool
	since    time.Time    // the end of the last Apply
	views    map[int]bool // the folders that are a Draft's copies
	journal  *undo.Journal
	calls    []string // see For

	blobs    *os.Root
	lastBlob int
	noted    map[int]bool // the Blob of each change in the manifest that is on the disk
	stored   map[int]bool
	unsynced []*Change
	durable  bool // the set has outlasted a copy-back, so what is written to it is synced
}

// NewIntake touches no file.
func NewIntake(from Origin) *Intake {
	h := newHeader(from.Sandbox, from.Tenant)
	h.View, h.Folders = CopyBack, slices.Clone(from.Folders)
	id, first := from.Sandbox, max(slices.IndexFunc(h.Folders, Folder.isWorkspace), 0)
	views := map[int]bool{}
	if d := from.Draft; d != nil {
		d.mu.Lock()
		if d.set.running != nil { // the draft must not take temporary files for the code's
			id, h.Temp = id+copyBackSuffix, d.set.Temp+"-"+from.Sandbox
		}
		for _, f := range d.set.Folders {
			if i := slices.IndexFunc(h.Folders, func(own Folder) bool { return own.Guest == f.Guest }); i >= 0 && f.Reviewed && d.set.View == Copy {
				h.Folders[i], views[i] = f, true // the copy is gone by the time a person applies these
			}
		}
		d.mu.Unlock()
	}
	h.Workspace = h.Folders[first].Host
	return &Intake{set: Set{header: h, id: id}, since: time.Now(), views: views, unlisted: from.Unlisted, journal: from.Journal, stored: map[int]bool{}}
}

// ID names the set in `sable changes`.
func (in *Intake) ID() string { return in.set.id }

// IsTemporary reports whether a name in the host's folder is one under which an entry is staged.
func (in *Intake) IsTemporary(name string) bool { return strings.HasPrefix(name, in.set.Temp) }

// AsidePath is a free path for a change whose own path is needed for a newer one.
func (in *Intake) AsidePath(c *Change) Name { return c.Path + Name(in.set.asideSuffix(c)) }

// Open locks the set, and returns the Blob of each change that a person has applied or discarded since Close.
func (in *Intake) Open() (gone map[int]bool, err error) {
	store, err := statedir.Dir("changes")
	if err != nil {
		return nil, err
	}
	if err := in.lock(filepath.Join(store, in.set.id)); err != nil {
		in.unlock()
		return nil, err
	}
	var found manifest
	if _, err := in.set.dir.Lstat(headerFile); err == nil || in.unlisted {
		if err := load(in.set.dir, changesFile, &found); err != nil && !errors.Is(err, fs.ErrNotExist) {
			in.unlock()
			return nil, err
		}
	}
	in.set.Applying = found.Applying
	gone, in.noted = in.noted, map[int]bool{}
	staged := map[int]bool{}
	for _, c := range found.Changes {
		delete(gone, c.Blob)
		in.noted[c.Blob], staged[c.Blob] = true, c.Staged
	}
	for _, c := range in.set.Changes {
		c.Staged = c.Staged || staged[c.Blob] // a person's apply may have left it so
	}
	for blob := range gone {
		delete(in.stored, blob)
	}
	if len(found.Changes) == 0 {
		in.durable, in.set.Made = false, nil
	}
	return gone, nil
}

func (in *Intake) lock(dir string) (err error) {
	s := &in.set
	if s.command == nil {
		if s.command, err = lockCommand(dir); err != nil {
			return err
		}
	}
	if s.dir, err = os.OpenRoot(dir); err != nil {
		return err
	}
	if err := s.dir.MkdirAll(blobsDir, 0o700); err != nil {
		return err
	}
	in.blobs, err = s.dir.OpenRoot(blobsDir)
	return err
}

func (in *Intake) unlock() {
	if in.blobs != nil {
		in.blobs.Close()
	}
	// An unlisted set has no header, so only its lock keeps a listing from sweeping it away.
	var kept *os.File
	if in.unlisted && len(in.noted) > 0 {
		kept, in.set.command = in.set.command, nil
	}
	in.set.Close()
	in.set.command = kept
}

// Note writes down all the changes that are pending, before any content is fetched.
// unseen is the manifest's Unseen.
func (in *Intake) Note(changes []*Change, unseen int) error {
	s := &in.set
	byContent := map[string]*Change{}
	for _, c := range s.Changes {
		if in.stored[c.Blob] {
			byContent[c.New.SHA256] = c
		}
	}
	in.list(changes)
	s.Unseen = unseen
	for _, c := range s.Changes {
		if c.Blob != 0 {
			continue
		}
		in.lastBlob++
		c.Blob = in.lastBlob
		// The code may have moved a file that is pending, whose change the new manifest no longer has.
		if c.New.isFile() && byContent[c.New.SHA256] != nil && byContent[c.New.SHA256].New.Size == c.New.Size {
			in.stored[c.Blob] = in.blobs.Link(byContent[c.New.SHA256].blob("new"), c.blob("new")) == nil
		}
	}
	return in.save(true)
}

// list sets the changes, each folder just before what it holds.
func (in *Intake) list(changes []*Change) {
	keys := make(map[*Change]string, len(changes))
	for _, c := range changes {
		keys[c] = strings.ReplaceAll(string(c.Path), "/", "\x00")
	}
	in.set.Changes = slices.SortedFunc(slices.Values(changes), func(a, b *Change) int { return cmp.Compare(keys[a], keys[b]) })
}

// save writes the manifest, and then the header that makes the set visible. Until the
// set has to outlast its copy-back, they need only survive a kill, and are not synced.
func (in *Intake) save(applying bool) error {
	s := &in.set
	saved := s.manifest
	saved.Applying = applying
	if err := write(s.dir, changesFile, &saved, in.durable); err != nil {
		return err
	}
	if _, err := s.dir.Lstat(headerFile); err != nil && !in.unlisted {
		s.Created = time.Now().UTC()
		if err := write(s.dir, headerFile, &s.header, in.durable); err != nil {
			return err
		}
	}
	in.noted = make(map[int]bool, len(s.Changes))
	for _, c := range s.Changes {
		in.noted[c.Blob] = true
	}
	return nil
}

// Lists reports whether `sable changes` lists c.
func (in *Intake) Lists(c *Change) bool { return in.noted[c.Blob] && !in.unlisted }

// Has reports whether the set holds all that the code made of c.
func (in *Intake) Has(c *Change) bool {
	return in.noted[c.Blob] && (!c.New.isFile() || in.stored[c.Blob])
}

// Store keeps what fill writes as the content of c's file, and sets its size and SHA-256.
// fill is always called, and its writer never fails, so that a stream can be read to its end.
// fill's error is returned first.
func (in *Intake) Store(c *Change, fill func(io.Writer) error) (fillErr, storeErr error) {
	const part = "part"
	var file *os.File
	if storeErr = beforeWrite(true); storeErr == nil {
		file, storeErr = in.blobs.OpenFile(part, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	}
	out, hash := &stickyWriter{to: file, err: storeErr}, sha256.New()
	fillErr = fill(io.MultiWriter(out, hash))
	storeErr = out.err
	if file != nil {
		storeErr = errors.Join(storeErr, file.Close(), beforeWrite(true))
	}
	if fillErr == nil {
		c.New.Size, c.New.SHA256 = out.size, hex.EncodeToString(hash.Sum(nil))
	}
	if fillErr == nil && storeErr == nil {
		storeErr = in.blobs.Rename(part, c.blob("new"))
	}
	if fillErr != nil || storeErr != nil {
		_ = in.blobs.Remove(part) // it may not exist
		return fillErr, storeErr
	}
	in.stored[c.Blob], in.unsynced = true, append(in.unsynced, c)
	return nil, nil
}

// stickyWriter keeps its first error, and discards from then on.
type stickyWriter struct {
	to   io.Writer
	size int64
	err  error
}

func (w *stickyWriter) Write(p []byte) (int, error) {
	w.size += int64(len(p))
	if w.err == nil {
		_, w.err = w.to.Write(p)
	}
	return len(p), nil
}

// Apply carries out the changes that were noted last, in the open folders that match Origin.Folders.
// It skips those in refused, and adds to that. It returns the host's entry for each
// change that the host now has, which is nil for a deletion. The caller has flagged the changes with FlagAt,
// and left out those that are not Carried. Those that wait for a person are refused with ErrHeld.
func (in *Intake) Apply(ctx context.Context, roots []*os.Root, refused map[*Change]error) (map[*Change]fs.FileInfo, error) {
	s := &in.set
	h, err := newHost(s.Folders, func(i int) (*os.Root, error) { return roots[i].OpenRoot(".") })
	if err != nil {
		return nil, err
	}
	a, err := s.newApplier(h)
	if err != nil {
		return nil, err
	}
	defer a.close()
	a.refused, a.unseen, a.beside = refused, s.Unseen, true
	a.judge, a.since = in.newJudge(h), in.since
	defer func() { in.since = time.Now() }()
	for _, c := range s.Changes {
		a.judge.place(c)
		// In a Draft's copy all waits anyway.
		if i, _ := locate(s.Folders, c.Path); c.Waits() && !in.views[i] && refused[c] == nil {
			refused[c] = ErrHeld
		}
	}
	if err := in.secureHeld(refused); err != nil {
		return nil, err
	}
	// If the set goes and no old entry does, a power cut costs no more than in a mounted folder.
	a.lazy = !in.durable && !slices.ContainsFunc(s.Changes, func(c *Change) bool { return c.Old != nil })
	if err := errors.Join(a.recover(), a.prepare(s.Changes)); err != nil {
		return nil, err
	}
	// This adds the folders to be made and the files' true hashes. If the disk is full, the first note serves.
	_ = in.save(true)
	if !in.unlisted {
		defer a.record(in.journal, journal.Header{Calls: in.calls}, in.views)()
	}
	a.run(ctx, s.Changes)
	s.Applying = false
	return a.applied, a.sync()
}

// newJudge judges the folders that are written to. In a Draft's copy nothing is hidden, though its changes are stored for the real folder.
func (in *Intake) newJudge(h *host) *judge {
	j := in.set.newJudge(h, false)
	for i := range in.views {
		config := in.set.rules(h.folders[i])
		config.Hide, config.Hidden, config.Redact = nil, nil, false
		j.policies[i] = policy.New(config, j.seen(i))
	}
	return j
}

// secureHeld gets the changes that wait onto the disk, if a file that they may have been made from is about to go.
func (in *Intake) secureHeld(refused map[*Change]error) error {
	s := &in.set
	waits := func(c *Change) bool { return errors.Is(refused[c], ErrHeld) }
	if !slices.ContainsFunc(in.unsynced, waits) || !slices.ContainsFunc(s.Changes, func(c *Change) bool { return c.Old.isFile() && refused[c] == nil }) {
		return nil
	}
	return errors.Join(in.syncStored(waits), in.save(true))
}

// syncStored syncs the header and some of the stored contents. From then on the set is durable.
func (in *Intake) syncStored(wanted func(*Change) bool) (err error) {
	var flush flusher
	for _, c := range in.unsynced {
		if wanted(c) {
			err = errors.Join(err, flush.sync(in.blobs, c.blob("new")))
		}
	}
	if len(in.unsynced) > 0 {
		err = errors.Join(err, flush.finish(in.blobs), syncFolder(in.blobs))
	}
	if !in.durable && !in.unlisted && len(in.noted) > 0 {
		err = errors.Join(err, syncFile(in.set.dir, headerFile))
	}
	in.unsynced, in.durable = slices.DeleteFunc(in.unsynced, wanted), true
	return err
}

// Close keeps the changes that are left and unlocks the set. With none left, it removes the set.
// interrupted says that the copy-back did not get to its end.
func (in *Intake) Close(left []*Change, interrupted bool) error {
	s := &in.set
	defer in.unlock()
	in.list(left)
	if len(left) == 0 {
		in.noted, in.unsynced, s.Made = nil, nil, nil
		clear(in.stored)
		if in.durable && !in.unlisted {
			return s.settle()
		}
		return s.eraseUnsynced()
	}
	// The contents that are no longer needed go first, since the manifest may need their room.
	needed := map[string]bool{}
	for _, c := range left {
		needed[c.blob("new")] = true
	}
	names, err := namesIn(in.blobs)
	for _, name := range names {
		if !needed[name] {
			err = errors.Join(err, in.blobs.Remove(name))
		}
	}
	err = errors.Join(err, in.syncStored(func(c *Change) bool { return needed[c.blob("new")] }))
	in.unsynced = nil
	return errors.Join(in.save(interrupted || s.Applying), err)
}

// Release ends an Open that was only to learn what a person has done.
func (in *Intake) Release() {
	if len(in.noted) == 0 {
		_ = in.set.eraseUnsynced() // Open has made its folder; a later listing sweeps what stays
	}
	in.unlock()
}

// Drop removes an unlisted set, once its sandbox has ended.
func (in *Intake) Drop() {
	if !in.unlisted || !in.durable {
		return
	}
	if _, err := in.Open(); err == nil {
		_ = in.Close(nil, false) // a later listing sweeps what stays
	}
}
