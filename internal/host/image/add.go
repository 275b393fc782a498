package image

import (
	"context"
	"io"
	"sync"

	"golang.org/x/sync/errgroup"
)

const parallelLayers = 3

// Source is an image that is kept somewhere else.
type Source struct {
	Digest string
	// Config is the image's configuration, which holds the digest of each layer.
	// The caller has verified it.
	Config []byte
	Layers []Blob
	// MayReuse, if not nil, says which of the store's layers the image may have just by naming them.
	// Any other must come from the source, or a digest would be enough to read someone else's files.
	MayReuse func(id string) bool
}

// Blob is a layer as its source keeps it, compressed or not.
type Blob struct {
	// Size is for progress, and may be zero if nobody watches that.
	Size int64
	Open func(context.Context) (io.ReadCloser, error)

	mustOpen bool // even if the store has the layer
}

// Progress covers a whole image. Bytes are as the source sends them, and a
// layer that the store already has counts as done.
type Progress struct {
	Bytes, TotalBytes   int64
	Layers, TotalLayers int
}

// Add stores src under ref, in place of any image of that name. It opens only
// the layers that the store lacks, or that it may not reuse. It calls report,
// which may be nil, often and from one goroutine at a time.
func (s *Store) Add(ctx context.Context, ref string, src Source, report func(Progress)) (Image, error) {
	name, err := ParseName(ref)
	if err != nil {
		return Image{}, err
	}
	return s.store(ctx, name, func() (draft, error) { return s.fetch(ctx, src, report) })
}

// fetch stores the layers of src.
func (s *Store) fetch(ctx context.Context, src Source, report func(Progress)) (draft, error) {
	rec, err := parseConfig(src.Config, len(src.Layers))
	if err != nil {
		return draft{}, err
	}
	rec.Digest = src.Digest

	b, progress := &budget{limits: s.limits}, Progress{TotalLayers: len(src.Layers)}
	for _, blob := range src.Layers {
		progress.TotalBytes += blob.Size
		if blob.Size < 0 || max(blob.Size, progress.TotalBytes) > b.limits.bytes {
			return draft{}, b.tooLarge()
		}
	}
	var mu sync.Mutex
	advance := func(bytes int64, layers int) {
		mu.Lock()
		defer mu.Unlock()
		progress.Bytes += bytes
		progress.Layers += layers
		if report != nil {
			report(progress)
		}
	}
	advance(0, 0)

	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelLayers)
	for i, blob := range src.Layers {
		group.Go(func() error {
			left := blob.Size
			blob.mustOpen = src.MayReuse != nil && !src.MayReuse(rec.Layers[i])
			err := s.ensureLayer(ctx, rec.Layers[i], b, blob, func(n int) {
				left -= int64(n)
				advance(int64(n), 0)
			})
			if err == nil {
				advance(left, 1)
			}
			return err
		})
	}
	return draft{record: rec, config: src.Config}, group.Wait()
}
