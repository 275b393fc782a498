package image

import (
	"crypto/rand"
	"encoding/json"
	"os"
	"time"

	"github.com/sable/sable/internal/host/build"
)

// stepLife is how long a cached step stays after its last use.
const stepLife = 14 * 24 * time.Hour

// Recall returns what Remember was last given for key, if all its layers are there.
func (w *Work) Recall(key string) (build.Cached, bool) {
	s := w.store
	result, ok := s.readStep(key)
	for _, id := range result.Layers {
		if _, err := os.Stat(s.path("layers", layerFolder(id))); err != nil {
			return build.Cached{}, false
		}
	}
	if ok {
		_ = os.Chtimes(s.path("steps", key), time.Time{}, time.Now()) // or it is only forgotten sooner
	}
	return result, ok
}

// Remember does not wait for the disk. A record that a power cut has damaged is none.
func (w *Work) Remember(key string, result build.Cached) error {
	data, err := json.Marshal(result)
	if err != nil {
		return err
	}
	temp := w.store.path("tmp", rand.Text())
	if err := os.WriteFile(temp, data, 0o600); err != nil {
		return err
	}
	return os.Rename(temp, w.store.path("steps", key))
}

func (s *Store) readStep(key string) (result build.Cached, ok bool) {
	data, err := os.ReadFile(s.path("steps", key))
	return result, err == nil && json.Unmarshal(data, &result) == nil
}

// neededBySteps forgets the steps that are too old or are damaged, and returns the layers of the others.
func (s *Store) neededBySteps() (layers []string) {
	entries, _ := os.ReadDir(s.path("steps")) // a store that has had no build has none
	for _, e := range entries {
		result, ok := s.readStep(e.Name())
		if info, err := e.Info(); !ok || err != nil || time.Since(info.ModTime()) > stepLife {
			_ = os.Remove(s.path("steps", e.Name())) // Recall sees that its layers are gone
		} else {
			layers = append(layers, result.Layers...)
		}
	}
	return layers
}
