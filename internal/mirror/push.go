package mirror

import (
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"github.com/sable/sable/internal/nolink"
	"github.com/sable/sable/internal/wire"
)

// sent is an entry on its way to the guest.
type sent struct {
	folder *folder
	rel    string
	entry  wire.Entry
	record *record // nil if it is gone
}

// push sends the host's changes.
func (m *Mirror) push(ctx context.Context) error {
	all := map[wire.Text]sent{}
	var refused []wire.Refused
	err := m.guest.Exchange(ctx, &wire.Request{Op: wire.OpPush}, func(conn *wire.Conn) error {
		p := pusher{conn: conn, all: all, buf: make([]byte, wire.Chunk)}
		for _, f := range m.folders {
			if err := p.folder(f); err != nil {
				return err
			}
		}
		if err := conn.Send(wire.KindEOF, nil); err != nil {
			return err
		}
		return conn.Expect(wire.KindOK, &refused)
	})
	if err != nil {
		return err
	}
	for _, r := range refused {
		if s, ok := all[r.Path]; ok {
			m.miss(string(r.Path), s.entry.Change, errors.New("the host's version could not be stored in the sandbox: "+r.Why))
			delete(all, r.Path)
		}
	}
	for _, s := range all {
		if s.folder.agreed[s.rel] = s.record; s.record == nil {
			delete(s.folder.agreed, s.rel)
		}
	}
	// The guest must take the pushed entries in, or it would not report one that the code then deletes.
	return m.pull(ctx, all)
}

type pusher struct {
	conn *wire.Conn
	all  map[wire.Text]sent
	buf  []byte
}

func (p *pusher) folder(f *folder) error {
	way := nolink.Way{Root: f.root, Step: nolink.Descend}
	defer way.Back() //nolint:errcheck // only a Leave can fail
	for _, u := range f.scan() {
		s := sent{folder: f, rel: u.rel, entry: wire.Entry{Path: wire.Text(f.guestPath(u.rel)), Change: wire.Deleted}}
		var file *os.File
		if u.info != nil {
			dir, err := way.To(path.Dir(u.rel))
			if err == nil {
				file, err = s.describe(dir, u.info)
			}
			if err != nil {
				continue // it has changed again, and the next scan will see how
			}
		}
		if err := p.send(&s, file); err != nil {
			return err
		}
		p.all[s.entry.Path] = s
	}
	return nil
}

// describe fills in an entry that exists, and opens its content if the sandbox may have that.
func (s *sent) describe(dir *os.Root, info fs.FileInfo) (file *os.File, err error) {
	f, name, hidden := s.folder, path.Base(s.rel), s.folder.masks[s.rel].Hide
	mode, target := info.Mode()&(fs.ModeType|fs.ModePerm), ""
	switch {
	case hidden && info.IsDir():
		mode = fs.ModeDir | 0o555
	case hidden:
		mode = 0o444
	case mode&fs.ModeSymlink != 0:
		target, err = dir.Readlink(name)
	case mode.IsRegular():
		var opened fs.FileInfo
		if file, opened, err = openFile(dir, name); err == nil {
			info = opened
		} else if errors.Is(err, fs.ErrPermission) { // the code cannot read it either
			mode, err = 0, nil
		}
	}
	if f.locked(s.rel) && target == "" {
		mode &^= 0o222
	}
	s.record = newRecord(info, target)
	s.record.fresh = s.record.fresh && file != nil
	s.entry.Change, s.entry.Mode, s.entry.ModTime, s.entry.Target = wire.Modified, mode, info.ModTime().UnixNano(), wire.Text(filepath.ToSlash(target))
	return file, err
}

// send closes file, which may be nil.
func (p *pusher) send(s *sent, file *os.File) error {
	if file != nil {
		defer file.Close()
	}
	if err := p.conn.SendJSON(wire.KindEntries, []wire.Entry{s.entry}); err != nil || s.record == nil || !s.entry.Mode.IsRegular() {
		return err
	}
	if file != nil {
		hash := sha256.New()
		// The size is fixed first, so that a file that keeps growing still ends.
		for content := io.LimitReader(file, s.record.info.Size()); ; {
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
		s.record.content = string(hash.Sum(nil))
	}
	return p.conn.Send(wire.KindEOF, nil)
}

// echoes reports whether the guest's entry is only what was pushed.
func (s *sent) echoes(e *wire.Entry) bool {
	switch {
	case e.Change == wire.Deleted || s.entry.Change == wire.Deleted:
		return e.Change == s.entry.Change
	case e.Mode&fs.ModeSymlink != 0:
		return e.Target == s.entry.Target
	}
	return e.Mode == s.entry.Mode && (e.Mode.IsDir() || e.Size == s.entry.Size && e.ModTime == s.entry.ModTime)
}
