package image

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/klauspost/compress/gzip"

	"github.com/sable/sable/internal/base/errdefs"
)

// frameWriter is given a layer's whole tar stream, and keeps its frame: the
// headers and padding around the files' contents. From that and the files, the
// same stream can be made again, so a layer keeps its digest without being stored twice.
type frameWriter struct {
	dir      string
	file     *os.File
	packed   *gzip.Writer
	length   int64 // of the stream so far
	skipping bool  // a file's content is passing
}

func newFrameWriter(dir string) (*frameWriter, error) {
	file, err := os.OpenFile(filepath.Join(dir, "frame"), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	packed, _ := gzip.NewWriterLevel(file, gzip.BestSpeed) // the level is valid
	return &frameWriter{dir: dir, file: file, packed: packed}, nil
}

func (f *frameWriter) Write(p []byte) (int, error) {
	f.length += int64(len(p))
	if f.skipping {
		return len(p), nil
	}
	return f.packed.Write(p)
}

func (f *frameWriter) finish() error {
	return errors.Join(f.packed.Close(), f.file.Close(), os.WriteFile(filepath.Join(f.dir, "length"), strconv.AppendInt(nil, f.length, 10), 0o600))
}

// isSparse reports whether the stream has an entry's content in another form than its file does. That form stays in the frame.
func isSparse(h *tar.Header) bool {
	for key := range h.PAXRecords {
		if strings.HasPrefix(key, "GNU.sparse.") {
			return true
		}
	}
	return h.Typeflag == tar.TypeGNUSparse
}

// Layer is a stored layer, as the tar stream that it came from.
type Layer struct {
	// Digest and Size are those of the uncompressed stream.
	Digest string
	Size   int64
	dir    string
}

func (s *Store) layer(id string) (Layer, error) {
	l := Layer{Digest: "sha256:" + id, dir: s.path("layers", layerFolder(id))}
	length, err := os.ReadFile(filepath.Join(l.dir, "length"))
	if err == nil {
		l.Size, err = strconv.ParseInt(string(length), 10, 64)
	}
	if err != nil {
		return l, damagedLayer(l.dir, err)
	}
	return l, nil
}

// WriteTar writes the stream, and fails at its end if it does not have the digest.
func (l Layer) WriteTar(ctx context.Context, w io.Writer) error {
	file, err := os.Open(filepath.Join(l.dir, "frame"))
	if err != nil {
		return damagedLayer(l.dir, err)
	}
	defer file.Close()
	frame, err := gzip.NewReader(file)
	if err != nil {
		return damagedLayer(l.dir, err)
	}
	sum, to, buf := sha256.New(), &blamedWriter{ctx: ctx, Writer: w}, make([]byte, 128<<10)
	out, written := io.MultiWriter(to, sum), int64(0)
	pass := func(r io.Reader, size int64) error {
		n, err := io.CopyBuffer(out, io.LimitReader(r, min(size, l.Size-written)), buf)
		written += n
		return err
	}
	err = readIndex(ctx, l.dir, func(e entry, content string) error {
		if e.Offset == 0 {
			return nil
		}
		f, err := os.Open(content)
		if err != nil {
			return err
		}
		defer f.Close()
		if err := pass(frame, e.Offset-written); err != nil {
			return err
		}
		return pass(f, e.Size)
	})
	if err == nil {
		err = pass(frame, l.Size-written)
	}
	if err == nil && "sha256:"+hex.EncodeToString(sum.Sum(nil)) != l.Digest {
		err = errors.New("it no longer has its digest")
	}
	if err == nil || to.failed || ctx.Err() != nil || errors.Is(err, errdefs.ErrUnavailable) {
		return err
	}
	return damagedLayer(l.dir, err)
}

// blamedWriter notes whether a failure was its own, and stops when ctx does.
type blamedWriter struct {
	io.Writer
	ctx    context.Context
	failed bool
}

func (w *blamedWriter) Write(p []byte) (n int, err error) {
	if err = w.ctx.Err(); err == nil {
		n, err = w.Writer.Write(p)
	}
	w.failed = err != nil
	return n, err
}
