package image

import (
	"context"
	"io"
	"sync/atomic"

	"github.com/sable/sable/internal/base/bytesize"
	"github.com/sable/sable/internal/base/errdefs"
)

const (
	maxLayers   = 256
	maxMetadata = 8 << 20 // bytes of a configuration or of an archive's manifest
	maxPath     = 3072    // leaves room in PATH_MAX for the store's own path
	maxName     = 255
	maxLinkHops = 40 // as in Linux
)

// limits bound one image, all its layers together.
type limits struct {
	bytes, entries int64
	// ofChanges says that they bound one sandbox's layer instead, and follow from its disk limit.
	ofChanges bool
}

func (l limits) remedy() errdefs.Text {
	if l.ofChanges {
		return "the holes of a sparse file count too, so have the command leave less, or give a larger {Limits.Disk}"
	}
	return "use a smaller image"
}

var defaultLimits = limits{bytes: 32 << 30, entries: 1_000_000}

// ErrTooLarge marks what is past a limit on an image's bytes or entries. It is an errdefs.ErrInvalid too.
var ErrTooLarge = errdefs.Invalidf("the image is too large")

func (l limits) class() error {
	if l.ofChanges {
		return errdefs.ErrInvalid
	}
	return ErrTooLarge
}

// Within returns the same store, but one that takes no image or layer of more than that many bytes, with a block for each entry.
func (s *Store) Within(bytes int64) *Store {
	bounded := *s
	bounded.limits = limits{bytes: min(s.limits.bytes, bytes), entries: min(s.limits.entries, bytes/4096)}
	return &bounded
}

// budget counts against limits, and is safe for concurrent use.
type budget struct {
	limits                         limits
	bytes, entries, names, decoded atomic.Int64
}

// admit is called before an entry is written or kept in memory.
func (b *budget) admit(e entry) error {
	if e.Size < 0 || e.Size > b.limits.bytes || b.bytes.Add(e.Size) > b.limits.bytes {
		return b.tooLarge()
	}
	if b.entries.Add(1) > b.limits.entries {
		return errdefs.Classf(b.limits.class(), "it has more than %d entries; %s", b.limits.entries, b.limits.remedy())
	}
	text := len(e.Path) + len(e.Link)
	for _, x := range e.Xattrs {
		text += len(x.Name) + len(x.Value) + 48 // and the room that it takes in a list
	}
	if b.names.Add(int64(text)) > 256*b.limits.entries {
		return errdefs.Invalidf("its file names and extended attributes are too long in total; %s", b.limits.remedy())
	}
	return nil
}

func (b *budget) tooLarge() error {
	return errdefs.Classf(b.limits.class(), "it unpacks to more than %s; %s", bytesize.Format(b.limits.bytes), b.limits.remedy())
}

// meter bounds a tar stream itself, as headers and padding belong to no entry.
func (b *budget) meter(ctx context.Context, r io.Reader) io.Reader {
	return watchedReader{r, func(n int) error {
		if b.decoded.Add(int64(n)) > b.limits.bytes+2048*b.limits.entries {
			return b.tooLarge()
		}
		return ctx.Err()
	}}
}

// watchedReader tells seen of each read, and fails when that does.
type watchedReader struct {
	io.Reader
	seen func(n int) error
}

func (w watchedReader) Read(p []byte) (int, error) {
	n, err := w.Reader.Read(p)
	if stop := w.seen(n); stop != nil {
		return 0, stop
	}
	return n, err
}
