package image

import (
	"archive/tar"
	"bufio"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/termsafe"
)

type kind string

const (
	kindDir      kind = "dir"
	kindFile     kind = "file"
	kindSymlink  kind = "symlink"
	kindHardLink kind = "link"
	// These hide what was there, and are never made.
	kindChar  kind = "char"
	kindBlock kind = "block"
	kindFIFO  kind = "fifo"
)

// entry is a line of a layer's index. A regular file's content is in the file
// named by its line number. Paths are bytes because they need not be UTF-8.
type entry struct {
	Kind kind   `json:"kind"`
	Path []byte `json:"path"`
	Link []byte `json:"link,omitempty"`
	Size int64  `json:"size,omitempty"`
	Time int64  `json:"time,omitempty"`
	attributes
	Major int64 `json:"major,omitempty"`
	Minor int64 `json:"minor,omitempty"`
	// Offset is where the content belongs in the tar stream, if the frame lacks it.
	Offset int64 `json:"offset,omitempty"`
}

// storedMode is that of the file with the content. The store's owner can always read
// it, and it suits a root unless the code may not.
func (e *entry) storedMode() fs.FileMode {
	if rights := e.rights(codeID); rights&mayRun != 0 || rights&mayRead == 0 && e.Mode&0o100 != 0 {
		return modeOpen
	}
	return modePlain
}

// layerFolder sets a layer apart from one of format 1, whose folder has the bare id.
func layerFolder(id string) string { return "2-" + id }

// readIndex calls each with every entry of the layer in dir, and the path that its content would have.
func readIndex(ctx context.Context, dir string, each func(e entry, content string) error) error {
	index, err := os.Open(filepath.Join(dir, "index"))
	if err != nil {
		return err
	}
	defer index.Close()
	for line, decoder := 0, json.NewDecoder(index); ctx.Err() == nil; line++ {
		var e entry
		if err := decoder.Decode(&e); err == io.EOF {
			return nil
		} else if err != nil {
			return damagedLayer(dir, err)
		}
		if err := each(e, contentPath(dir, line)); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func damagedLayer(dir string, err error) error {
	return errdefs.Unavailablef("the layer %s is damaged (%w); delete that folder, then pull or import the image again", dir, err)
}

// ensureLayer stores the layer whose tar stream has the SHA-256 id. It opens
// blob only if the store lacks that layer or it must, and tells count of each read.
func (s *Store) ensureLayer(ctx context.Context, id string, b *budget, blob Blob, count func(int)) error {
	download := func(dir string) error {
		r, err := blob.Open(ctx)
		if err != nil {
			return err
		}
		defer r.Close()
		got, err := unpack(ctx, watchedReader{r, func(n int) error {
			count(n)
			return nil
		}}, dir, b, false)
		if err == nil && got != id {
			return errdefs.Invalidf("a layer has the digest sha256:%s, not sha256:%s; the image is damaged at its source", got, id)
		}
		return err
	}
	if !blob.mustOpen {
		return s.ensure(ctx, "layers", layerFolder(id), download)
	}
	dir := s.path("tmp", rand.Text())
	defer os.RemoveAll(dir)
	if err := download(dir); err != nil {
		return err
	}
	return s.ensure(ctx, "layers", layerFolder(id), func(work string) error { return os.Rename(dir, work) })
}

// unpack reads a tar stream, compressed or not, to its end into the new folder
// dir, and returns the SHA-256 of the plain stream. No name in the archive
// reaches the file system here: names go into the index, for tree to judge.
func unpack(ctx context.Context, r io.Reader, dir string, b *budget, allowXZ bool) (string, error) {
	plain, err := decompress(r, allowXZ)
	if err != nil {
		return "", damaged(err)
	}
	defer plain.Close()
	if err := os.Mkdir(dir, 0o700); err != nil {
		return "", err
	}
	index, err := os.OpenFile(filepath.Join(dir, "index"), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return "", err
	}
	defer index.Close()
	frame, err := newFrameWriter(dir)
	if err != nil {
		return "", err
	}
	defer frame.file.Close()

	sum, lines, buf := sha256.New(), bufio.NewWriter(index), make([]byte, 128<<10)
	stream := io.TeeReader(b.meter(ctx, plain), io.MultiWriter(sum, frame))
	archive, encoder := tar.NewReader(stream), json.NewEncoder(lines)
	for line := 0; ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			return "", damaged(err)
		}
		if header.Typeflag == tar.TypeXGlobalHeader {
			continue
		}
		e, err := entryOf(header)
		if err == nil {
			err = b.admit(e)
		}
		if err == nil && e.Kind == kindFile {
			if frame.skipping = e.Size > 0 && !isSparse(header); frame.skipping {
				e.Offset = frame.length
			}
			err = damaged(writeContent(contentPath(dir, line), e.storedMode(), header.ModTime, archive, buf))
			frame.skipping = false
		}
		if err == nil {
			err = encoder.Encode(e)
		}
		if err != nil {
			return "", err
		}
		line++
	}
	// The digests cover what follows the last entry too.
	if _, err := io.Copy(io.Discard, stream); err != nil {
		return "", damaged(err)
	}
	return hex.EncodeToString(sum.Sum(nil)), errors.Join(lines.Flush(), index.Close(), frame.finish())
}

func contentPath(layer string, line int) string { return filepath.Join(layer, strconv.Itoa(line)) }

// damaged blames the archive for an error, unless it has another cause.
func damaged(err error) error {
	if _, ofAFile := errors.AsType[*fs.PathError](err); err == nil || ofAFile || errors.Is(err, errdefs.ErrInvalid) ||
		errors.Is(err, errdefs.ErrUnavailable) || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return errdefs.Invalidf("the data is damaged, or is not a tar archive (%w); get a new copy", err)
}

func entryOf(h *tar.Header) (entry, error) {
	name, err := cleanPath(h.Name)
	if err != nil {
		return entry{}, err
	}
	e := entry{Path: []byte(name), Time: h.ModTime.Unix(), attributes: attributesOf(h)}
	switch h.Typeflag {
	case tar.TypeDir:
		e.Kind = kindDir
	case tar.TypeReg, tar.TypeCont, tar.TypeGNUSparse:
		e.Kind, e.Size = kindFile, h.Size
	case tar.TypeSymlink:
		if h.Linkname == "" || len(h.Linkname) > maxPath {
			return e, badEntry(name, "is a link with an empty or overlong target")
		}
		e.Kind, e.Link = kindSymlink, []byte(h.Linkname)
	case tar.TypeLink:
		target, err := cleanPath(h.Linkname)
		if err != nil {
			return e, err
		}
		e.Kind, e.Link = kindHardLink, []byte(target)
	case tar.TypeChar:
		e.Kind, e.Major, e.Minor = kindChar, h.Devmajor, h.Devminor
	case tar.TypeBlock:
		e.Kind, e.Major, e.Minor = kindBlock, h.Devmajor, h.Devminor
	case tar.TypeFifo:
		e.Kind = kindFIFO
	default:
		return e, badEntry(name, "is of an unknown type")
	}
	return e, nil
}

// cleanPath makes a name in an archive relative to the root, which is ".".
func cleanPath(name string) (string, error) {
	clean := path.Clean(strings.TrimLeft(name, "/"))
	if clean == ".." || strings.HasPrefix(clean, "../") {
		return "", badEntry(name, "points outside the root")
	}
	if len(clean) > maxPath {
		return "", badEntry(name, "has too long a path")
	}
	return clean, nil
}

func badEntry(name, problem string) error {
	return errdefs.Invalidf("the entry %q %s; rebuild the image without it", termsafe.Line(name, 120), problem)
}

// writeContent keeps the time because Python checks its byte code against that.
func writeContent(path string, mode fs.FileMode, modified time.Time, content io.Reader, buf []byte) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer f.Close()
	if _, err := io.CopyBuffer(struct{ io.Writer }{f}, content, buf); err != nil {
		return err
	}
	return errors.Join(f.Chmod(mode), f.Close(), os.Chtimes(path, time.Time{}, modified))
}
