package substitute

import (
	"io/fs"
	"path"
	"path/filepath"
	"strings"

	"github.com/sable/sable/internal/base/slashpath"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/workspace/gitrepo"
	"github.com/sable/sable/internal/workspace/policy"
)

const maxIndexes = 64

// location is a path in one of the folders.
type location struct {
	folder int
	rel    string
}

// enclosing returns the index of the nearest repository above an entry, if the code can read that repository, and the entry's path in it.
func (s *Source) enclosing(folder int, place policy.Place) (*gitrepo.Index, string) {
	p, host := place.Policy(), policy.InRoot{Root: s.folders[folder].Root}
	for dir := place.Path; dir != "."; {
		dir = path.Dir(dir)
		at := location{folder, policy.Join(dir, ".git")}
		kind, ok := host.Type(at.rel)
		if !ok {
			continue
		} else if p.Judge(at.rel, kind).Sight == policy.Hidden {
			break
		}
		if !kind.IsDir() {
			pointer := gitrepo.Pointer(host.Line(at.rel))
			if at, ok = s.locate(gitrepo.Locate(filepath.Join(s.folders[folder].Host, dir), pointer)); !ok || pointer == "" {
				break
			}
		}
		if at.folder != folder { // all of a sandbox's folders have the same globs
			other := s.folders[at.folder]
			p = policy.New(policy.Config{Host: protocol.Text(other.Host), Guest: protocol.Text(filepath.ToSlash(other.Host)), Cwd: p.Cwd, Hide: p.Hide}, policy.InRoot{Root: other.Root})
		}
		if index := s.index(at); s.readable(p, at.folder, index.Repo) {
			return index, strings.TrimPrefix(place.Path, dir+"/")
		}
		break
	}
	return nil, ""
}

// locate finds a host path in the folders.
func (s *Source) locate(hostPath string) (at location, ok bool) {
	for i, folder := range s.folders {
		if top := filepath.ToSlash(folder.Host); folder.Root != nil && slashpath.Within(hostPath, top) {
			if rel := path.Join(".", hostPath[len(top):]); !ok || len(rel) < len(at.rel) || rel == "." {
				at, ok = location{i, rel}, true
			}
		}
	}
	return at, ok
}

func (s *Source) index(at location) *gitrepo.Index {
	if s.indexes[at] == nil {
		if len(s.indexes) == maxIndexes {
			clear(s.indexes)
			clear(s.blobs)
		}
		s.indexes[at] = gitrepo.Open(s.folders[at.folder].Root, at.rel).Index()
	}
	return s.indexes[at]
}

// readable reports whether the code sees a repository's index and objects. A link on the way could lead to hidden ones.
func (s *Source) readable(p *policy.Policy, folder int, repo *gitrepo.Repo) bool {
	objects := path.Join(repo.Common, "objects")
	for _, dir := range []string{repo.Dir, objects} {
		for ; dir != "."; dir = path.Dir(dir) {
			if kind, _ := (policy.InRoot{Root: s.folders[folder].Root}).Type(dir); !kind.IsDir() {
				return false
			}
		}
	}
	return p.Judge(path.Join(repo.Dir, "index"), 0).Sight == policy.Shown && p.Judge(objects+"/pack", fs.ModeDir).Sight == policy.Shown
}
