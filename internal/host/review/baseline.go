package review

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/sable/sable/internal/base/racy"
	"github.com/sable/sable/internal/host/mounts"
)

// maxDepth bounds the descriptors that a walk holds.
const maxDepth = 200

// node is an entry of the host's folder as it was before any code ran.
type node struct {
	Name Name `json:"name,omitzero"`
	Entry
	// Fixed means that no change to it or in it counts: it is masked, or another mount covers it.
	Fixed bool `json:"fixed,omitzero"`
	// Blank means that a copy has only an empty stand-in for it.
	Blank    bool    `json:"blank,omitzero"`
	Copied   stamp   `json:"copied,omitzero"` // of a file's copy in the view
	Children []*node `json:"children,omitzero"`

	uid, gid int
}

// scanner takes the baseline.
type scanner struct {
	host    *walker
	owner   mounts.Identity
	masks   map[string]mounts.Mask
	covered []Name

	mixed     bool      // an entry has another owner or group than the folder
	racyUntil time.Time // when all the stamps can be trusted
}

var errDeep = errors.New("its folders nest too deeply")

// scan fills in the children of n, and theirs unless they are fixed.
func (s *scanner) scan(ctx context.Context, n *node, rel string) error {
	dir, entries, err := s.host.list(rel)
	switch {
	case errors.Is(err, fs.ErrNotExist) && rel != ".":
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
		childRel, f := path.Join(rel, info.Name()), factsOf(info)
		mask, masked := s.masks[childRel]
		child := &node{Name: Name(info.Name()), Entry: *e, uid: f.uid, gid: f.gid}
		child.Blank = mask.Hide && !e.isLink() || special(e.Mode) || slices.Contains(s.covered, Name(childRel))
		child.Fixed = masked || child.Blank
		if !child.Fixed {
			s.mixed = s.mixed || f.uid != s.owner.UID || f.gid != s.owner.GID
		}
		if e.isFile() && !child.Fixed {
			child.Stamp = f.stamp
			if wait := racy.Wait(time.Unix(0, cmp.Or(f.CTime, f.MTime))); wait > max(time.Until(s.racyUntil), 0) {
				s.racyUntil = time.Now().Add(wait)
			}
		}
		n.Children = append(n.Children, child)
		if e.isDir() && !child.Fixed {
			if err := s.scan(ctx, child, childRel); err != nil {
				return err
			}
		}
	}
	return ctx.Err()
}

// totals returns how many entries n is and holds, and their size.
func (n *node) totals() (entries int, bytes int64) {
	entries, bytes = 1, n.Size
	if n.Fixed && n.isDir() && !n.Blank { // it was not scanned, and may hold anything
		return earlyEntries + 1, 0
	}
	for _, child := range n.Children {
		e, b := child.totals()
		entries, bytes = entries+e, bytes+b
	}
	return entries, bytes
}
