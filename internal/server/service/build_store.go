package service

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/sable/sable/internal/host/build"
	"github.com/sable/sable/internal/host/image"
	"github.com/sable/sable/internal/host/image/registry"
)

// tenantStore is the image store as a tenant's build has it. It charges each layer to the tenant,
// pulls under the build's own name, and takes its cache from the tenant's other builds.
type tenantStore struct {
	build.Store
	run    *run
	images *image.Store
	work   *image.Work // keeps the layers that the build has brought or found
	known  contents    // of all the builds that have an image
	own    contents
}

func newContents() contents {
	return contents{Format: builtFormat, Sizes: map[string]int64{}, Steps: map[string]build.Cached{}}
}

// newTenantStore lacks its Store. Its work must be closed.
func (r *run) newTenantStore(ctx context.Context) (_ *tenantStore, err error) {
	t := &tenantStore{run: r, known: newContents(), own: newContents()}
	if t.images, err = image.Default(); err != nil {
		return nil, err
	}
	images, err := t.images.List()
	if err != nil {
		return nil, err
	}
	for _, img := range images {
		id, ours := strings.CutPrefix(img.Name, r.shelf.imagePrefix())
		if !ours {
			continue
		}
		c := r.shelf.contents(id)
		maps.Copy(t.known.Sizes, c.Sizes)
		for key, step := range c.Steps {
			if step.Created.After(t.known.Steps[key].Created) { // one that was forced replaces what it passed over
				t.known.Steps[key] = step
			}
		}
	}
	t.work, err = t.images.Begin(ctx)
	return t, err
}

// Base takes the operator's copy of an image if there is one. Any other is the tenant's alone, and
// is pulled with the tenant's credentials or with none, never with the operator's.
func (t *tenantStore) Base(ctx context.Context, name string) (config []byte, layers []string, err error) {
	r, login := t.run, t.run.recipe.Base
	if r.base.own && login.Username == "" {
		return t.Store.Base(ctx, name)
	}
	var held *image.Ref
	switch {
	case r.base.from != nil:
		held, err = r.base.from.holdImage()
	case login.Username == "":
		held, err = t.images.Acquire(name)
	}
	pulled := held == nil && r.base.from == nil && (err == nil || errors.Is(err, image.ErrNotFound))
	if pulled {
		r.log.note(slog.LevelInfo, "pulling %s", name)
		// The whole image is held to the bound, with the layers that are there already.
		err = t.write(ctx, r.maxStorage(r.caller), func(bytes int64) error {
			return registry.PullAs(ctx, t.images.Within(bytes), name, r.imageName(), login.Username, login.Password, t.isCharged)
		})
		if err == nil {
			held, err = r.holdImage()
		}
	}
	if err != nil {
		return nil, nil, err
	}
	defer held.Release()
	if config, layers, err = t.work.Parts(ctx, held); err != nil {
		return nil, nil, err
	} else if pulled {
		return config, layers, t.charge(ctx, layers...)
	}
	t.inherit(layers)
	return config, layers, nil
}

func (t *tenantStore) isCharged(layer string) bool {
	_, charged := t.known.Sizes[layer]
	return charged
}

// write lets one of the tenant's builds at a time add up to that many bytes to the store.
func (t *tenantStore) write(ctx context.Context, most int64, add func(bytes int64) error) error {
	r := t.run
	select {
	case r.owner.storing <- struct{}{}:
		defer func() { <-r.owner.storing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	free := r.diskRoom()
	err := add(max(min(most, free), 0))
	switch {
	case !errors.Is(err, image.ErrTooLarge):
		return err
	case free < most:
		return errNoDiskRoom()
	}
	return r.errStorage(r.caller)
}

func (t *tenantStore) AddLayer(ctx context.Context, archive io.Reader) (string, error) {
	return t.add(ctx, func(work *image.Work) (string, error) { return work.AddLayer(ctx, archive) })
}

func (t *tenantStore) AddChanges(ctx context.Context, archive io.Reader, disk int64) (string, error) {
	return t.add(ctx, func(work *image.Work) (string, error) { return work.AddChanges(ctx, archive, disk) })
}

// add stores one layer within what is left of the quota.
func (t *tenantStore) add(ctx context.Context, store func(*image.Work) (string, error)) (id string, err error) {
	r := t.run
	err = t.write(ctx, r.maxStorage(r.caller)-r.shelf.used(), func(bytes int64) error {
		id, err = store(t.work.Within(bytes))
		return err
	})
	if err != nil {
		return "", err
	}
	return id, t.charge(ctx, id)
}

// charge counts layers against the tenant from now on, and fails if that takes it past its quota.
func (t *tenantStore) charge(ctx context.Context, layers ...string) error {
	for _, id := range layers {
		entries, err := t.Entries(ctx, id)
		if err != nil {
			return err
		}
		t.own.Sizes[id] = 0
		for _, e := range entries {
			t.own.Sizes[id] += max(e.Size, blockSize)
		}
	}
	return t.save(ctx)
}

func (t *tenantStore) save(ctx context.Context) error {
	r := t.run
	return r.shelf.locked(ctx, func() error {
		if err := r.shelf.writeContents(r.build.ID, t.own); err != nil {
			return err
		}
		return r.checkStorage(r.caller, r.shelf, 0)
	})
}

// inherit keeps layers charged once the builds that brought them have gone.
func (t *tenantStore) inherit(layers []string) {
	for _, id := range layers {
		if size, charged := t.known.Sizes[id]; charged {
			t.own.Sizes[id] = size
		}
	}
}

func (t *tenantStore) Recall(key string) (build.Cached, bool) {
	step, ok := t.known.Steps[key]
	if !ok || t.work.Hold(context.Background(), step.Layers...) != nil {
		return build.Cached{}, false
	}
	t.own.Steps[key] = step
	t.inherit(step.Layers)
	return step, true
}

func (t *tenantStore) Remember(key string, step build.Cached) error {
	step.Created = time.Now().UTC() // finer than an image's times, to tell which of two is the later
	t.own.Steps[key] = step
	return nil
}

// Name stops charging for the layers that the image does without, such as an upload's, and charges for its tree of folders.
func (t *tenantStore) Name(ctx context.Context, name string, config []byte) (build.Image, error) {
	var document struct {
		RootFS struct {
			DiffIDs []string `json:"diff_ids"`
		}
	}
	if err := json.Unmarshal(config, &document); err != nil {
		return build.Image{}, err
	}
	var layers []string
	for _, digest := range document.RootFS.DiffIDs {
		layers = append(layers, strings.TrimPrefix(digest, "sha256:"))
	}
	isDropped := func(id string) bool { return !slices.Contains(layers, id) }
	maps.DeleteFunc(t.own.Sizes, func(id string, _ int64) bool { return isDropped(id) })
	maps.DeleteFunc(t.own.Steps, func(_ string, step build.Cached) bool { return slices.ContainsFunc(step.Layers, isDropped) })
	files, err := t.Files(ctx, layers)
	if err != nil {
		return build.Image{}, err
	}
	t.own.Sizes[hashOf(strings.Join(layers, " "))] = blockSize * countFolders(files, "/")
	if err := t.save(ctx); err != nil {
		return build.Image{}, err
	}
	return t.Store.Name(ctx, name, config)
}

func countFolders(files build.Files, dir string) int64 {
	count := int64(1)
	names, _ := files.List(dir) // a stack of layers is in memory
	for _, name := range names {
		if e, _ := files.Stat(path.Join(dir, name)); e.IsDir() {
			count += countFolders(files, path.Join(dir, name))
		}
	}
	return count
}
