package gitrepo

import (
	"bytes"
	"io"
	"path"
	"strconv"
	"strings"

	"github.com/sable/sable/internal/workspace/policy"
)

// maxListing bounds the bytes of a Listing's paths.
const maxListing = 256 << 20

// Listing is what an index or a commit has at each path, without the times and sizes that git refreshes.
type Listing map[Slot]Tracked

// Slot is a path, and which side of a conflict is meant.
type Slot struct {
	path  string
	stage int
}

// Packed returns what packed-refs has for a ref, or "".
func (r *Repo) Packed(ref string) (found ID, err error) {
	s := r.store()
	defer s.close()
	err = s.eachHostPacked(func(name string, id ID) {
		if name == ref {
			found = id
		}
	})
	return found, err
}

// Branch returns the ref that the text of a HEAD names, or "".
func Branch(head string) string {
	if target, ok := strings.CutPrefix(strings.TrimSpace(head), "ref: "); ok && validRef(target) {
		return target
	}
	return ""
}

// ListIndex reads an index of this repository, which is the host's own if content is nil. It fails for one that is split.
func (r *Repo) ListIndex(content *io.SectionReader) (_ Listing, err error) {
	l := lister{store: r.store(), all: Listing{}}
	defer l.close()
	if content == nil {
		if content, err = l.openIfThere(path.Join(r.Dir, "index")); content == nil {
			return l.all, err
		}
	}
	x, err := readIndex(r.format, content)
	for err == nil && x.done < x.count {
		if err = x.next(); err == nil {
			err = l.add(strings.TrimSuffix(string(x.name), "/"), x.entry())
		}
	}
	if err != nil {
		return nil, err
	}
	if found, err := x.extensions("link"); err != nil || found["link"] != nil {
		return nil, errMalformed
	}
	return l.all, nil
}

// ListHead reads the commit that is checked out.
func (r *Repo) ListHead() (Listing, error) {
	l := lister{store: r.store(), all: Listing{}}
	defer l.close()
	_, id := l.head()
	if strings.Trim(string(id), "\x00") == "" { // there is no commit yet
		return l.all, nil
	}
	_, data, err := l.read(id, maxCommit)
	if err != nil {
		return nil, err
	}
	first, _, _ := bytes.Cut(data, []byte("\n"))
	tree, ok := r.format.parse(strings.TrimPrefix(string(first), "tree "))
	if !ok {
		return nil, errMalformed
	}
	return l.all, l.add(".", Tracked{mode: treeMode, ID: tree})
}

type lister struct {
	*store
	all  Listing
	size int
}

// add lists an entry, or what a tree holds.
func (l *lister) add(name string, t Tracked) error {
	if l.size += len(name) + 128; l.size > maxListing || len(name) > maxPath {
		return errTooLarge
	}
	if t.mode != treeMode {
		l.all[Slot{name, t.stage}] = Tracked{mode: t.mode, ID: t.ID}
		return nil
	}
	_, data, err := l.read(t.ID, maxTree)
	for err == nil && len(data) > 0 {
		head, rest, _ := bytes.Cut(data, []byte{0})
		if len(rest) < int(l.format) {
			return errMalformed
		}
		digits, child, _ := strings.Cut(string(head), " ")
		mode, _ := strconv.ParseUint(digits, 8, 32) // a wrong one only differs from the index's
		data, err = rest[l.format:], l.add(policy.Join(name, child), Tracked{mode: uint32(mode), ID: ID(rest[:l.format])})
	}
	return err
}
