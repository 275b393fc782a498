package mirror

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/sable/sable/internal/state"
	"github.com/sable/sable/internal/wire"
)

const (
	// entryCost is charged for each new entry, so that empty files use up the room too.
	entryCost = 256
	// maxPath bounds a path or a link's target.
	maxPath = 4096
	// maxSize keeps the sum of all sizes that a guest can claim within 64 bits.
	maxSize = 1 << 42
)

var (
	errLocked  = errors.New("it is read-only, hidden or protected")
	errTooMuch = errors.New("the changes pass the disk limit")
	errTooMany = errors.New("the folder is too deep, or has too many entries, to follow all its changes")
	errName    = errors.New("the host cannot have such an entry")
)

// change is an entry that the guest has changed.
type change struct {
	wire.Entry
	folder *folder
	rel    string
	// Of a regular file, once it is fetched.
	data *io.SectionReader
	sum  string
}

func (c *change) deleted() bool { return c.Change == wire.Deleted }
func (c *change) isFile() bool  { return !c.deleted() && c.Mode.IsRegular() }

// growth is what the change would add to the host.
func (c *change) growth() (bytes int64) {
	if agreed := c.folder.agreed[c.rel]; agreed != nil && (c.deleted() || !agreed.info.IsDir() && !c.Mode.IsDir() && c.Change == wire.Modified) {
		bytes -= entryCost
		if !agreed.info.IsDir() {
			bytes -= agreed.info.Size()
		}
	}
	switch {
	case c.deleted():
		return bytes
	case c.isFile():
		return bytes + entryCost + c.Size
	}
	return bytes + entryCost + int64(len(c.Target))
}

// pull takes the guest's changes, other than the echoes of what was just pushed.
// Nothing on the host is touched until all content has arrived, so a guest that
// ends half-way through a rename does not lose the file.
func (m *Mirror) pull(ctx context.Context, pushed map[wire.Text]sent) error {
	type key struct {
		path    wire.Text
		deleted bool
	}
	var changes []*change
	seen := map[key]bool{}
	listed, err := m.guest.Changes(ctx, func(batch []wire.Entry) error {
		for _, e := range batch {
			s, wasPushed := pushed[e.Path]
			// Where a folder and a file changed places, the push has deleted the old one.
			if wasPushed && (s.echoes(&e) || e.Change == wire.Deleted && e.Mode.IsDir() != s.entry.Mode.IsDir()) {
				continue
			}
			if c := m.admit(e); c != nil && !seen[key{c.Path, c.deleted()}] {
				seen[key{c.Path, c.deleted()}], changes = true, append(changes, c)
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	for _, f := range m.folders {
		if listed.Truncated && f.Dir {
			m.miss(f.Guest, wire.Modified, errTooMany)
		}
	}
	changes = m.fit(changes)
	var store spool
	defer store.close()
	whole, err := m.fetch(ctx, changes, &store)
	if err == nil {
		m.apply(changes, whole)
	}
	return err
}

// admit returns nil for an entry that must not reach the host.
func (m *Mirror) admit(e wire.Entry) *change {
	c := &change{Entry: e}
	if c.Change != wire.Created && c.Change != wire.Deleted {
		c.Change = wire.Modified
	}
	// Sockets and pipes are not copied, but one may have replaced a file.
	if c.Mode &= fs.ModeType | fs.ModePerm; !slices.Contains([]fs.FileMode{0, fs.ModeDir, fs.ModeSymlink}, c.Mode.Type()) {
		c.Change = wire.Deleted
	}
	if len(c.Path) > maxPath {
		m.miss(string(c.Path[:maxPath]), c.Change, errName)
		return nil
	}
	for _, f := range m.folders {
		rel, ok := f.find(string(c.Path))
		switch c.folder, c.rel = f, rel; {
		case !ok || c.deleted() && f.agreed[rel] == nil:
		case f.locked(rel):
			delete(f.agreed, rel) // so the next push restores it
			m.miss(string(c.Path), c.Change, errLocked)
		case !nameable(rel) || len(c.Target) > maxPath || f.only != "" && !c.isFile():
			m.miss(string(c.Path), c.Change, errName)
		case c.Size < 0 || c.Size > maxSize:
			m.miss(string(c.Path), c.Change, errTooMuch)
		default:
			return c
		}
	}
	return nil
}

// fit returns the changes for which there is room. If that is not all, it
// leaves out deletions too, since what they would remove may have been moved.
func (m *Mirror) fit(changes []*change) []*change {
	var total int64
	for _, c := range changes {
		total += c.growth()
	}
	if total <= m.room {
		m.room -= total
		return changes
	}
	return slices.DeleteFunc(changes, func(c *change) bool {
		if c.deleted() || c.growth() > m.room {
			m.miss(string(c.Path), c.Change, errTooMuch)
			return true
		}
		m.room -= c.growth()
		return false
	})
}

// fetch gets the content of the files, and reports whether none failed.
func (m *Mirror) fetch(ctx context.Context, changes []*change, store *spool) (whole bool, err error) {
	files := slices.DeleteFunc(slices.Clone(changes), func(c *change) bool { return !c.isFile() })
	if len(files) == 0 {
		return true, nil
	}
	request := &wire.Request{Op: wire.OpFetch}
	for _, c := range files {
		request.Entries = append(request.Entries, wire.Entry{Path: c.Path, Size: c.Size})
	}
	whole = true
	err = m.guest.Exchange(ctx, request, func(conn *wire.Conn) error {
		for _, c := range files {
			start, hash := store.size, sha256.New()
			store.limit = start + c.Size
			size, err := conn.WriteTo(io.MultiWriter(store, hash))
			_, refused := errors.AsType[*wire.Failure](err)
			switch {
			case refused && errors.Is(err, fs.ErrNotExist): // a background job's doing, which the next pull sees
			case refused || err == nil && store.err != nil:
				whole = false
				m.miss(string(c.Path), c.Change, errors.Join(err, store.err))
			case err != nil:
				return err
			default:
				c.data, c.sum = io.NewSectionReader(store.file, start, size), string(hash.Sum(nil))
			}
		}
		return conn.Expect(wire.KindOK, nil)
	})
	return whole, err
}

// spool holds fetched content in a file with no name. After a failure of its
// own it discards what it gets, so that the guest is still heard out.
type spool struct {
	file        *os.File
	size, limit int64
	err         error
}

func (s *spool) Write(p []byte) (int, error) {
	if s.size += int64(len(p)); s.size > s.limit {
		return 0, fmt.Errorf("%w: a file is larger than it was listed", wire.ErrProtocol)
	}
	if s.file == nil && s.err == nil {
		var dir string
		if dir, s.err = state.Dir("spool"); s.err == nil {
			s.file, s.err = os.CreateTemp(dir, "")
		}
		if s.err == nil {
			_ = os.Remove(s.file.Name()) // Windows lets it go only once it is closed
		}
	}
	if s.err == nil {
		_, s.err = s.file.Write(p)
	}
	return len(p), nil
}

func (s *spool) close() {
	if s.file != nil {
		s.file.Close()
		_ = os.Remove(s.file.Name())
	}
}
