package filesync

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/host/review"
	"github.com/sable/sable/internal/host/safefs"
	"github.com/sable/sable/internal/protocol"
)

// sent is an entry on its way to the guest.
type sent struct {
	folder *folder
	rel    string
	entry  protocol.Entry
	record *record // nil if it is gone
	failed bool    // the guest could not store it
}

// markPartial marks a file of which the guest may have only a part. It is pushed again, and
// until then a change that the guest reports is a conflict, so that the part cannot replace the whole.
func (s *sent) markPartial() {
	if s.record != nil && s.record.mode.IsRegular() {
		s.folder.agreed[s.rel] = &record{info: s.record.info, mode: s.record.mode, substitute: s.record.substitute, stale: true}
	}
}

// push sends the host's changes.
func (m *Syncer) push(ctx context.Context, updates []update) error {
	all := map[protocol.Text]sent{}
	var refused []protocol.Refused
	err := m.guest.Exchange(ctx, &protocol.Request{Op: protocol.OpPush}, func(conn *protocol.Conn) error {
		p := pusher{syncer: m, conn: conn, all: all, buf: make([]byte, protocol.Chunk)}
		for _, f := range m.folders {
			if err := p.folder(f, updates); err != nil {
				return err
			}
		}
		if err := conn.Send(protocol.KindEOF, nil); err != nil {
			return err
		}
		return conn.Expect(protocol.KindOK, &refused)
	})
	if err != nil {
		for _, s := range all {
			s.markPartial()
		}
		return err
	}
	for _, r := range refused {
		if s, ok := all[r.Path]; ok {
			m.miss(Miss{Path: string(r.Path), Change: s.entry.Change, why: errNotPushed, detail: ": " + termsafe.Line(r.Why, 200)})
			s.failed = true
			all[r.Path] = s
		}
	}
	for guest, s := range all {
		if m.pushed != nil {
			m.pushed[guest] = sent{entry: s.entry}
		}
		switch {
		case s.failed:
			s.markPartial()
		case s.record == nil:
			delete(s.folder.agreed, s.rel)
		default:
			s.folder.agreed[s.rel] = s.record
			s.folder.noteStaged(s.rel)
		}
	}
	// The guest must take the pushed entries in, or it would not report one that the code then deletes.
	return m.pull(ctx, all)
}

// mayOverwrite reports whether the sandbox is to get the host's version of an entry. It keeps
// its own while that is pending, unless that can never be applied and is safely stored.
func (m *Syncer) mayOverwrite(f *folder, rel string) bool {
	c := m.pending[f.target.Path(rel)]
	if c == nil || c.displaced {
		return true
	}
	neverApplies := c.Flag == review.FlagProtected || errors.Is(c.why, review.ErrConflict)
	c.displaced = neverApplies && (m.intake.Has(c.Change) || c.Beside)
	return c.displaced
}

type pusher struct {
	syncer *Syncer
	conn   *protocol.Conn
	all    map[protocol.Text]sent
	buf    []byte
}

func (p *pusher) folder(f *folder, updates []update) error {
	walker := safefs.Walker{Root: f.root, Step: safefs.Descend}
	defer walker.Back() //nolint:errcheck // only a Leave can fail
	for _, u := range updates {
		if u.folder != f || !p.syncer.mayOverwrite(f, u.rel) {
			continue
		}
		s := sent{folder: f, rel: u.rel, entry: protocol.Entry{Path: protocol.Text(f.guestPath(u.rel)), Change: protocol.Deleted}}
		var content io.ReadCloser
		if u.info != nil {
			var err error
			if content, err = s.describe(&walker, &u); err != nil {
				continue // it has changed again, and the next scan will see how
			}
		}
		if err := p.send(&s, content); err != nil {
			return err
		}
		p.all[s.entry.Path] = s
	}
	return nil
}

// describe fills in an entry that exists, and opens what the sandbox may have of its content.
func (s *sent) describe(walker *safefs.Walker, u *update) (content io.ReadCloser, err error) {
	info, name := u.info, path.Base(s.rel)
	mode, target := info.Mode()&(fs.ModeType|fs.ModePerm), ""
	var dir *os.Root
	if u.substitute != nil {
		mode = u.substitute.Mode
	} else if dir, err = walker.To(path.Dir(s.rel)); err != nil {
		return nil, err
	}
	switch {
	case mode.IsDir():
	case u.substitute != nil && mode.IsRegular():
		content = io.NopCloser(bytes.NewReader(u.substitute.Content))
	case u.substitute != nil:
		target = string(u.substitute.Content)
	case mode.IsRegular():
		// It must be the file that was judged, and not one that has been given its name since.
		file, opened, openErr := safefs.Open(dir, name, info)
		switch {
		case openErr == nil:
			// The size is fixed first, so that a file that keeps growing still ends.
			info, content = opened, limitedFile{io.LimitReader(file, opened.Size()), file}
		case errors.Is(openErr, fs.ErrPermission): // the code cannot read it either
			mode = 0
		default:
			return nil, openErr
		}
	default:
		target, err = dir.Readlink(name)
	}
	s.record = newRecord(info, target)
	s.record.mode, s.record.substitute = mode, u.substitute != nil && u.substitute.Secret
	s.record.isRacy = s.record.isRacy && content != nil
	if u.readOnly && target == "" {
		mode &^= 0o222
	}
	s.entry.Change, s.entry.Mode, s.entry.ModTime, s.entry.Target = protocol.Modified, mode, info.ModTime().UnixNano(), protocol.Text(filepath.ToSlash(target))
	return content, err
}

type limitedFile struct {
	io.Reader
	io.Closer
}

// send closes content, which may be nil.
func (p *pusher) send(s *sent, content io.ReadCloser) error {
	if content != nil {
		defer content.Close()
	}
	if err := p.conn.SendJSON(protocol.KindEntries, []protocol.Entry{s.entry}); err != nil || s.record == nil || !s.entry.Mode.IsRegular() {
		return err
	}
	if content != nil {
		hash := sha256.New()
		for {
			n, err := content.Read(p.buf)
			if errors.Is(err, io.EOF) {
				break
			} else if err != nil {
				return p.conn.Answer(nil, err) // the guest refuses the entry
			}
			if _, err := p.conn.Write(p.buf[:n]); err != nil {
				return err
			}
			hash.Write(p.buf[:n])
			s.entry.Size += int64(n)
		}
		s.record.content = hex.EncodeToString(hash.Sum(nil))
	}
	return p.conn.Send(protocol.KindEOF, nil)
}

// echoes reports whether the guest's entry is only what was pushed.
func (s *sent) echoes(e *protocol.Entry) bool {
	switch {
	case s.failed:
		return true
	case e.Change == protocol.Deleted || s.entry.Change == protocol.Deleted:
		return e.Change == s.entry.Change
	case e.Mode&fs.ModeSymlink != 0:
		return e.Target == s.entry.Target
	}
	return e.Mode == s.entry.Mode && (e.Mode.IsDir() || e.Size == s.entry.Size && e.ModTime == s.entry.ModTime)
}
