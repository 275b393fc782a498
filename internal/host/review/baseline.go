package review

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/sable/sable/internal/base/racy"
	"github.com/sable/sable/internal/workspace/policy"
	"github.com/sable/sable/internal/workspace/substitute"
)

// maxDepth bounds the descriptors that a walk holds.
const maxDepth = 200

// node is an entry of the host's folder as it was before any code ran.
type node struct {
	Name Name `json:"name,omitzero"`
	Entry
	// Fixed means that no change to it or in it counts: it is read-only, could not be copied, or another mount covers it.
	Fixed bool `json:"fixed,omitzero"`
	// Blank means that the view has an empty stand-in for it, as only one of version 1 does.
	Blank    bool    `json:"blank,omitzero"`
	Copied   stamp   `json:"copied,omitzero"` // of a file's copy in the view
	Children []*node `json:"children,omitzero"`

	uid, gid int
	place    policy.Place
	seen     *substitute.Entry // what the copy has in its place
	skipped  bool              // the copy has nothing of it, or only an empty folder
}

// scanner takes the baseline.
type scanner struct {
	host    *walker
	folder  Folder
	number  int // of the folder
	covered []Name
	source  *substitute.Source
	linked  []fs.FileInfo // hidden files, which have other names too

	racyUntil time.Time // when all the stamps can be trusted
}

var errDeep = errors.New("its folders nest too deeply")

// scan fills in the children of n, and theirs.
func (s *scanner) scan(ctx context.Context, n *node) error {
	rel := n.place.Path
	dir, entries, err := s.host.list(rel)
	switch {
	case absent(err) && rel != ".":
		return nil
	case err != nil:
		return err
	case strings.Count(rel, "/") >= maxDepth:
		return errDeep
	}
	n.Children = make([]*node, 0, len(entries))
	for _, info := range entries {
		e, err := dirEntry{dir: dir, name: info.Name(), info: info}.entry()
		if err != nil {
			continue // a link that has just gone
		}
		f := factsOf(info)
		child := &node{Name: Name(info.Name()), Entry: *e, uid: f.uid, gid: f.gid, place: n.place.Child(info.Name(), e.Mode.Type())}
		if child.place.Sight != policy.Shown {
			seen, ok := s.source.Of(s.number, child.place, e.Mode.Type())
			if !ok {
				continue
			}
			if child.seen = &seen; seen.Secret {
				child.Entry = *describe(seen)
			}
			e = &child.Entry
		} else if isAmong(info, s.linked) {
			continue
		}
		child.skipped = special(e.Mode) || slices.Contains(s.covered, s.folder.Path(child.place.Path))
		child.Fixed = child.skipped || child.place.Rule == policy.ReadOnly
		if e.isFile() {
			child.Stamp = f.stamp
			if wait := racy.Wait(time.Unix(0, cmp.Or(f.CTime, f.MTime))); wait > max(time.Until(s.racyUntil), 0) {
				s.racyUntil = time.Now().Add(wait)
			}
		}
		n.Children = append(n.Children, child)
		if e.isDir() && !child.skipped {
			if err := s.scan(ctx, child); err != nil {
				return err
			}
		}
	}
	return ctx.Err()
}

// totals returns how many entries n is and holds, and their size.
func (n *node) totals() (entries int, bytes int64) {
	entries, bytes = 1, n.Size
	for _, child := range n.Children {
		e, b := child.totals()
		entries, bytes = entries+e, bytes+b
	}
	return entries, bytes
}

// baseline returns what the host had in the part of a folder that the view covers, or nil if the view has none of it.
func (s *Set) baseline(i int, h *host) (*node, error) {
	switch {
	case s.View == Gate:
		return s.layerBaseline(i, h)
	case !s.folders()[i].Reviewed:
		return nil, nil
	}
	var base node
	_, name := s.copyNames(i)
	return &base, load(s.dir, name, &base)
}
