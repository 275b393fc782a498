package filesync

import (
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/sable/sable/internal/host/safefs"
	"github.com/sable/sable/internal/workspace/discover"
	"github.com/sable/sable/internal/workspace/policy"
	"github.com/sable/sable/internal/workspace/substitute"
)

// update is a change that the host has made to what the code is to see.
type update struct {
	folder     *folder
	rel        string
	info       fs.FileInfo       // nil if the entry is gone
	substitute *substitute.Entry // nil if the code sees the entry as it is
	readOnly   bool
}

// maxLooks bounds the scans of one refresh, should the host keep making links to hidden files.
const maxLooks = 8

// scan returns the host's changes in an order in which they can be applied.
func (m *Syncer) scan() (updates []update) {
	waited := false
	for range maxLooks {
		var scans []*scanner
		var settles time.Time
		again := false
		for i, f := range m.folders {
			s := &scanner{folder: f, index: i, substitutes: m.substitutes, began: time.Now(), young: map[string]sighting{}}
			s.run()
			scans, again = append(scans, s), again || s.hidMore
			if s.settles.After(settles) {
				settles = s.settles
			}
		}
		again = hideOtherNames(scans) || again
		if !waited && !settles.IsZero() { // what is new after that is left for the next refresh
			time.Sleep(time.Until(settles))
			waited, again = true, true
		}
		if again {
			continue
		}
		for _, s := range scans {
			updates = append(updates, s.changed...)
		}
		break
	}
	return slices.DeleteFunc(updates, func(u update) bool { return m.keepsOwn(u.folder, u.rel) })
}

// scanner is one look at a folder.
type scanner struct {
	*folder
	index       int // of the folder, for substitutes
	substitutes *substitute.Source
	began       time.Time

	changed []update
	unread  []string // folders that could not be listed, whose entries count as unchanged
	hidMore bool     // the policy has learnt of more paths, so the look may have shown too much

	young   map[string]sighting
	settles time.Time // when those will have settled

	shared   []update // the shown files that have several hard links
	relinked bool     // one of their other names may have changed
}

func (s *scanner) run() {
	s.scans++
	root := policy.Place{Path: "."}
	if s.only != "" {
		root.Path = s.only
	} else if s.policy != nil {
		root = s.policy.Root()
	}
	info, err := s.root.Lstat(root.Path)
	if err != nil || info.IsDir() != s.Dir || !s.Dir && !info.Mode().IsRegular() {
		return // a mount outlasts its source
	}
	s.repositories = s.repositories[:0]
	s.visit(s.root, root, info, false)
	s.sightings, s.hidMore = s.young, s.readRepositories() || s.hidMore

	var gone []update
	for rel, agreed := range s.agreed {
		if agreed.scan != s.scans && !slices.ContainsFunc(s.unread, func(dir string) bool { return dir == "." || strings.HasPrefix(rel, dir+"/") }) {
			gone = append(gone, update{folder: s.folder, rel: rel})
		}
	}
	slices.SortFunc(gone, func(a, b update) int { return strings.Compare(b.rel, a.rel) })
	s.changed, s.relinked = append(gone, s.changed...), s.relinked || len(gone) > 0
}

// visit looks at an entry that is directly in dir. nearSecret says that a hidden one is there too.
func (s *scanner) visit(dir *os.Root, place policy.Place, info fs.FileInfo, nearSecret bool) {
	rel, kind := place.Path, info.Mode().Type()
	name, agreed := path.Base(rel), s.agreed[rel]
	if s.covered[rel] || kind&^(fs.ModeDir|fs.ModeSymlink) != 0 || s.intake != nil && s.intake.IsTemporary(name) || isGitLock(place, kind) {
		return
	}
	if kind == fs.ModeSymlink && s.policy != nil && !place.Rule.Lands() {
		s.hidMore = discover.Link(s.root, s.policy, rel) || s.hidMore
	}
	if name == "HEAD" && place.InGit() && place.InGitDir() == name {
		s.repositories = append(s.repositories, place.GitDir)
	}
	u := update{folder: s.folder, rel: rel, info: info, readOnly: !s.Writable || place.Rule == policy.ReadOnly}
	changed := false
	if place.Sight == policy.Shown {
		changed = agreed == nil || !agreed.unchanged(dir, name, info)
		if kind.IsRegular() && s.policy != nil {
			s.noteLinks(u, agreed)
			// Git has fixed names for what it saves, and must get a ref together with its objects.
			isNew := (agreed == nil || !os.SameFile(agreed.info, info)) && (!place.InGit() || !place.Rule.Lands())
			changed = changed && (!isNew || s.settled(rel, info, nearSecret))
		}
	} else {
		entry, ok := s.substitutes.Of(s.index, place, kind)
		if !ok {
			return
		}
		u.substitute, changed = &entry, agreed == nil || !agreed.has(&entry, info)
	}
	if agreed != nil {
		agreed.scan = s.scans
	}
	if changed {
		s.changed = append(s.changed, u)
	}
	if before := len(s.changed); info.IsDir() && (u.substitute == nil || u.substitute.Mode.IsDir()) {
		s.enter(dir, place, info)
		if !changed && agreed.absent && len(s.changed) > before {
			s.changed = slices.Insert(s.changed, before, u)
		}
	}
}

func (s *scanner) enter(dir *os.Root, place policy.Place, info fs.FileInfo) {
	sub, err := safefs.Enter(dir, path.Base(place.Path), info)
	var entries []fs.FileInfo
	if err == nil {
		defer sub.Close()
		entries, err = safefs.List(sub)
	}
	if err != nil {
		s.unread = append(s.unread, place.Path)
		return
	}
	places, hasSecret := make([]policy.Place, len(entries)), false
	for i, entry := range entries {
		if s.policy == nil {
			places[i].Path = policy.Join(place.Path, entry.Name())
		} else {
			places[i] = place.Child(entry.Name(), entry.Mode().Type())
		}
		hasSecret = hasSecret || places[i].Sight == policy.Hidden
	}
	for i, entry := range entries {
		s.visit(sub, places[i], entry, hasSecret)
	}
}

// has reports whether the sandbox has a substitute already.
func (r *record) has(entry *substitute.Entry, info fs.FileInfo) bool {
	content := string(entry.Content)
	if entry.Mode.IsRegular() {
		content = sumOf(entry.Content)
	}
	return !r.stale && r.substitute == entry.Secret && r.content == content && (r.mode == entry.Mode || !r.substitute && r.info.Mode() == info.Mode())
}

// unchanged reports whether the host's entry is still as recorded. It goes by the
// entry's stamp where that can be trusted.
func (r *record) unchanged(dir *os.Root, name string, info fs.FileInfo) bool {
	switch {
	case r.stale || r.substitute || info.Mode() != r.info.Mode():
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
