package sable

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"hash"
	"io"
	"io/fs"
	"strings"

	"github.com/sable/sable/internal/base/bytesize"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/headtail"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/guestclient"
)

// File calls are carried out inside the sandbox, with the code's privileges. A
// relative path is in [Sandbox.WorkDir].

// maxReadFile bounds what ReadFile holds in memory.
const maxReadFile = 256 << 20

// ReadFile returns a file of up to 256 MiB. [Sandbox.Download] takes any size.
func (s *Sandbox) ReadFile(ctx context.Context, path string) ([]byte, error) {
	content := &headtail.Capped{Limit: maxReadFile}
	err := s.Download(ctx, path, content)
	if errors.Is(err, headtail.ErrTooLarge) {
		err = errdefs.Invalidf("%w: %q is larger than %s; stream it with Download", ErrTooLarge, path, bytesize.Format(maxReadFile))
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
	return s.transfer(ctx, Transfer{Op: "read", Path: path}, func(seen io.Writer) error {
		return s.explainHidden(path, s.download(ctx, path, io.MultiWriter(seen, w)))
	})
}

// download is Download without a record.
func (s *Sandbox) download(ctx context.Context, path string, w io.Writer) error {
	return s.guest.Download(ctx, s.toGuest(path), w)
}

// Upload is WriteFile for a stream. The old file stays whole unless all of r
// arrives. A perm of 0 keeps the old file's permissions, or gives 0644. The end
// of ctx does not interrupt a Read of r that is blocked.
func (s *Sandbox) Upload(ctx context.Context, path string, r io.Reader, perm fs.FileMode) error {
	entry := NewEntry{Content: r}
	if perm.Perm() != 0 {
		entry.Perm = &perm
	}
	return s.Put(ctx, path, entry)
}

// NewEntry is a file, a folder or a symbolic link for [Sandbox.Put] to make.
type NewEntry struct {
	// Exactly one of Content, Folder and Link is set. Link is the link's target, which need not exist.
	Content io.Reader
	Folder  bool
	Link    string
	// Perm sets the permissions of a file or a folder, even to none. If it is nil, an
	// existing one keeps its own, and a new one gets 0644 or, for a folder, 0755.
	Perm *fs.FileMode
	// Attributes are a file's extended attributes, as in [FileInfo], up to 4 KiB in all.
	Attributes map[string]string

	keep     bool   // see Rewrite
	replaces string // the SHA-256 that the old file must have
}

// Put makes path what entry describes, along with its missing parents. A file is written
// as by Upload. A folder that exists keeps its contents. A link replaces a file or a link.
func (s *Sandbox) Put(ctx context.Context, path string, entry NewEntry) error {
	request := &protocol.Request{Op: protocol.OpWrite, Path: protocol.Text(s.toGuest(path)), Attributes: entry.Attributes, Keep: entry.keep, Replaces: entry.replaces}
	if entry.Perm != nil {
		request.Mode = entry.Perm.Perm() | protocol.ExactPerm
	}
	t := Transfer{Path: path, To: entry.Link}
	switch file, link := entry.Content != nil, entry.Link != ""; {
	case file && !entry.Folder && !link:
		if err := checkNewFile(path, entry.Attributes); err != nil {
			return err
		}
		t.Op = "write"
		return s.transfer(ctx, t, func(seen io.Writer) error { return s.guest.Upload(ctx, request, io.TeeReader(entry.Content, seen)) })
	case file || entry.Folder == link || len(entry.Attributes) > 0 || link && entry.Perm != nil:
		return errdefs.Invalidf("the entry is not one file, folder or link; set one of Content, Folder and Link, with Attributes only for a file and no Perm for a link")
	case link:
		if err := checkPath(entry.Link); err != nil {
			return err
		}
		t.Op, request.Mode = "link", fs.ModeSymlink
	default:
		t.Op, request.Mode = "mkdir", request.Mode|fs.ModeDir
	}
	// The guest takes a link's target as its content.
	return s.transfer(ctx, t, func(io.Writer) error { return s.guest.Upload(ctx, request, strings.NewReader(entry.Link)) })
}

func checkNewFile(path string, attributes map[string]string) error {
	if strings.HasSuffix(path, "/") {
		return errdefs.Invalidf("%q names a folder; add the name of the file to write", path)
	}
	total := 0
	for name, value := range attributes {
		total += len(name) + len(value)
	}
	if total > protocol.MaxAttributes {
		return errdefs.Invalidf("the file's metadata takes more than %s; put it in a file of its own", bytesize.Format(protocol.MaxAttributes))
	}
	return nil
}

// Remove removes a file, a link, or a folder with all that it holds.
func (s *Sandbox) Remove(ctx context.Context, path string) error {
	return s.transfer(ctx, Transfer{Op: "remove", Path: path}, func(io.Writer) error {
		return s.guest.Ask(ctx, &protocol.Request{Op: protocol.OpRemove, Path: protocol.Text(s.toGuest(path))}, nil)
	})
}

// Mkdir makes a folder and its missing parents. The error matches fs.ErrExist only
// if the folder is already there, which [Sandbox.Put] allows.
func (s *Sandbox) Mkdir(ctx context.Context, path string) error {
	return s.transfer(ctx, Transfer{Op: "mkdir", Path: path}, func(io.Writer) error {
		return s.guest.Ask(ctx, &protocol.Request{Op: protocol.OpMkdir, Path: protocol.Text(s.toGuest(path))}, nil)
	})
}

// Move renames an entry within one mount, and makes the missing parents of its new path. It replaces a file there.
func (s *Sandbox) Move(ctx context.Context, from, to string) error {
	if err := checkPath(to); err != nil {
		return err
	}
	return s.transfer(ctx, Transfer{Op: "move", Path: from, To: s.absolute(to)}, func(io.Writer) error {
		return s.guest.Ask(ctx, &protocol.Request{Op: protocol.OpMove, Path: protocol.Text(s.toGuest(from)), To: protocol.Text(s.toGuest(to))}, nil)
	})
}

// transfer records a file call, with the size and hash of what move writes to seen.
func (s *Sandbox) transfer(ctx context.Context, t Transfer, move func(seen io.Writer) error) error {
	if err := checkPath(t.Path); err != nil {
		return err
	}
	var err error
	if t.User, err = s.otherUser(guestclient.UserOf(ctx)); err != nil {
		return err
	}
	if err := s.enter(); err != nil {
		return err
	}
	defer s.leave()
	if s.spec.Recorder == nil {
		return s.withFolders(ctx, t.Op != "read", func() error { return move(io.Discard) })
	}
	seen := &digest{hash: sha256.New()}
	err = s.withFolders(ctx, t.Op != "read", func() error { return move(seen) })
	t.Path, t.Size, t.User = s.absolute(t.Path), seen.size, s.recordedUser(t.User)
	if (t.Op == "read" || t.Op == "write") && err == nil {
		t.SHA256 = hex.EncodeToString(seen.hash.Sum(nil))
	}
	if recordErr := s.record(ctx, &Event{Kind: EventTransfer, Transfer: &t, Err: err}); recordErr != nil {
		return recordErr
	}
	return err
}

func checkPath(path string) error {
	if path == "" || len(path) > maxPath || strings.ContainsRune(path, 0) {
		return errdefs.Invalidf("the path is empty, too long, or holds a NUL byte; give one such as data.csv or /tmp/out.txt")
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
