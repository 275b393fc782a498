package build

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/slashpath"
	"github.com/sable/sable/internal/protocol"
)

// maxCacheLayers is how many layers a cache mount may have before they are made into one.
const maxCacheLayers = 6

// Mount shows files to one command, and keeps all at its Target out of the image.
//
// It is no mount of the kernel's, but more layers beneath the writable one. So it works on every back end, keeps
// owners, and gives each of several builds a whole version of a cache: the last to end leaves its own for the next.
type Mount struct {
	Target string
	// From, if not nil, has the content, at Source. Otherwise it is an empty folder with Mode, UID and GID.
	From     Files
	Source   string
	Mode     int64
	UID, GID int
	// Cache, if not empty, names content that lasts from one build to the next, and starts as the above.
	Cache string
	// Locked has builds take turns with that cache, and ReadOnly drops this command's changes to it.
	Locked, ReadOnly bool
}

// laidMount is a Mount whose Target is absolute and, once it is laid, has no link in it.
type laidMount struct {
	Mount
	content *tree
	key     string   // of a cache
	layers  []string // those of a cache, which have nothing outside Target
	made    []string // the folders that the image lacks on the way to Target, the deepest first
	changes []*Entry
}

// gatherMounts reads the mounts' sources, and describes the mounts for a key. Parents come before children.
func (j *job) gatherMounts(ctx context.Context, mounts []Mount) (laid []*laidMount, described string, err error) {
	for _, m := range mounts {
		l := &laidMount{Mount: m, content: &tree{root: newFolder(m.Mode, owner{m.UID, m.GID})}}
		l.Target = j.absolute(m.Target)
		if m.From != nil {
			if l.content, err = j.gather(ctx, m.From, path.Join("/", m.Source)); err != nil {
				return nil, "", err
			}
		}
		digest, err := l.content.digest(ctx, false)
		if err != nil {
			return nil, "", err
		}
		if m.Cache != "" {
			l.key = j.b.key("cache", m.Cache, digest)
		}
		laid, described = append(laid, l), described+fmt.Sprintf("%q %s %s\n", l.Target, digest, l.key)
	}
	slices.SortStableFunc(laid, func(a, b *laidMount) int { return cmp.Compare(a.Target, b.Target) })
	return laid, described, nil
}

// lockMounts takes its locks in one order, so that no two builds wait for each other.
func (j *job) lockMounts(ctx context.Context, mounts []*laidMount) (release func(), err error) {
	var keys []string
	for _, m := range mounts {
		if m.Locked && m.key != "" {
			keys = append(keys, m.key)
		}
	}
	slices.Sort(keys)
	var held []func()
	release = func() {
		for _, unlock := range held {
			unlock()
		}
	}
	for _, key := range slices.Compact(keys) {
		unlock, err := j.b.Store.Lock(ctx, key)
		if err != nil {
			release()
			return nil, err
		}
		held = append(held, unlock)
	}
	return release, nil
}

// layMounts returns the stage's layers with those of the mounts over them.
func (j *job) layMounts(ctx context.Context, mounts []*laidMount) ([]string, error) {
	stack := slices.Clone(j.layers)
	for _, m := range mounts {
		beneath, err := j.b.Store.Files(ctx, stack)
		if err != nil {
			return nil, err
		}
		if err := m.locate(beneath); err != nil {
			return nil, err
		}
		if old, _ := beneath.Stat(m.Target); old.IsDir() && m.From == nil && m.key == "" {
			m.content.root.Mode = old.Mode // as a runtime mounts a tmpfs
		}
		var layers []string
		if m.key == "" {
			layers, err = j.b.writeLayer(ctx, beneath, func(w *layerWriter) error { return w.putMounted(m.Target, m.content) })
		} else {
			err = j.recallCache(ctx, m)
			layers = m.layers
		}
		if err != nil {
			return nil, err
		}
		stack = append(stack, layers...)
	}
	return stack, nil
}

func (m *laidMount) locate(beneath Files) (err error) {
	if m.Target, _, err = resolve(beneath, m.Target); err != nil {
		return err
	}
	if m.Target == "/" || slices.ContainsFunc([]string{"/proc", "/sys", "/dev", protocol.Runtime}, func(own string) bool { return slashpath.Within(m.Target, own) }) {
		return errdefs.Invalidf("cannot mount at %q, which the sandbox needs; choose another target", m.Target)
	}
	for dir := path.Dir(m.Target); ; dir = path.Dir(dir) {
		if _, err := beneath.Stat(dir); err == nil || dir == "/" {
			return nil
		}
		m.made = append(m.made, dir)
	}
}

// putMounted shows content, and nothing else, at target.
func (w *layerWriter) putMounted(target string, content *tree) error {
	if !content.root.IsDir() {
		return w.put(target, content.root)
	}
	err := w.putEmptied(target, content.root)
	for _, m := range content.members {
		if err == nil {
			err = w.put(path.Join(target, m.rel), m.Entry)
		}
	}
	return err
}

// recallCache fills in the layers of a cache. It writes them anew if there are none, too many, or they were at another target.
func (j *job) recallCache(ctx context.Context, m *laidMount) (err error) {
	content := m.content
	if last, ok := j.b.Store.Recall(m.key); ok && (!j.b.NoCache || j.b.used[m.key]) {
		if m.layers = last.Layers; last.Target == m.Target && len(last.Layers) <= maxCacheLayers {
			return nil
		}
		files, err := j.b.Store.Files(ctx, last.Layers)
		if err != nil {
			return err
		}
		if content, err = j.gather(ctx, files, last.Target); err != nil {
			return err
		}
	}
	m.layers, err = j.b.writeLayer(ctx, oneFile{}, func(w *layerWriter) error {
		w.placed[path.Dir(m.Target)] = newFolder(0, owner{}) // the folders on the way stay as each image has them
		return w.putMounted(m.Target, content)
	})
	return err
}

// keepCache adds what the command has changed to a cache.
func (j *job) keepCache(ctx context.Context, m *laidMount) error {
	if m.key == "" || m.ReadOnly {
		return nil
	}
	var added []string
	if slices.ContainsFunc(m.changes, func(e *Entry) bool { return subject(e) == m.Target && !e.IsDir() && path.Base(e.Name) != opaqueMarker }) {
		// The command has removed the folder itself, as it could not if that were a true mount.
		empty, err := j.b.writeEntries(ctx, []*Entry{named(m.content.root, m.Target), named(textEntry(""), path.Join(m.Target, opaqueMarker))})
		if err != nil {
			return err
		}
		m.layers = empty
	} else {
		var err error
		if added, err = j.b.writeEntries(ctx, m.changes); err != nil {
			return err
		}
	}
	if j.b.used == nil {
		j.b.used = map[string]bool{}
	}
	j.b.used[m.key] = true
	_, err := j.remember(Cached{Layers: slices.Concat(m.layers, added), Target: m.Target}, m.key)
	return err
}

func named(e *Entry, name string) *Entry {
	e = new(*e)
	e.Name = name
	return e
}

// mountOf returns the innermost mount that holds a path, or nil.
func mountOf(mounts []*laidMount, name string) (found *laidMount) {
	for _, m := range mounts {
		if slashpath.Within(name, m.Target) && (found == nil || len(m.Target) >= len(found.Target)) {
			found = m
		}
	}
	return found
}
