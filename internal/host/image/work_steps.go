package image

import (
	"context"
	"encoding/json"
	"os"
	"slices"
	"time"

	"github.com/sable/sable/internal/host/build"
)

// stepLife is how long a cached step stays after its last use.
const stepLife = 14 * 24 * time.Hour

// Recall returns what Remember was last given for key, if all its layers are there.
func (w *Work) Recall(key string) (build.Cached, bool) {
	s := w.store
	step, ok := s.readStep(key)
	if !ok || w.Hold(context.Background(), step.Layers...) != nil {
		return build.Cached{}, false
	}
	_ = os.Chtimes(s.path("steps", key), time.Time{}, time.Now()) // or it is only forgotten sooner
	return step.Cached, true
}

// Remember does not wait for the disk. A record that a power cut has damaged is none.
func (w *Work) Remember(key string, result build.Cached) error {
	data, err := json.Marshal(step{Cached: result, Tenant: w.Tenant})
	if err != nil {
		return err
	}
	w.wrote = true // the cache may now be beyond its bounds
	temp := w.tempPath()
	if err := os.WriteFile(temp, data, 0o600); err != nil {
		return err
	}
	return os.Rename(temp, w.store.path("steps", key))
}

// step is what a file in steps holds.
type step struct {
	build.Cached
	Tenant string `json:"tenant,omitempty"`

	key  string
	used time.Time // zero if it is damaged
}

func (s *Store) readStep(key string) (result step, ok bool) {
	data, err := os.ReadFile(s.path("steps", key))
	result.key = key
	return result, err == nil && json.Unmarshal(data, &result) == nil
}

// steps has the last used first.
func (s *Store) steps() (all []step) {
	entries, _ := os.ReadDir(s.path("steps")) // a store that has had no build has none
	for _, e := range entries {
		result, ok := s.readStep(e.Name())
		if info, err := e.Info(); ok && err == nil {
			result.used = info.ModTime()
		}
		all = append(all, result)
	}
	slices.SortStableFunc(all, func(a, b step) int { return b.used.Compare(a.used) })
	return all
}
