package build

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"net/url"
	"os"
	"path"

	"github.com/sable/sable/internal/base/errdefs"
)

// gatherURL fetches a file, unless it has a checksum. Such a one is fetched only if its step is not cached.
func (j *job) gatherURL(ctx context.Context, source Source) (*tree, error) {
	parsed, err := url.Parse(source.URL)
	if err != nil {
		return nil, errdefs.Invalidf("the URL is malformed (%w); correct it", errors.Unwrap(err))
	}
	t := &tree{name: path.Join("/", parsed.Path), root: &Entry{Header: tar.Header{Typeflag: tar.TypeReg, Mode: 0o600}, sum: source.Checksum}}
	if source.Checksum != "" {
		return t, nil
	}
	return t, j.download(ctx, source, t.root)
}

// download fills in the content of e.
func (j *job) download(ctx context.Context, source Source, e *Entry) (err error) {
	file, err := j.b.Store.TempFile()
	if err != nil {
		return err
	}
	defer file.Close()
	j.b.cleanUps = append(j.b.cleanUps, func() { _ = os.Remove(file.Name()) })
	sandbox, err := j.b.Start(ctx, Root{Image: j.base, Layers: j.layers, User: "0", Dir: "/"})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, sandbox.Close()) }()
	sum := sha256.New()
	modified, err := sandbox.Download(ctx, source.URL, io.MultiWriter(file, sum))
	if err != nil {
		return err
	}
	if e.sum = hex.EncodeToString(sum.Sum(nil)); source.Checksum != "" && e.sum != source.Checksum {
		return errdefs.Invalidf("the file has the checksum sha256:%s, not sha256:%s; check the URL, and change the checksum only if you trust this file", e.sum, source.Checksum)
	}
	e.ModTime = modified
	e.Open = func() (io.ReadCloser, error) { return os.Open(file.Name()) }
	e.Size, err = file.Seek(0, io.SeekCurrent)
	return err
}
