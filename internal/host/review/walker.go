package review

import (
	"errors"
	"io/fs"
	"os"
	"path"

	"github.com/sable/sable/internal/host/safefs"
)

var (
	errNotFolder = errors.New("a link or a file stands where its folder was")
	errSpelling  = errors.New("the host has an entry whose name differs only in spelling")
)

// absent reports whether an error of find means that nothing has that very path.
func absent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, errNotFolder) || errors.Is(err, errSpelling)
}

// walker opens the folders of a tree without following a link, even those to which their owner has denied itself access.
type walker struct {
	safefs.Walker
	// need holds the permissions that a folder's owner is given while the walker is in it.
	need fs.FileMode
	// note, if not nil, is given all the tempChmods before a new one is made.
	note func([]tempChmod) error
	// names, if not nil, remembers what each folder lists, and no other spelling
	// is taken. Where names ignore case, a file's old name would pass for its new one.
	names map[string]map[string]bool

	tempChmods []tempChmod
}

func newWalker(root *os.Root, need fs.FileMode) *walker {
	w := &walker{need: need}
	w.Walker = safefs.Walker{Root: root, Step: w.enter, Leave: w.leave}
	return w
}

// close also closes the root.
func (w *walker) close() error {
	defer w.Root.Close()
	return w.Back()
}

func (w *walker) enter(parent *os.Root, rel string) (*os.Root, error) {
	name := path.Base(rel)
	seen, err := parent.Lstat(name)
	switch {
	case err != nil:
		return nil, err
	case !seen.IsDir():
		return nil, errNotFolder
	}
	if err := w.checkSpelling(parent, rel); err != nil {
		return nil, err
	}
	if !lacks(seen, w.need) {
		return safefs.Enter(parent, name, seen)
	}
	tempChmods := append(w.tempChmods[:len(w.tempChmods):len(w.tempChmods)], tempChmod{Name(rel), seen.Mode()})
	if w.note != nil {
		if err := w.note(tempChmods); err != nil {
			return nil, err
		}
	}
	if err := parent.Chmod(name, seen.Mode()|w.need); err != nil {
		return nil, err
	}
	dir, err := safefs.Enter(parent, name, seen)
	if err != nil {
		_ = parent.Chmod(name, seen.Mode()) // the first error says more
		return nil, err
	}
	w.tempChmods = tempChmods
	return dir, nil
}

func (w *walker) leave(dir *os.Root, rel string) error {
	last := len(w.tempChmods) - 1
	if last < 0 || w.tempChmods[last].Path != Name(rel) {
		return nil
	}
	mode := w.tempChmods[last].Mode
	w.tempChmods = w.tempChmods[:last]
	return withFolder(dir, func(f *os.File) error { return f.Chmod(mode) })
}

// lacks reports whether this process owns an entry, and has denied itself some of need.
func lacks(info fs.FileInfo, need fs.FileMode) bool {
	return info.Mode()&need != need && os.Geteuid() > 0 && factsOf(info).uid == os.Geteuid()
}

// find returns the entry at rel, which is good until the walker moves.
func (w *walker) find(rel Name) (dirEntry, error) {
	dir, err := w.To(path.Dir(string(rel)))
	if err != nil {
		return dirEntry{}, err
	}
	at := dirEntry{dir: dir, name: path.Base(string(rel)), mayChmod: w.need != 0}
	if at.info, err = dir.Lstat(at.name); errors.Is(err, fs.ErrNotExist) {
		return at, nil
	} else if err == nil {
		err = w.checkSpelling(dir, string(rel))
	}
	if err != nil {
		return dirEntry{}, err
	}
	return at, nil
}

// checkSpelling fails if dir lists the entry that was just found there only under another spelling.
func (w *walker) checkSpelling(dir *os.Root, rel string) error {
	if w.names == nil {
		return nil
	}
	parent := path.Dir(rel)
	if !w.names[parent][path.Base(rel)] { // it may have been made since the folder was listed
		names, err := namesIn(dir)
		if err != nil {
			return err
		}
		w.names[parent] = make(map[string]bool, len(names))
		for _, name := range names {
			w.names[parent][name] = true
		}
	}
	if !w.names[parent][path.Base(rel)] {
		return errSpelling
	}
	return nil
}

// learn notes an entry that has just been made.
func (w *walker) learn(rel string) {
	if listed := w.names[path.Dir(rel)]; listed != nil {
		listed[path.Base(rel)] = true
	}
}

// list returns the folder rel, which is open until the walker leaves it, and its entries by name.
func (w *walker) list(rel string) (dir *os.Root, entries []fs.FileInfo, err error) {
	if dir, err = w.To(rel); err == nil {
		entries, err = safefs.List(dir)
	}
	return dir, entries, err
}
