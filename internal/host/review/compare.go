package review

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/sable/sable/internal/base/slashpath"
)

// maxListed bounds the memory that a tree made by the code can cost the host.
const (
	maxListed  = 512 << 20
	changeCost = 400
)

var errMany = errors.New("the code left too many entries to list")

// comparer finds the difference between the baseline and the view.
type comparer struct {
	*Set
	host *host   // without the folders that are gone
	in   Folder  // the one that is being compared
	view *walker // of that folder

	listed, deleted int
	inflated        int64
	seen            map[uint64]string // the SHA-256 of the view's files, by inode
	blanks          map[Name]bool     // in version 1, the names of stand-ins whose folders may have been moved
}

// compare fills in the changes.
func (s *Set) compare() error {
	views, err := s.openViews(!s.Running)
	if err != nil {
		return err
	}
	c := &comparer{Set: s, host: s.openWhatIsLeft(), seen: map[uint64]string{}, blanks: map[Name]bool{}}
	defer c.host.close()
	s.Changes = nil
	for i, f := range s.folders() {
		var base *node
		if err == nil {
			base, err = s.baseline(i, c.host)
		}
		switch c.in, c.view = f, views.walkers[i]; {
		case err != nil || base == nil:
		case c.view != nil:
			err = c.folder(".", base, s.View != overlay)
		default: // a layer that has only deletions
			for _, child := range base.Children {
				c.gone(string(child.Name), child)
			}
		}
	}
	// A hidden file stays where it is, so its stand-in is nothing new in a folder that was moved.
	s.Changes = slices.DeleteFunc(s.Changes, func(change *Change) bool {
		return change.Old == nil && change.New.isFile() && change.New.Size == 0 && c.blanks[Name(path.Base(string(change.Path)))]
	})
	// The first pass is quick, and mostly leaves nothing for the second.
	if s.Changes = s.newJudge(c.host, false).sift(s.Changes); c.onlyGitsTraces(views) {
		s.Changes = nil
	}
	s.Changes = s.newJudge(c.host, true).sift(s.Changes)
	return errors.Join(err, views.close())
}

// folder compares what a folder of the view holds with old's children. Unless it
// is whole, it is an overlay's upper folder, and what it does not mention is unchanged.
func (c *comparer) folder(rel string, old *node, whole bool) error {
	dir, entries, err := c.view.list(rel)
	if err != nil {
		return err
	}
	before, deleted := old.Children, c.deleted
	whole = whole || c.View == overlay && rel != "." && isOpaque(dir)
	missing := func(until func(*node) bool) {
		for ; len(before) > 0 && until(before[0]); before = before[1:] {
			if whole {
				c.gone(path.Join(rel, string(before[0].Name)), before[0])
			}
		}
	}
	for _, info := range entries {
		name := Name(info.Name())
		missing(func(n *node) bool { return n.Name < name })
		var counterpart *node
		if len(before) > 0 && before[0].Name == name {
			counterpart, before = before[0], before[1:]
		}
		c.listed += changeCost + len(rel)
		if c.listed > maxListed {
			return errMany
		}
		c.entry(path.Join(rel, string(name)), counterpart, dirEntry{dir, string(name), info, !c.Running}, whole)
	}
	missing(func(*node) bool { return true })
	for _, n := range old.Children {
		if n.Blank && c.deleted > deleted && rel != "." { // mv has copied the stand-in, and could not remove it
			c.blanks[n.Name] = true
		}
	}
	return nil
}

// entry compares one entry of the view with old, which may be nil.
func (c *comparer) entry(rel string, old *node, at dirEntry, whole bool) {
	change := &Change{Path: c.in.Path(rel)}
	switch copied := factsOf(at.info).stamp; {
	case old != nil && old.Fixed, slices.Contains(c.Covered, change.Path), c.Temp != "" && strings.HasPrefix(at.name, c.Temp): // a copy-back into the view was killed
		return
	case c.View == Gate && old == nil && isGatesTemporary(at.name):
		return
	case special(at.info.Mode()):
		if old != nil {
			c.gone(rel, old)
		}
		return
	case old == nil:
		old = &node{}
	// The size is left out, since a power cut may have kept the copy's content from the disk.
	case old.isFile() && copied.Ino != 0 && copied == old.Copied && old.Mode == at.info.Mode()&keptBits:
		return
	default:
		change.Old = new(old.Entry)
	}
	var err error
	change.New, err = at.entry()
	if err == nil && change.New.isFile() {
		err = c.read(change, at)
	}
	first := len(c.Changes)
	c.add(change)
	c.listed += len(change.New.Link)

	switch {
	case !change.New.isDir():
		for _, child := range old.Children {
			c.gone(path.Join(rel, string(child.Name)), child)
		}
	case strings.Count(rel, "/") > maxDepth:
		err = errDeep
	default:
		err = c.folder(rel, old, whole || !change.Old.isDir())
		forMount := slices.ContainsFunc(c.Covered, func(mount Name) bool { return slashpath.Within(string(mount), string(change.Path)) })
		if err == nil && forMount && change.Old == nil && len(c.Changes) == first+1 {
			c.Changes = c.Changes[:first]
		}
	}
	if err != nil {
		change.Flag = FlagUnread
		c.Changes = append(c.Changes[:first], change)
	}
}

// read hashes a file of the view, unless it is far larger than the room that it takes there.
func (c *comparer) read(change *Change, at dirEntry) (err error) {
	f := factsOf(at.info)
	sum, linked := c.seen[f.Ino]
	excess := max(change.New.Size-f.stored, 0)
	if linked {
		excess = change.New.Size
	}
	if change.Old.isFile() {
		excess = max(excess-change.Old.Size, 0)
	}
	if excess > c.Disk-c.inflated {
		change.Flag = FlagInflated
		return nil
	}
	c.inflated += excess
	if !linked {
		sum, err = at.sum(io.Discard)
	}
	change.New.SHA256 = sum
	if err == nil && f.Ino != 0 {
		c.seen[f.Ino] = sum
	}
	return err
}

// gone adds the deletion of old, and reports whether something in it stays.
func (c *comparer) gone(rel string, old *node) (stays bool) {
	if old.Fixed {
		c.blanks[old.Name] = c.blanks[old.Name] || old.Blank
		return true
	}
	c.deleted++
	first := len(c.Changes)
	added := c.add(&Change{Path: c.in.Path(rel), Old: new(old.Entry)})
	for _, child := range old.Children {
		stays = c.gone(path.Join(rel, string(child.Name)), child) || stays
	}
	stays = stays || old.isDir() && c.hostHasMore(rel, old)
	if stays && added {
		c.Changes = slices.Delete(c.Changes, first, first+1)
	}
	return stays
}

// hostHasMore reports whether the host's folder holds something that the view never covered, such as a hidden file.
func (c *comparer) hostHasMore(rel string, old *node) bool {
	w, _ := c.host.walker(c.in.Path(rel))
	if w == nil || c.Version < 3 {
		return false
	}
	dir, err := w.To(rel)
	if err != nil {
		return false
	}
	names, _ := namesIn(dir) // the apply leaves a folder that is not empty anyway
	return slices.ContainsFunc(names, func(name string) bool {
		_, covered := slices.BinarySearchFunc(old.Children, Name(name), func(n *node, name Name) int { return cmp.Compare(n.Name, name) })
		return !covered
	})
}

// hostHas reports whether the host has the change already. Under review a folder's is kept all the same, since the host may undo its own.
func (c *comparer) hostHas(change *Change) bool {
	w, _ := c.host.walker(change.Path)
	return w != nil && (!c.in.Reviewed || !change.Old.isDir() && !change.New.isDir()) && c.host.stateOf(change) == Present
}

// add keeps a change unless it makes no difference. It hashes the host's file while
// that is as the code found it, so that from now on only other content is a conflict.
func (c *comparer) add(change *Change) bool {
	old, now := change.Old, change.New
	var at dirEntry
	err := fs.ErrNotExist
	if old.isFile() {
		at, err = c.host.find(change.Path)
	}
	if err == nil && old.SHA256 == "" && at.holds(old) {
		old.SHA256, _ = at.sum(io.Discard)
		if again, err := c.host.find(change.Path); err != nil || again.info == nil || factsOf(again.info).stamp != old.Stamp {
			old.SHA256 = ""
		}
	}
	same := old != nil && now != nil && old.Mode == now.Mode && old.Link == now.Link && old.SHA256 == now.SHA256 && (!old.isFile() || old.SHA256 != "")
	if same || c.hostHas(change) {
		return false
	}
	c.Changes = append(c.Changes, change)
	return true
}
