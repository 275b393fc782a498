package auditlog

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/statedir"
)

const (
	// A commit stops growing at these, and Append then waits. They bound both
	// memory and the time for which other processes are locked out.
	commitBytes   = 4 << 20
	commitEntries = 1024

	// A process that finds the log unused reads the whole write-ahead log, so
	// that is kept short. A writer that has made busyCommits commits is a
	// server, and lets it grow so that hardly one run in five hundred waits for a sync.
	shortWALPages = 256
	longWALPages  = 8192
	busyCommits   = 32
	// longWALRoom is the free space that a long write-ahead log needs. With its reserve and
	// its copy in the database it takes three times its size, the last third all at once.
	longWALRoom = 8 * longWALPages * 4096
)

// Writer appends to a log. It is safe for concurrent use, and entries that
// arrive while a commit is under way share the next one.
type Writer struct {
	dir string

	opened  chan struct{} // closed once openErr is set
	openErr error
	stopped chan struct{} // closed once stopErr is set
	stopErr error

	mu      sync.Mutex
	changed *sync.Cond
	next    *Commit
	closed  bool
	written map[string]int64 // by tenant

	// Only the loop uses these.
	to      *appender
	file    os.FileInfo
	commits int
	longWAL bool
}

// Commit is a group of entries that reach the log together or not at all.
type Commit struct {
	entries []pending
	size    int
	done    chan struct{}
	err     error
}

// Wait returns nil once the entries would survive the death of this process.
func (c *Commit) Wait() error {
	<-c.done
	return c.err
}

func failedCommit(err error) *Commit {
	c := &Commit{done: make(chan struct{}), err: err}
	close(c.done)
	return c
}

// NewWriter opens or creates the log in dir, in the background.
func NewWriter(dir string) *Writer {
	w := &Writer{dir: dir, opened: make(chan struct{}), stopped: make(chan struct{}), written: map[string]int64{}}
	w.changed = sync.NewCond(&w.mu)
	go w.loop()
	return w
}

// Ready waits for the first attempt to open the log. After a failure each
// commit tries again, so a writer outlives a full disk.
func (w *Writer) Ready() error {
	<-w.opened
	return w.openErr
}

// Append queues entries, in order and for one commit. It blocks only while
// the queue is full. The caller must not change the entries' bytes afterwards.
func (w *Writer) Append(entries ...Entry) *Commit {
	ready := make([]pending, len(entries))
	size := 0
	for i, e := range entries {
		if err := e.Validate(); err != nil {
			return failedCommit(err)
		}
		ready[i] = pending{e, e.sums()}
		size += e.size()
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	for !w.closed && w.next != nil && (w.next.size >= commitBytes || len(w.next.entries) >= commitEntries) {
		w.changed.Wait()
	}
	if w.closed {
		return failedCommit(errdefs.Unavailablef("the audit log is closed"))
	}
	if w.next == nil {
		w.next = &Commit{done: make(chan struct{})}
		w.changed.Broadcast()
	}
	w.next.entries = append(w.next.entries, ready...)
	w.next.size += size
	return w.next
}

// Written returns about how many bytes of disk the entries of a tenant have taken.
func (w *Writer) Written(tenant string) int64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.written[tenant]
}

func (w *Writer) count(entries []pending) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, e := range entries {
		w.written[e.Tenant] += int64(e.size() + recordOverhead)
	}
}

// Close commits what is queued and releases the log. It may be called again.
func (w *Writer) Close() error {
	w.mu.Lock()
	w.closed = true
	w.changed.Broadcast()
	w.mu.Unlock()
	<-w.stopped
	return w.stopErr
}

func (w *Writer) loop() {
	defer close(w.stopped)
	w.openErr = explain("open", w.dir, w.open())
	close(w.opened)
	for c := w.take(); c != nil; c = w.take() {
		c.err = explain("write", w.dir, w.commit(c))
		if c.err == nil {
			w.count(c.entries)
		}
		c.entries = nil
		close(c.done)
	}
	switch {
	case w.to == nil:
	case w.commits < busyCommits:
		w.stopErr = explain("close", w.dir, w.to.closeQuickly())
	default:
		w.stopErr = explain("close", w.dir, w.to.close())
	}
}

// take waits for the next commit. It returns nil when the writer is closed
// and has none left.
func (w *Writer) take() *Commit {
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.next == nil && !w.closed {
		w.changed.Wait()
	}
	c := w.next
	w.next = nil
	w.changed.Broadcast()
	return c
}

// open makes sure that w.to is the log that is now in the folder. Without the
// check, a server would go on writing to a log that had been deleted.
func (w *Writer) open() error {
	path := filepath.Join(w.dir, dbFile)
	if w.to != nil {
		if info, err := os.Stat(path); err == nil && os.SameFile(info, w.file) {
			return nil
		}
		w.to.close()
		w.to = nil
	}
	to, err := openAppender(w.dir)
	if err != nil {
		return err
	}
	if w.file, err = os.Stat(path); err == nil {
		err = to.exec("PRAGMA synchronous = NORMAL;" + walSettings(shortWALPages))
	}
	if err != nil {
		to.close()
		return err
	}
	w.to, w.commits, w.longWAL = to, 0, false
	return nil
}

func walSettings(pages int) string {
	return fmt.Sprintf("PRAGMA wal_autocheckpoint = %d; PRAGMA journal_size_limit = %d", pages, 2*pages*4096)
}

// fitWAL lets a busy writer's write-ahead log grow, for as long as the disk has room to spare.
func (w *Writer) fitWAL() error {
	if w.commits < busyCommits {
		return nil
	}
	space, err := statedir.SpaceOf(w.dir)
	long := err != nil || space.Total == 0 || space.Free >= longWALRoom
	if long == w.longWAL {
		return nil
	}
	w.longWAL = long
	if long {
		return w.to.exec(walSettings(longWALPages) + "; PRAGMA cache_size = -16384")
	}
	return w.to.exec(walSettings(shortWALPages))
}

func (w *Writer) commit(c *Commit) error {
	if err := w.open(); err != nil {
		return err
	}
	w.commits++
	if err := w.fitWAL(); err != nil {
		return err
	}
	return w.to.update(func(head *Checkpoint) error {
		if err := growReserve(w.dir, c.size+len(c.entries)*recordOverhead); err != nil {
			return err
		}
		return w.to.insert(head, c.entries)
	})
}
