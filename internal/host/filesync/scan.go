package filesync

import (
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/sable/sable/internal/host/safefs"
)

// update is a change that the host has made.
type update struct {
	rel  string
	info fs.FileInfo // nil if the entry is gone
}

// scan returns the host's changes in an order in which they can be applied.
func (f *folder) scan() []update {
	f.scans++
	s := scanner{folder: f}
	name := "."
	if f.only != "" {
		name = f.only
	}
	info, err := f.root.Lstat(name)
	if err != nil || info.IsDir() != f.Dir || !f.Dir && !info.Mode().IsRegular() {
		return nil // a mount outlasts its source
	}
	s.visit(f.root, name, info)

	var gone []update
	for rel, agreed := range f.agreed {
		if agreed.scan != f.scans && !slices.ContainsFunc(s.unread, func(dir string) bool { return dir == "." || strings.HasPrefix(rel, dir+"/") }) {
			gone = append(gone, update{rel: rel})
		}
	}
	slices.SortFunc(gone, func(a, b update) int { return strings.Compare(b.rel, a.rel) })
	return append(gone, s.changed...)
}

type scanner struct {
	*folder
	changed []update
	unread  []string // folders that could not be listed, whose entries count as unchanged
}

func (s *scanner) visit(dir *os.Root, rel string, info fs.FileInfo) {
	name, agreed := path.Base(rel), s.agreed[rel]
	if s.covered[rel] || info.Mode().Type()&^(fs.ModeDir|fs.ModeSymlink) != 0 || s.intake != nil && s.intake.IsTemporary(name) {
		return
	}
	if agreed != nil {
		agreed.scan = s.scans
	}
	if agreed == nil || !agreed.unchanged(dir, name, info) {
		s.updateMask(rel, info)
		s.changed = append(s.changed, update{rel, info})
	}
	if !info.IsDir() || s.masks[rel].Hide {
		return
	}
	sub, err := safefs.Enter(dir, name, info)
	var entries []fs.FileInfo
	if err == nil {
		defer sub.Close()
		entries, err = safefs.List(sub)
	}
	if err != nil {
		s.unread = append(s.unread, rel)
		return
	}
	for _, entry := range entries {
		s.visit(sub, path.Join(rel, entry.Name()), entry)
	}
}

// unchanged reports whether the host's entry is still as recorded. It goes by the
// entry's stamp where that can be trusted.
func (r *record) unchanged(dir *os.Root, name string, info fs.FileInfo) bool {
	switch {
	case r.stale || info.Mode() != r.info.Mode():
		return false
	case info.IsDir():
		return true
	case !r.sameStamp(info):
		return false
	case !r.isRacy:
		return true
	}
	r.isRacy = newRecord(info, "").isRacy // before the file is read
	content, err := contentOf(dir, name, info)
	r.isRacy = r.isRacy || content != r.content
	return err == nil && content == r.content
}

func (r *record) sameStamp(info fs.FileInfo) bool {
	return info.Size() == r.info.Size() && info.ModTime().Equal(r.info.ModTime()) && os.SameFile(info, r.info)
}
