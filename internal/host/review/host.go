package review

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/host/safefs"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/workspace/policy"
)

// Folder is a folder, or a single file, of the host's that changes are meant for.
type Folder struct {
	Host  Name `json:"host"`
	Guest Name `json:"guest"` // where the sandbox has it
	File  bool `json:"file,omitzero"`
	// Rules are the mount's.
	Rules policy.Config `json:"rules,omitzero"`
	// Reviewed says that all its changes wait, and not only those that the rules hold.
	Reviewed bool `json:"reviewed,omitzero"`
}

// FolderOf describes a mount.
func FolderOf(m *mounts.Mount) Folder {
	return Folder{Host: Name(m.Host), Guest: Name(m.Guest), File: !m.Dir, Rules: m.Rules}
}

func (f Folder) isWorkspace() bool { return f.Guest == protocol.Workspace && !f.File }

// Path returns the Path of a change to the entry rel. In the workspace that is
// rel itself, and in any other mount the whole path in the sandbox.
func (f Folder) Path(rel string) Name {
	switch {
	case f.isWorkspace():
		return Name(rel)
	case f.File:
		return f.Guest
	}
	return Name(path.Join(string(f.Guest), rel))
}

// root is the folder that entries are relative to.
func (f Folder) root() string {
	if f.File {
		return filepath.Dir(string(f.Host))
	}
	return string(f.Host)
}

// folders returns those that the changes are meant for. Version 1 has only its workspace.
func (h *header) folders() []Folder {
	if len(h.Folders) > 0 {
		return h.Folders
	}
	return []Folder{{Host: h.Workspace, Guest: protocol.Workspace, Reviewed: true}}
}

// locate is the reverse of Folder.Path. It returns the index of the innermost folder that has p, or -1.
func locate(folders []Folder, p Name) (index int, rel string) {
	if !path.IsAbs(string(p)) {
		return slices.IndexFunc(folders, Folder.isWorkspace), string(p)
	}
	index = -1
	for i, f := range folders {
		if f.File && p == f.Guest {
			return i, filepath.Base(string(f.Host))
		}
		inside, ok := strings.CutPrefix(string(p), string(f.Guest)+"/")
		if ok && !f.File && !f.isWorkspace() && (index < 0 || len(inside) < len(rel)) {
			index, rel = i, inside
		}
	}
	return index, rel
}

// host is the host's side of a set: a walker for each of its folders.
type host struct {
	folders []Folder
	walkers []*walker // nil for a folder that no change is in
}

// openHost opens the folders that the changes are in.
func (s *Set) openHost() (*host, error) {
	folders := s.folders()
	used := make([]bool, len(folders))
	used[0] = len(folders) == 1
	for _, c := range s.Changes {
		i, _ := locate(folders, c.Path)
		used[i] = true
	}
	return newHost(folders, func(i int) (*os.Root, error) {
		if !used[i] && folders[i].Rules.Worktree != "" { // it says what the workspace has committed
			root, _ := openFolder(folders[i].root())
			return root, nil
		} else if !used[i] {
			return nil, nil
		}
		return openFolder(folders[i].root())
	})
}

// openWhatIsLeft opens the folders that still can be. It is for sealing, which must work without them.
func (s *Set) openWhatIsLeft() *host {
	folders := s.folders()
	h, _ := newHost(folders, func(i int) (*os.Root, error) {
		root, _ := openFolder(folders[i].root())
		return root, nil
	})
	return h
}

// openFolder opens a folder whose path held no link when it was checked.
func openFolder(dir string) (*os.Root, error) {
	resolved, err := filepath.EvalSymlinks(dir)
	if err == nil && resolved != dir {
		err = errors.New("its path now leads through a link")
	}
	var root *os.Root
	if err == nil {
		root, err = os.OpenRoot(dir)
	}
	if err != nil {
		return nil, errdefs.Invalidf("cannot open the folder %q: %w; put the folder back, or discard the changes", dir, safefs.Bare(err))
	}
	return root, nil
}

// newHost has open give each folder's root, or nil to leave it out.
func newHost(folders []Folder, open func(i int) (*os.Root, error)) (*host, error) {
	h := &host{folders: folders, walkers: make([]*walker, len(folders))}
	for i := range folders {
		root, err := open(i)
		if err != nil {
			return nil, errors.Join(err, h.close())
		}
		if root != nil {
			h.walkers[i] = newWalker(root, 0)
			h.walkers[i].names = map[string]map[string]bool{}
		}
	}
	return h, nil
}

// reopen opens the same folders again, to read in one place while h is in another.
func (h *host) reopen() (*host, error) {
	return newHost(h.folders, func(i int) (*os.Root, error) {
		if h.walkers[i] == nil {
			return nil, nil
		}
		return h.walkers[i].Root.OpenRoot(".")
	})
}

// each calls do with every open folder, and joins the errors.
func (h *host) each(do func(Folder, *walker) error) (err error) {
	for i, w := range h.walkers {
		if w != nil {
			err = errors.Join(err, do(h.folders[i], w))
		}
	}
	return err
}

func (h *host) close() error {
	return h.each(func(_ Folder, w *walker) error { return w.close() })
}

// back leaves every folder but the roots, and so restores every mode that was changed for now.
func (h *host) back() error {
	return h.each(func(_ Folder, w *walker) error { return w.Back() })
}

// walker returns the walker for p, which is the path of a change or of a folder above one, and p's path from its root.
func (h *host) walker(p Name) (w *walker, rel string) {
	i, rel := locate(h.folders, p)
	if i < 0 {
		return nil, ""
	}
	return h.walkers[i], rel
}

// find returns the entry at p, which is good until the next use of h.
func (h *host) find(p Name) (dirEntry, error) {
	w, rel := h.walker(p)
	if w == nil {
		return dirEntry{}, fs.ErrNotExist
	}
	return w.find(Name(rel))
}
