package discover

import (
	"io/fs"
	"os"
	"path"
	"slices"

	"github.com/sable/sable/internal/workspace/gitrepo"
	"github.com/sable/sable/internal/workspace/policy"
)

const (
	maxDepth  = 256
	maxLinked = 10_000
)

// Walk does what Link and Repository do, for the whole folder. It returns the hidden or redacted files that have several hard links.
func Walk(root *os.Root, p *policy.Policy) (linked []fs.FileInfo) {
	s := newSearch(root, p)
	s.visit(root, ".", p.Root(), fs.ModeDir)
	return s.linked
}

// visit looks at an entry, which has the path name in dir.
func (s *search) visit(dir *os.Root, name string, place policy.Place, kind fs.FileMode) {
	switch {
	case kind == fs.ModeSymlink:
		s.link(place)
	case kind.IsDir():
		s.folder(dir, name, place)
	case !kind.IsRegular():
	case place.Sight != policy.Shown:
		info, err := dir.Lstat(name)
		if err == nil && hasOtherNames(info) && len(s.linked) < maxLinked &&
			!slices.ContainsFunc(s.linked, func(other fs.FileInfo) bool { return os.SameFile(info, other) }) {
			s.linked = append(s.linked, info)
		}
	case name == "HEAD" && place.InGit() && place.InGitDir() == "HEAD":
		s.repository(place.GitDir, "")
	case name == ".git":
		checkout := path.Dir(path.Join(s.top, place.Path))
		if pointer := gitrepo.Pointer(policy.InRoot{Root: dir}.Line(name)); pointer != "" {
			if ends, _, inside := s.resolve(from(checkout, pointer)); inside {
				s.repository(ends[len(ends)-1], checkout)
			}
		}
	}
}

func (s *search) folder(parent *os.Root, name string, place policy.Place) {
	skipped := name == "node_modules" || name == "site-packages" ||
		place.InGit() && slices.Contains([]string{"objects", "refs", "logs", "lfs", "rr-cache"}, place.InGitDir())
	if skipped || s.depth == maxDepth {
		return
	}
	dir, err := parent.OpenRoot(name)
	if err != nil {
		return
	}
	defer dir.Close()
	s.depth++
	_ = gitrepo.List(dir, ".", func(entry fs.DirEntry) error { // what cannot be listed is judged when it is used
		s.visit(dir, entry.Name(), place.Child(entry.Name(), entry.Type()), entry.Type())
		return nil
	})
	s.depth--
}
