package image

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"io"
	"os"

	"github.com/google/go-containerregistry/pkg/name"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/lockfile"
	"github.com/sable/sable/internal/host/build"
	"github.com/sable/sable/internal/host/image/owner"
)

// Work is the store as one build has it: all of a build.Store but Base. The layers that it gives or is given stay until Close.
type Work struct {
	// Tenant owns the steps that are remembered, and the images that are named.
	Tenant string

	store *Store
	id    string
	held  *os.File // see Hold
	// wrote says that there may be something to collect.
	wrote bool
}

// Begin starts a build.
func (s *Store) Begin(ctx context.Context) (*Work, error) {
	if err := s.create(); err != nil {
		return nil, err
	}
	w := &Work{store: s, id: rand.Text()}
	err := s.shareLock(ctx, func() (err error) {
		w.held, err = lockfile.Own(s.path("builds", w.id))
		return err
	})
	if err != nil {
		return nil, err
	}
	return w, nil
}

// Within returns the same build, with the bound of [Store.Within] on each layer. It needs no Close of its own.
func (w *Work) Within(bytes int64) *Work {
	w.wrote = true
	bounded := *w
	bounded.store = w.store.Within(bytes)
	return &bounded
}

// Close frees what the build has stored and neither named nor remembered.
func (w *Work) Close() {
	w.forgetTrees()
	_ = lockfile.Remove(w.held) // or the collector does
	if w.wrote {
		_ = w.store.collect() // the next write tries again
	}
}

// Parts returns a stored image's configuration, and the IDs of its layers.
func (w *Work) Parts(ctx context.Context, r *Ref) (config []byte, layers []string, err error) {
	if config, err = r.store.configOf(r.rec); err != nil {
		return nil, nil, errdefs.Invalidf("cannot build on %s: %w", r.Name, err)
	}
	return config, r.rec.Layers, w.Hold(ctx, r.rec.Layers...)
}

// AddLayer stores a hostile tar archive, which may be compressed, and returns its ID.
func (w *Work) AddLayer(ctx context.Context, archive io.Reader) (string, error) {
	return w.addLayer(ctx, archive, w.store.limits)
}

// AddChanges is AddLayer for what a sandbox with that disk limit has written. It reads no further than the entry that is too much.
func (w *Work) AddChanges(ctx context.Context, archive io.Reader, disk int64) (string, error) {
	// A folder may come with a mark, and on some file systems a hard link takes no inode.
	entries := 2*(disk/4096) + 1024
	return w.addLayer(ctx, archive, limits{bytes: min(disk, w.store.limits.bytes), entries: min(entries, w.store.limits.entries), ofChanges: disk < w.store.limits.bytes})
}

func (w *Work) addLayer(ctx context.Context, archive io.Reader, l limits) (string, error) {
	s := w.store
	w.wrote = true
	dir := w.tempPath()
	defer os.RemoveAll(dir)
	id, err := unpack(ctx, archive, dir, &budget{limits: l}, false)
	if err != nil {
		return "", err
	}
	return id, s.shareLock(ctx, func() error {
		if err := s.ensure(ctx, "layers", layerFolder(id), func(work string) error { return os.Rename(dir, work) }); err != nil {
			return err
		}
		return w.hold(id)
	})
}

// Decompress undoes the compression of a file that the user has chosen, if it has any.
func (w *Work) Decompress(r io.Reader) (io.ReadCloser, error) { return decompress(r, true) }

// TempFile returns an empty file, which the collector removes.
func (w *Work) TempFile() (*os.File, error) { return os.CreateTemp(w.store.path("tmp"), w.id) }

// Lock waits until no other build holds key.
func (w *Work) Lock(ctx context.Context, key string) (release func(), err error) {
	lock, err := lockfile.Lock(ctx, w.store.path("tmp", stepLockPrefix+key+".lock"))
	return func() { _ = lock.Close() }, err
}

// CheckName refuses what cannot name a built image.
func (w *Work) CheckName(ref string) error {
	n, err := ParseName(ref)
	if err == nil {
		err = owner.CheckName(w.Tenant, n.Short)
	}
	if _, ok := n.Ref.(name.Digest); ok {
		return errdefs.Invalidf("only a registry can vouch for the digest in %s; build it as NAME[:TAG]", n.Short)
	}
	return err
}

// Name stores the image that config describes, whose layers the store has, in place of any of that name.
func (w *Work) Name(ctx context.Context, ref string, config []byte) (build.Image, error) {
	n, err := ParseName(ref)
	if err = cmp.Or(err, w.CheckName(ref)); err != nil {
		return build.Image{}, err
	}
	id := hashOf(string(config))
	rec, err := w.store.lookUp(n.Short)
	if err != nil || rec.Digest != "sha256:"+id || !w.store.hasRoot(rec) {
		w.wrote = true
		err := w.store.shareLock(ctx, func() (err error) {
			rec.Image, err = w.commit(ctx, n, config)
			return err
		})
		if err != nil {
			return build.Image{}, n.Failure("store", err)
		}
	}
	return build.Image{Digest: rec.Digest, Size: rec.Size, Note: rec.Note}, nil
}

func (s *Store) hasRoot(rec record) bool {
	_, err := os.Stat(s.rootLock(rec.rootID()))
	return err == nil && rec.Format == format
}

func (w *Work) commit(ctx context.Context, n Name, config []byte) (Image, error) {
	var counted struct {
		RootFS struct {
			DiffIDs []string `json:"diff_ids"`
		}
	}
	if err := json.Unmarshal(config, &counted); err != nil {
		return Image{}, err
	}
	rec, err := parseConfig(config, len(counted.RootFS.DiffIDs))
	if err != nil {
		return Image{}, err
	}
	rec.Name, rec.Digest = n.Short, "sha256:"+hashOf(string(config))
	return w.store.commit(ctx, draft{record: rec, config: config, isBuilt: true})
}
