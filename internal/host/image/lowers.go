package image

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/lockfile"
)

// maxLowers bounds the folders beneath one writable root, each of which slows a search for a missing file.
const maxLowers = 24

// Owners says how an image's owners and extended attributes are put on the host's files, to suit a kind of sandbox.
type Owners interface {
	// Name sets the folders that are made in this way apart from others.
	Name() string
	// Apply gives each of files, beneath root, its owner and attributes. Root's ids are those that they have already.
	Apply(ctx context.Context, root string, files []Owned) error
}

// Owned is an entry that is not plainly root's.
type Owned struct {
	Path     string // from "/"
	UID, GID int
	Xattrs   map[string][]byte
}

// Lowers are the read-only layers of a writable root, in the form that the kernel's overlay takes. They stay until Release.
type Lowers struct {
	// Dir holds those of every image. The next two are relative to it.
	Dir string
	// Folders has the topmost first.
	Folders []string
	// SetID is an archive of the set-id files and those with capabilities, which Folders have without either.
	SetID string
	lock  *os.File
}

// Release lets them go.
func (l *Lowers) Release() { _ = l.lock.Close() }

// Layers returns the IDs of the image's layers, the lowest first.
func (r *Ref) Layers() ([]string, error) {
	if r.Format == 1 {
		return nil, errFormat1
	}
	return slices.Clone(r.rec.Layers), nil
}

// Store returns the store that the image is in.
func (r *Ref) Store() *Store { return r.store }

// packerFile is in the layer of a root tarball whose packer the code stands in for, and has that uid. See chooseUser.
const packerFile = "packer"

// packerOf returns the uid whose files in the lowest of layers count as the code's.
func (s *Store) packerOf(layers []string) int {
	if len(layers) > 0 {
		text, _ := os.ReadFile(s.path("layers", layerFolder(layers[0]), packerFile)) // few have one
		if uid, err := strconv.Atoi(string(text)); err == nil {
			return uid
		}
	}
	return codeID
}

func (s *Store) lowerID(layers []string, owners Owners) string {
	return hashOf(owners.Name() + " " + strconv.Itoa(s.packerOf(layers)) + " " + strings.Join(layers, " "))
}

// Lowers returns the folders for a stack of stored layers. On the first use it makes one folder, with what
// differs from the longest start of the stack that has folders already. Most files there are hard links.
func (s *Store) Lowers(ctx context.Context, layers []string, owners Owners) (*Lowers, error) {
	held, err := s.holdLowers(ctx, s.lowerID(layers, owners))
	if !errors.Is(err, fs.ErrNotExist) {
		return held, err
	}
	locked := s.withoutCollector
	if s.isBuilding() { // a build collects at its end, and not at each step
		locked = s.shareLock
	}
	err = locked(ctx, func() error {
		id := s.lowerID(layers, owners)
		err := s.ensure(ctx, "lowers", id, func(dir string) error { return s.writeLower(ctx, dir, layers, owners) })
		if err == nil {
			held, err = s.holdLowers(ctx, id)
		}
		return err
	})
	return held, err
}

func (s *Store) holdLowers(ctx context.Context, id string) (*Lowers, error) {
	lock, err := lockfile.Share(ctx, s.path("lowers", id, "lock"))
	if err != nil {
		return nil, err
	}
	l := &Lowers{Dir: s.path("lowers"), SetID: id + "/" + setIDFile, lock: lock}
	stack, err := s.stackOf(id)
	if err != nil {
		l.Release()
		return nil, errdefs.Unavailablef("the image store is damaged (%v); delete %s", err, s.path("lowers", id))
	}
	for _, id := range stack {
		l.Folders = append(l.Folders, id+"/fs")
	}
	return l, nil
}

// stackOf returns a lower folder's ID, and those of the ones beneath it.
func (s *Store) stackOf(id string) ([]string, error) {
	beneath, err := os.ReadFile(s.path("lowers", id, "beneath"))
	return append([]string{id}, strings.Fields(string(beneath))...), err
}

func (s *Store) writeLower(ctx context.Context, dir string, layers []string, owners Owners) error {
	var beneath []string
	shared, most := len(layers)-1, maxLowers-1
	for ; shared > 0; shared-- {
		if stack, err := s.stackOf(s.lowerID(layers[:shared], owners)); err == nil && len(stack) <= most {
			beneath = stack
			break
		} else if err == nil {
			most = maxLowers / 2 // which leaves room, so that a build's next steps need not each write all this again
		}
	}
	before, after, err := s.treesOf(ctx, layers, max(shared, 0))
	if err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	for name, content := range map[string][]string{"lock": nil, "beneath": beneath, "layers": layers} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(strings.Join(content, "\n")), 0o600); err != nil {
			return err
		}
	}
	if err := writeSetID(filepath.Join(dir, setIDFile), after); err != nil {
		return err
	}
	return writeDifference(ctx, filepath.Join(dir, "fs"), before, after, owners)
}

// treesOf returns the roots of the first shared of layers, and of all of them.
func (s *Store) treesOf(ctx context.Context, layers []string, shared int) (before, after *node, err error) {
	beneath, err := s.stack(ctx, s.longestStart(layers[:shared]), layers[:shared])
	if err != nil {
		return nil, nil, err
	}
	start := s.longestStart(layers)
	if len(start.layers) < shared {
		start = beneath
	}
	whole, err := s.stack(ctx, start, layers)
	if err != nil {
		return nil, nil, err
	}
	return beneath.root, whole.root, nil
}

func (s *Store) applyAll(ctx context.Context, t *tree, layers []string) error {
	for _, id := range layers {
		if err := t.applyStored(ctx, s.path("layers", layerFolder(id))); err != nil {
			return err
		}
		if t.layer == 1 {
			t.handOver(s.packerOf(layers))
		}
	}
	return nil
}

// neededLowers returns the IDs of those that are in use, may serve a running build or hold a start of one of stacks, and of all beneath them.
// It returns the others' locks too, which keep them from coming into use.
func (s *Store) neededLowers(stacks [][]string, builds running) (needed []string, locks []*os.File) {
	entries, _ := os.ReadDir(s.path("lowers")) // the collector reports a failure
	for _, e := range entries {
		text, _ := os.ReadFile(s.path("lowers", e.Name(), "layers"))
		layers := strings.Fields(string(text))
		starts := func(stack []string) bool { return slices.Equal(stack[:min(len(stack), len(layers))], layers) }
		if !slices.ContainsFunc(stacks, starts) && (len(builds.ids) == 0 || !builds.holdsAll(layers)) {
			if lock, err := lockfile.TryLock(s.path("lowers", e.Name(), "lock")); err == nil {
				locks = append(locks, lock)
				continue
			}
		}
		stack, _ := s.stackOf(e.Name())
		needed = append(needed, stack...)
	}
	return needed, locks
}

// sortTopFirst puts each lower folder before those beneath it, so that a collector that is killed leaves every stack whole.
func (s *Store) sortTopFirst(lowers []fs.DirEntry) {
	heights := map[string]int{}
	for _, e := range lowers {
		stack, _ := s.stackOf(e.Name())
		heights[e.Name()] = len(stack)
	}
	slices.SortStableFunc(lowers, func(a, b fs.DirEntry) int { return heights[b.Name()] - heights[a.Name()] })
}
