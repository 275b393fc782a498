package image

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/sable/sable/internal/base/lockfile"
)

// A build may take an hour, and a busy server always has one, so the collector runs beside builds.
// Each keeps a locked file in builds, which lists the layers that it needs.

// stepLockPrefix starts the names of the locks in tmp that builds share.
const stepLockPrefix = "steps-"

// Hold keeps layers from the collector until Close. It fails with fs.ErrNotExist if one is gone.
func (w *Work) Hold(ctx context.Context, layers ...string) error {
	return w.store.shareLock(ctx, func() error { return w.hold(layers...) })
}

// hold needs the store's lock.
func (w *Work) hold(layers ...string) error {
	for _, id := range layers {
		if _, err := os.Stat(w.store.path("layers", layerFolder(id))); err != nil {
			return err
		}
	}
	_, err := w.held.WriteString("\n" + strings.Join(layers, "\n"))
	return err
}

// tempPath returns a new name in tmp, which the collector leaves alone until Close.
func (w *Work) tempPath() string { return w.store.path("tmp", w.id+rand.Text()) }

// isBuilding reports whether any build is under way.
func (s *Store) isBuilding() bool {
	entries, _ := os.ReadDir(s.path("builds")) // a store that has had no build has none
	return slices.ContainsFunc(entries, func(e fs.DirEntry) bool {
		held, _ := lockfile.IsHeld(s.path("builds", e.Name())) // or it has just ended
		return held
	})
}

// running is what the builds that are under way need.
type running struct {
	ids    []string
	layers map[string]bool
}

// running removes the files of builds that were killed. It needs the collector's lock.
func (s *Store) running() (running, error) {
	for _, file := range lockfile.Abandoned(s.path("builds"), "") {
		_ = lockfile.Remove(file) // or its layers stay until the next time
	}
	r := running{layers: map[string]bool{}}
	entries, err := os.ReadDir(s.path("builds"))
	for _, e := range entries {
		text, err := os.ReadFile(s.path("builds", e.Name()))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return r, err
		}
		r.ids = append(r.ids, e.Name())
		for id := range strings.FieldsSeq(string(text)) {
			r.layers[id] = true
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return r, err
}

// usesTemp reports whether a name in tmp may be in use.
func (r running) usesTemp(name string) bool {
	return slices.ContainsFunc(r.ids, func(id string) bool { return strings.HasPrefix(name, id) || strings.HasPrefix(name, stepLockPrefix) })
}

func (r running) holdsAll(layers []string) bool {
	return !slices.ContainsFunc(layers, func(id string) bool { return !r.layers[id] })
}
