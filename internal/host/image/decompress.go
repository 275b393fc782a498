package image

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"
)

// decompress tells the compression of r, if any, from its first bytes. xz is
// only for files that the user chose: no registry format has it, and its
// decoder takes as much memory as the stream asks for.
func decompress(r io.Reader, allowXZ bool) (io.ReadCloser, error) {
	buffered := bufio.NewReaderSize(r, 64<<10)
	head, err := buffered.Peek(10)
	if err != nil && err != io.EOF {
		return nil, err
	}
	starts := func(magic string) bool { return bytes.HasPrefix(head, []byte(magic)) }
	switch {
	case starts("\x1f\x8b\x08"):
		return gzip.NewReader(buffered)
	case starts("\x28\xb5\x2f\xfd"), len(head) >= 4 && head[0]&0xf0 == 0x50 && string(head[1:4]) == "\x2a\x4d\x18":
		d, err := zstd.NewReader(buffered, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(128<<20))
		if err != nil {
			return nil, err
		}
		return d.IOReadCloser(), nil
	case starts("BZh") && bytes.HasSuffix(head, []byte("1AY&SY")):
		return io.NopCloser(bzip2.NewReader(buffered)), nil
	case starts("\xfd7zXZ\x00") && allowXZ:
		d, err := xz.NewReader(buffered)
		return io.NopCloser(d), err
	}
	return io.NopCloser(buffered), nil
}
