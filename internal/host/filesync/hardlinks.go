package filesync

import (
	"io/fs"
	"os"
	"slices"

	"github.com/sable/sable/internal/workspace/discover"
)

// noteLinks remembers a shown file that has other names. Making or renaming any of those moves its change time.
func (s *scanner) noteLinks(u update, agreed *record) {
	if !hasOtherNames(u.info) {
		return
	}
	s.shared = append(s.shared, u)
	changed := changeTime(u.info).UnixNano()
	s.relinked = s.relinked || agreed == nil || agreed.linked != changed
	if agreed != nil {
		agreed.linked = changed
	}
}

// hideOtherNames hides the files that are hidden under another name, in any of the folders. It reports whether there were any.
// That takes a search of the hidden folders too, so it is done only if a name may have changed.
func hideOtherNames(scans []*scanner) (found bool) {
	if !slices.ContainsFunc(scans, func(s *scanner) bool { return len(s.shared) > 0 }) || !slices.ContainsFunc(scans, func(s *scanner) bool { return s.relinked }) {
		return false
	}
	var secrets []fs.FileInfo
	for _, s := range scans {
		if s.policy != nil {
			secrets = append(secrets, discover.Walk(s.root, s.policy)...)
		}
	}
	for _, s := range scans {
		var names []string
		for _, u := range s.shared {
			if slices.ContainsFunc(secrets, func(secret fs.FileInfo) bool { return os.SameFile(secret, u.info) }) {
				names = append(names, u.rel)
			}
		}
		found = len(names) > 0 && s.policy.HideAlso(names...) || found
	}
	return found
}
