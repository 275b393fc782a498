package image

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/sable/sable/internal/host/image/owner"
)

// The bounds of each owner's build cache: its steps, its cache mounts and its cached images. Tests lower them.
var (
	maxCachedSteps       = 10_000
	maxCacheBytes  int64 = 20 << 30
)

// spareCachedImages is how long a cached image stays whatever the bounds, so that the sandbox that asked for it finds it.
const spareCachedImages = time.Hour

// Usage is what the builds of one owner take. A layer counts once, and not at all if one of the operator's named images has it.
type Usage struct {
	// Owner is as owner.ID has it. Tenant is empty for the operator, and for a tenant that has no cached step.
	Owner, Tenant string
	// Images is the bytes of the tenant's named images, and Cache those that only its build cache has.
	Images, Cache int64
	Steps         int
	Used          time.Time // when one of those steps last was
}

// tally adds up one owner's layers.
type tally struct {
	Usage
	counted map[string]bool
}

// tallies counts the named images, and then gives each step to keep, the last used first. It counts the steps that are kept.
func (s *Store) tallies(records []record, keep func(step step, with Usage) bool) map[string]*tally {
	records = slices.DeleteFunc(slices.Clone(records), func(rec record) bool { return owner.IsCached(rec.Name) })
	operators, all := map[string]bool{}, map[string]*tally{}
	for _, rec := range records {
		for _, id := range rec.Layers {
			operators[id] = operators[id] || owner.Of(rec.Name) == owner.Operator
		}
	}
	of := func(id string) *tally {
		all[id] = cmp.Or(all[id], &tally{Usage{Owner: id}, map[string]bool{}})
		return all[id]
	}
	added := func(t *tally, layers []string) (bytes int64) {
		for _, id := range slices.Compact(slices.Sorted(slices.Values(layers))) {
			if !operators[id] && !t.counted[id] {
				l, _ := s.layer(id) // one that is gone takes nothing
				bytes += l.Size
			}
		}
		return bytes
	}
	count := func(t *tally, layers []string) {
		for _, id := range layers {
			t.counted[id] = true
		}
	}
	for _, rec := range records {
		t := of(owner.Of(rec.Name))
		t.Images += added(t, rec.Layers)
		count(t, rec.Layers)
	}
	for _, step := range s.steps() {
		t := of(owner.ID(step.Tenant))
		with := t.Usage
		with.Tenant, with.Cache, with.Steps = step.Tenant, t.Cache+added(t, step.Layers), t.Steps+1
		if with.Used.IsZero() {
			with.Used = step.used
		}
		if keep(step, with) {
			t.Usage = with
			count(t, step.Layers)
		}
	}
	return all
}

// Usages returns that of each owner who has an image or a cached step, in order of ID.
func (s *Store) Usages() (usages []Usage, err error) {
	records, err := s.records()
	all := s.tallies(records, func(step, Usage) bool { return true })
	for _, id := range slices.Sorted(maps.Keys(all)) {
		usages = append(usages, all[id].Usage)
	}
	return usages, err
}

// RemoveCache forgets the cached steps, cache mounts and cached images of the owner with that ID. Sandboxes and builds
// that are running keep their files.
func (s *Store) RemoveCache(ctx context.Context, id string) error {
	return s.withoutCollector(ctx, func() error {
		return s.forgetSteps(func(step step) bool { return owner.ID(step.Tenant) == id })
	})
}

func (s *Store) forgetSteps(unwanted func(step) bool) error {
	for _, step := range s.steps() {
		if !unwanted(step) {
			continue
		}
		if err := os.Remove(s.path("steps", step.key)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// forgetStepsOf forgets the steps that made a cached image and no other, so that it is built anew and not from them.
func (s *Store) forgetStepsOf(image record, all []record) error {
	isOwn := func(layer string) bool {
		return slices.Contains(image.Layers, layer) &&
			!slices.ContainsFunc(all, func(rec record) bool { return rec.Name != image.Name && slices.Contains(rec.Layers, layer) })
	}
	return s.forgetSteps(func(step step) bool { return step.Image == image.Name || slices.ContainsFunc(step.Layers, isOwn) })
}

// trimCaches forgets the steps that are too old, damaged or beyond their owner's bounds, and the cached images that were
// theirs. It returns the other records, and the layers of the other steps.
func (s *Store) trimCaches(records []record, builds running) (kept []record, layers []string) {
	wanted := map[string]bool{}
	s.tallies(records, func(step step, with Usage) bool {
		age := time.Since(step.used)
		if age > stepLife || (with.Steps > maxCachedSteps || with.Cache > maxCacheBytes) && (step.Image == "" || age > spareCachedImages) {
			_ = os.Remove(s.path("steps", step.key)) // or Recall sees that its layers are gone
			return false
		}
		wanted[step.Image], layers = true, append(layers, step.Layers...)
		return true
	})
	if len(builds.ids) > 0 { // one may have named a cached image, and be about to remember it
		return records, layers
	}
	return slices.DeleteFunc(records, func(rec record) bool {
		return owner.IsCached(rec.Name) && !wanted[rec.Name] && os.Remove(s.path("names", hashOf(rec.Name))) == nil
	}), layers
}
