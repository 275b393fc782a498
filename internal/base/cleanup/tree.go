package cleanup

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
)

// maxDepth bounds the descriptors that RemoveTree holds.
const maxDepth = 32

// RemoveTree removes a tree that code has made, however deep it is and whatever
// its permissions are. It follows no link. A tree that is missing is no error.
func RemoveTree(dir *os.Root, name string) error {
	for {
		r := remover{dir: dir, top: name}
		if err := r.remove(dir, name, name, 0); !r.lifted {
			return err
		}
	}
}

// remover makes one pass over a tree. It moves what lies too deep to the top, for the next pass.
type remover struct {
	dir    *os.Root
	top    string
	lifted bool
}

// remove removes name from parent, which is rel from r.dir. After an error it goes on, and returns the first.
func (r *remover) remove(parent *os.Root, name, rel string, depth int) error {
	failed := parent.Remove(name)
	if failed == nil || errors.Is(failed, fs.ErrNotExist) {
		return nil
	}
	if info, err := parent.Lstat(name); err != nil || !info.IsDir() {
		return failed
	}
	_ = parent.Chmod(name, 0o700) // if it matters, what follows fails
	if depth == maxDepth {
		err := r.dir.Rename(rel, r.top+"/"+rand.Text())
		r.lifted = r.lifted || err == nil
		return err
	}
	sub, err := parent.OpenRoot(name)
	if err != nil {
		return err
	}
	children, first := fs.ReadDir(sub.FS(), ".")
	for _, child := range children {
		if err := r.remove(sub, child.Name(), rel+"/"+child.Name(), depth+1); first == nil {
			first = err
		}
	}
	sub.Close()
	if first != nil {
		return first
	}
	return parent.Remove(name)
}
