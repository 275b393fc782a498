package review

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/workspace/journal"
	"github.com/sable/sable/internal/workspace/layer"
)

// Layers returns the folder in which the gate keeps its layers, one for each writable mount of the plan; see package layer.
// It is on the path of every start, so it waits for no disk.
func (d *Draft) Layers() (dir string, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	s := d.set
	if s.View == Copy && d.used {
		return "", errdefs.Unavailablef("the changes of %s are in a copy, which the gate cannot serve; apply or discard them, and start again", s.ID())
	}
	if err = d.create(); err == nil {
		err = s.dir.Mkdir(layersDir, 0o700)
	}
	if err == nil || errors.Is(err, fs.ErrExist) {
		s.View = Gate
		err = write(s.dir, headerFile, &s.header, false)
	}
	if err != nil {
		return "", errdefs.Unavailablef("cannot make a place for the changes that wait: %w; check SABLE_HOME and its room", err)
	}
	return filepath.Join(s.dir.Name(), layersDir), nil
}

// hasLayers reports whether the gate has kept anything.
func (s *Set) hasLayers() bool {
	layers, err := s.dir.Open(layersDir)
	if err != nil {
		return !errors.Is(err, fs.ErrNotExist)
	}
	defer layers.Close()
	names, _ := layers.Readdirnames(1)
	return len(names) > 0
}

// gateGrace is how long a gate may take to notice that its sandbox is gone.
const gateGrace = 3 * time.Second

// gateEnded reports whether nothing can write to the layers any more, and waits a moment for that.
func (s *Set) gateEnded() bool {
	layers, err := s.dir.OpenRoot(layersDir)
	if err != nil {
		return true
	}
	defer layers.Close()
	for deadline := time.Now().Add(gateGrace); layer.InUse(layers); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

// layerBaseline returns the part of a host folder that its layer covers.
func (s *Set) layerBaseline(i int, h *host) (*node, error) {
	layers, err := s.dir.OpenRoot(layersDir)
	if err != nil {
		return nil, err
	}
	defer layers.Close()
	origins, err := layer.Read(layers, i)
	if err != nil {
		return nil, err
	}
	j, root := s.newJudge(h, false), &node{}
	folders := map[string]*node{".": root}
	for _, rel := range slices.Sorted(maps.Keys(origins)) { // each folder comes first, and its entries by name
		old, parent := origins[rel], folders[path.Dir(rel)]
		if parent == nil || rel == "." {
			continue
		}
		if old == nil { // the code may have seen a substitute that is all there is to the host's file
			hidden := &Change{Path: s.Folders[i].Path(rel), place: j.policy(i).Judge(rel, 0)}
			j.findOriginal(hidden)
			if hidden.Old != nil {
				parent.Children = append(parent.Children, &node{Name: Name(path.Base(rel)), Entry: *hidden.Old})
			}
			continue
		}
		n := &node{Name: Name(path.Base(rel)), Entry: entryFrom(old), Fixed: special(old.Mode)}
		// Git's own files are compared with what the code saw, since it builds on the host's commits as they come.
		if s.Folders[i].Reviewed && s.writtenSince(old.CTime) && !j.policy(i).Judge(rel, old.Mode.Type()).InGit() {
			n.Stamp, n.SHA256 = stamp{}, "" // now nothing on the host can pass for it
		}
		if parent.Children = append(parent.Children, n); n.isDir() {
			folders[rel] = n
		}
	}
	return root, nil
}

// writtenSince reports whether a file's change time lies after the set's start. One in the future is another machine's.
func (h *header) writtenSince(ctime int64) bool {
	return ctime > h.Created.UnixNano() && ctime <= time.Now().UnixNano()
}

func entryFrom(old *journal.Entry) Entry {
	switch e := (Entry{Mode: old.Mode & keptBits}); {
	case e.isLink():
		return Entry{Mode: os.ModeSymlink, Link: Name(old.Link)}
	case e.isFile():
		return Entry{Mode: e.Mode, Size: old.Size, SHA256: old.SHA256, Stamp: stamp{old.Ino, old.MTime, old.CTime}}
	default:
		return e
	}
}

// isGatesTemporary reports whether a name is one under which the gate copies a file into a layer. One that is killed leaves a part there.
func isGatesTemporary(name string) bool {
	random, ok := strings.CutPrefix(name, ".sable-")
	return ok && len(random) == len(rand.Text()) && random == strings.ToUpper(random)
}
