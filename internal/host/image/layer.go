package image

import (
	"archive/tar"
	"bufio"
	"context"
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
	kindSpecial  kind = "special" // a device or FIFO: it hides what was there, and is never made
)

// entry is a line of a layer's index. A regular file's content is in the file
// named by its line number. Paths are bytes because they need not be UTF-8.
type entry struct {
	Kind kind   `json:"kind"`
	Path []byte `json:"path"`
	Link []byte `json:"link,omitempty"`
	Size int64  `json:"size,omitempty"`
	Time int64  `json:"time,omitempty"`
}

// ensureLayer stores the layer whose tar stream has the SHA-256 id. It opens
// blob only if the store lacks that layer, and tells count of each read.
func (s *Store) ensureLayer(ctx context.Context, id string, b *budget, blob Blob, count func(int)) error {
	return s.ensure(ctx, "layers", id, func(dir string) error {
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
	})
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

	sum, lines, buf := sha256.New(), bufio.NewWriter(index), make([]byte, 128<<10)
	stream := io.TeeReader(b.meter(ctx, plain), sum)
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
			err = damaged(writeContent(contentPath(dir, line), header, archive, buf))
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
	return hex.EncodeToString(sum.Sum(nil)), errors.Join(lines.Flush(), index.Close())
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
	e := entry{Path: []byte(name), Time: h.ModTime.Unix()}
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
	case tar.TypeChar, tar.TypeBlock, tar.TypeFifo:
		e.Kind = kindSpecial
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

// writeContent keeps of the mode only whether the file is a program. It keeps
// the time because Python checks its byte code against that.
func writeContent(path string, h *tar.Header, content io.Reader, buf []byte) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer f.Close()
	if _, err := io.CopyBuffer(struct{ io.Writer }{f}, content, buf); err != nil {
		return err
	}
	mode := fs.FileMode(0o644)
	if h.Mode&0o111 != 0 {
		mode = 0o755
	}
	return errors.Join(f.Chmod(mode), f.Close(), os.Chtimes(path, time.Time{}, h.ModTime))
}
