package sable

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"hash"
	"io"
	"io/fs"
	"strings"
	"time"

	"github.com/sable/sable/internal/capture"
	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/wire"
)

// File calls are carried out inside the sandbox, with the code's privileges. A
// relative path is in /workspace.

// maxReadFile bounds what ReadFile holds in memory.
const maxReadFile = 256 << 20

// ReadFile returns a file of up to 256 MiB. [Sandbox.Download] takes any size.
func (s *Sandbox) ReadFile(ctx context.Context, path string) ([]byte, error) {
	content := &capture.Capped{Limit: maxReadFile}
	err := s.Download(ctx, path, content)
	if errors.Is(err, capture.ErrTooLarge) {
		err = fault.Invalidf("%q is larger than %s; stream it with Download", path, size(maxReadFile))
	}
	if err != nil {
		return nil, err
	}
	return content.Bytes(), nil
}

// WriteFile creates or replaces a file, and makes its missing parents.
func (s *Sandbox) WriteFile(ctx context.Context, path string, data []byte) error {
	return s.Upload(ctx, path, bytes.NewReader(data), 0)
}

// Download copies a regular file to w. An error from w ends it, and is returned as it is.
func (s *Sandbox) Download(ctx context.Context, path string, w io.Writer) error {
	return s.transfer(ctx, Transfer{Op: "read", Path: path}, func(seen io.Writer) error { return s.download(ctx, path, io.MultiWriter(seen, w)) })
}

func (s *Sandbox) download(ctx context.Context, path string, w io.Writer) error {
	op, err := s.open(ctx, &wire.Request{Op: wire.OpRead, Path: wire.Text(s.toGuest(path))})
	if err != nil {
		return err
	}
	defer op.close()
	var writeErr error
	_, err = op.WriteTo(writerFunc(func(p []byte) (n int, err error) {
		defer op.extend()
		n, writeErr = w.Write(p)
		return n, writeErr
	}))
	if writeErr != nil {
		return writeErr
	}
	return op.fail(err)
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

// Upload is WriteFile for a stream. The old file stays whole unless all of r
// arrives. A perm of 0 keeps the old file's permissions, or gives 0644. The end
// of ctx does not interrupt a Read of r that is blocked.
func (s *Sandbox) Upload(ctx context.Context, path string, r io.Reader, perm fs.FileMode) error {
	return s.write(ctx, path, r, wire.Request{Mode: perm.Perm()})
}

// write takes the file's Mode and Attributes in request.
func (s *Sandbox) write(ctx context.Context, path string, r io.Reader, request wire.Request) error {
	if strings.HasSuffix(path, "/") {
		return fault.Invalidf("%q names a folder; add the name of the file to write", path)
	}
	request.Op, request.Path = wire.OpWrite, wire.Text(s.toGuest(path))
	return s.transfer(ctx, Transfer{Op: "write", Path: path}, func(seen io.Writer) error { return s.upload(ctx, &request, io.TeeReader(r, seen)) })
}

func (s *Sandbox) upload(ctx context.Context, request *wire.Request, r io.Reader) error {
	op, err := s.open(ctx, request)
	if err != nil {
		return err
	}
	defer op.close()
	// The guest may refuse at any point, and then reads no more.
	answer, unanswered := make(chan error, 1), make(chan struct{})
	_ = op.stream.SetReadDeadline(time.Time{})
	go func() {
		answer <- op.Expect(wire.KindOK, nil)
		close(unanswered)
		op.stream.Close()
	}()
	for buf := make([]byte, wire.Chunk); ctx.Err() == nil; {
		n, readErr := r.Read(buf)
		op.extend()
		if _, err := op.Write(buf[:n]); err != nil {
			break
		}
		if errors.Is(readErr, io.EOF) {
			_ = op.Send(wire.KindEOF, nil) // a failure shows in the answer
			break
		}
		if readErr != nil {
			op.stream.Close()
			<-unanswered // by then the guest has removed what it had
			return readErr
		}
		_ = op.stream.SetReadDeadline(time.Time{}) // the time that r takes is not the guest's
	}
	op.extend()
	return op.fail(<-answer)
}

// Remove removes a file, a link, or a folder with all that it holds.
func (s *Sandbox) Remove(ctx context.Context, path string) error {
	return s.transfer(ctx, Transfer{Op: "remove", Path: path}, func(io.Writer) error {
		return s.ask(ctx, &wire.Request{Op: wire.OpRemove, Path: wire.Text(s.toGuest(path))}, nil)
	})
}

// transfer records a file call, with the size and hash of what move writes to seen.
func (s *Sandbox) transfer(ctx context.Context, t Transfer, move func(seen io.Writer) error) error {
	if err := checkPath(t.Path); err != nil {
		return err
	}
	if err := s.enter(); err != nil {
		return err
	}
	defer s.leave()
	if s.spec.Recorder == nil {
		return s.withCopies(ctx, t.Op != "read", func() error { return move(io.Discard) })
	}
	seen := &digest{hash: sha256.New()}
	err := s.withCopies(ctx, t.Op != "read", func() error { return move(seen) })
	t.Path, t.Size = absolute(t.Path), seen.size
	if (t.Op == "read" || t.Op == "write") && err == nil {
		t.SHA256 = hex.EncodeToString(seen.hash.Sum(nil))
	}
	return cmp.Or(s.record(ctx, &Event{Kind: EventTransfer, Transfer: &t, Err: err}), err)
}

// look starts a file call that changes nothing and reads no contents, and so is not recorded.
func (s *Sandbox) look(ctx context.Context, op wire.Op, path string, depth int) (*operation, error) {
	if err := cmp.Or(checkPath(path), s.Err()); err != nil {
		return nil, err
	}
	if err := s.refreshCopies(ctx); err != nil {
		return nil, err
	}
	return s.open(ctx, &wire.Request{Op: op, Path: wire.Text(s.toGuest(path)), Depth: depth})
}

func checkPath(path string) error {
	if path == "" || len(path) > maxPath || strings.ContainsRune(path, 0) {
		return fault.Invalidf("the path is empty, too long, or holds a NUL byte; give one such as data.csv or /tmp/out.txt")
	}
	return nil
}

type digest struct {
	hash hash.Hash
	size int64
}

func (d *digest) Write(p []byte) (int, error) {
	d.size += int64(len(p))
	return d.hash.Write(p)
}

// DirEntry is an entry of a folder. A link is not followed.
type DirEntry struct {
	Name    string
	Mode    fs.FileMode
	Size    int64
	ModTime time.Time
	Link    string // a symbolic link's target
}

// ReadDir lists a folder by name. Of more than 100,000 entries it returns that
// many, along with an error.
func (s *Sandbox) ReadDir(ctx context.Context, path string) ([]DirEntry, error) {
	op, err := s.look(ctx, wire.OpList, path, 0)
	if err != nil {
		return nil, err
	}
	defer op.close()
	var list []DirEntry
	listed, err := op.entries(func(batch []wire.Entry) error {
		for _, e := range batch {
			list = append(list, DirEntry{Name: string(e.Path), Mode: e.Mode, Size: e.Size, ModTime: time.Unix(0, e.ModTime), Link: string(e.Target)})
		}
		return nil
	})
	if err == nil && listed.Truncated {
		err = fault.Invalidf("%q has more than %d entries; search it with a command such as find", path, len(list))
	}
	return list, err
}
