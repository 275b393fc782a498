package gitrepo

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"
)

// Git rewrites an index whenever it notices new file times, so two that differ may still stage the same.

// StagesAs reports whether the index has the same entries as another.
func (r *Repo) StagesAs(other *io.SectionReader) bool {
	s := r.store()
	defer s.close()
	own, err := s.readOwnIndex()
	if err != nil {
		return false
	}
	x, err := readIndex(r.format, other)
	if err != nil || x.count != own.count {
		return false
	}
	for x.done < x.count {
		if x.next() != nil || own.next() != nil || !bytes.Equal(x.name, own.name) || x.mode() != own.mode() || !bytes.Equal(x.fixed[40:], own.fixed[40:]) {
			return false
		}
	}
	a, errA := x.extensions("link")
	b, errB := own.extensions("link")
	return errA == nil && errB == nil && bytes.Equal(a["link"], b["link"])
}

// StagesNothing reports whether the index, by its own note of the tree that it makes, has just what HEAD has.
// files are the paths of those that say which commit that is.
func (r *Repo) StagesNothing() (files []string, ok bool) {
	s := r.store()
	defer s.close()
	files, head := s.head()
	k, commit, err := s.read(head, maxCommit)
	if err != nil || k != commitKind {
		return nil, false
	}
	x, err := s.readOwnIndex()
	for err == nil && x.done < x.count {
		err = x.next()
	}
	if err != nil {
		return nil, false
	}
	found, _ := x.extensions("TREE") // with none, nothing is known
	counts, tree, _ := bytes.Cut(found["TREE"], []byte("\n"))
	if !bytes.HasPrefix(counts, fmt.Appendf(nil, "\x00%d ", x.count)) || len(tree) < int(r.format) {
		return nil, false
	}
	return files, bytes.HasPrefix(commit, []byte("tree "+ID(tree[:r.format]).String()+"\n"))
}

func (s *store) readOwnIndex() (*indexReader, error) {
	content, err := s.open(path.Join(s.Dir, "index"))
	if err != nil {
		return nil, err
	}
	return readIndex(s.format, content)
}

// head returns the commit that is checked out, or an id that no object has, and the files that name it.
func (s *store) head() (files []string, id ID) {
	if s.reftable {
		return []string{path.Join(s.Dir, TableList), path.Join(s.Common, TableList)}, cmp.Or(s.headInTables(), ID(make([]byte, s.format)))
	}
	files = []string{path.Join(s.Dir, "HEAD")}
	text, _ := ReadFile(s.root, files[0], maxRef) // it then names nothing
	name, symbolic := strings.CutPrefix(strings.TrimSpace(string(text)), "ref: ")
	if symbolic && validRef(name) {
		files = append(files, path.Join(s.Common, name))
	}
	id, err := s.readRef(files[len(files)-1])
	if symbolic && errors.Is(err, fs.ErrNotExist) {
		_ = s.eachHostPacked(func(packed string, named ID) { // as above
			if packed == name {
				id = named
			}
		})
	}
	if id == "" {
		id = ID(make([]byte, s.format))
	}
	return files, id
}
