package review

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
)

var errNotFolder = errors.New("a link or a file stands where its folder was")

// way opens the folders of a tree, one name at a time and through no link. A
// Root alone would follow a link that stays inside it, such as one into .git.
type way struct {
	root *os.Root
	// need holds the permissions that a folder's owner is lent while the way is in it.
	need fs.FileMode
	// note, if not nil, is told of the loans before one is made.
	note func([]loan) error
	// admit, if not nil, may refuse a folder.
	admit func(fs.FileInfo) error

	levels []level
}

type level struct {
	name string
	dir  *os.Root
	lent bool
	mode fs.FileMode
}

// loan is a folder that has more permissions than its Mode for now.
type loan struct {
	Path Name        `json:"path"`
	Mode fs.FileMode `json:"mode"`
}

// to returns the folder rel, which is open until the way leaves it.
func (w *way) to(rel string) (*os.Root, error) {
	var names []string
	if rel != "." {
		names = strings.Split(rel, "/")
	}
	same := 0
	for same < min(len(names), len(w.levels)) && names[same] == w.levels[same].name {
		same++
	}
	if err := w.back(same); err != nil {
		return nil, err
	}
	for _, name := range names[same:] {
		if err := w.enter(name); err != nil {
			return nil, err
		}
	}
	return w.here(), nil
}

func (w *way) here() *os.Root {
	if len(w.levels) == 0 {
		return w.root
	}
	return w.levels[len(w.levels)-1].dir
}

func (w *way) enter(name string) error {
	parent := w.here()
	seen, err := parent.Lstat(name)
	switch {
	case err != nil:
		return err
	case !seen.IsDir():
		return errNotFolder
	case w.admit != nil:
		if err := w.admit(seen); err != nil {
			return err
		}
	}
	next := level{name: name, mode: seen.Mode(), lent: lacks(seen, w.need)}
	if next.lent {
		if w.note != nil {
			err = w.note(loans(append(w.levels, next)))
		}
		if err != nil {
			return err
		}
		if err := parent.Chmod(name, next.mode|w.need); err != nil {
			return err
		}
	}
	if next.dir, err = parent.OpenRoot(name); err == nil {
		if opened, statErr := next.dir.Stat("."); statErr != nil || !os.SameFile(seen, opened) {
			next.dir.Close()
			err = cmp.Or(statErr, errMoved)
		}
	}
	if err == nil {
		w.levels = append(w.levels, next)
	} else if next.lent {
		_ = parent.Chmod(name, next.mode) // the first error says more
	}
	return err
}

// lacks reports whether this process owns an entry, and has denied itself some of need.
func lacks(info fs.FileInfo, need fs.FileMode) bool {
	return info.Mode()&need != need && os.Geteuid() > 0 && factsOf(info).uid == os.Geteuid()
}

func loans(levels []level) (all []loan) {
	rel := ""
	for _, l := range levels {
		if rel = path.Join(rel, l.name); l.lent {
			all = append(all, loan{Name(rel), l.mode})
		}
	}
	return all
}

// back leaves all but the first depth folders of the way.
func (w *way) back(depth int) (err error) {
	for _, l := range slices.Backward(w.levels[depth:]) {
		if l.lent {
			err = cmp.Or(err, withFolder(l.dir, func(f *os.File) error { return f.Chmod(l.mode) }))
		}
		l.dir.Close()
	}
	w.levels = w.levels[:depth]
	return err
}

// spot is a name in an open folder. info is nil if nothing has that name.
type spot struct {
	dir  *os.Root
	name string
	info fs.FileInfo
	lend bool // a file's owner may be lent the right to read it
}

// find returns the spot of rel, which is good until the way moves.
func (w *way) find(rel Name) (spot, error) {
	dir, err := w.to(path.Dir(string(rel)))
	if err != nil {
		return spot{}, err
	}
	at := spot{dir: dir, name: path.Base(string(rel)), lend: w.need != 0}
	if at.info, err = dir.Lstat(at.name); errors.Is(err, fs.ErrNotExist) {
		return at, nil
	}
	return at, err
}

// list returns the entries of the folder rel by name, and whether an overlay has marked it opaque.
func (w *way) list(rel string) (entries []fs.FileInfo, opaque bool, err error) {
	dir, err := w.to(rel)
	if err != nil {
		return nil, false, err
	}
	err = withFolder(dir, func(f *os.File) (err error) {
		opaque = isOpaque(f)
		entries, err = f.Readdir(-1)
		return err
	})
	slices.SortFunc(entries, func(a, b fs.FileInfo) int { return strings.Compare(a.Name(), b.Name()) })
	return entries, opaque, err
}

func withFolder(dir *os.Root, use func(*os.File) error) error {
	f, err := dir.Open(".")
	if err != nil {
		return err
	}
	defer f.Close()
	return use(f)
}
