package filesync

import (
	"bytes"
	"io"
	"io/fs"
	"path"
	"strings"

	"github.com/sable/sable/internal/host/review"
	"github.com/sable/sable/internal/workspace/discover"
	"github.com/sable/sable/internal/workspace/gitrepo"
	"github.com/sable/sable/internal/workspace/policy"
)

// Git runs on both sides, each on a repository of its own. This file keeps its bookkeeping from passing for a conflict.

// isGitLock is true of a file that says that the host's git is at work. A copy of it would outlast that.
func isGitLock(place policy.Place, kind fs.FileMode) bool {
	return place.InGit() && kind.IsRegular() && strings.HasSuffix(place.Path, ".lock")
}

// readRepositories has the policy hold what the repositories' configs and hooks name now. It reports whether any of that is new.
func (f *folder) readRepositories() (found bool) {
	for _, gitDir := range f.repositories {
		found = discover.Repository(f.root, f.policy, gitDir) || found
	}
	return found
}

// maxIndex bounds an index that is compared by what it stages.
const maxIndex = 64 << 20

// staged returns a digest of what an index stages, or "" if that cannot be told.
func (f *folder) staged(place policy.Place, index []byte) string {
	return gitrepo.Open(f.root, place.GitDir).Staged(io.NewSectionReader(bytes.NewReader(index), 0, int64(len(index))))
}

// noteStaged completes the record of an entry, if that is an index.
func (f *folder) noteStaged(rel string) {
	agreed := f.agreed[rel]
	if agreed == nil || f.policy == nil || path.Base(rel) != "index" {
		return
	}
	if place := f.policy.Judge(rel, 0); place.Rule == policy.GitIndex {
		index, _ := gitrepo.ReadFile(f.root, rel, maxIndex) // the digest tells whether it is the agreed one
		if sumOf(index) == agreed.content {
			agreed.staged = f.staged(place, index)
		}
	}
}

// onlyRefreshes reports whether c is to an index in which git has only noted new times, as `git status` does.
// That is of no use to the host, whose files have other inodes, and must not stand against what the host stages meanwhile.
func (c *change) onlyRefreshes() bool {
	agreed := c.folder.agreed[c.rel]
	return c.staged != "" && agreed != nil && c.staged == agreed.staged
}

// overlookRefresh has c replace the host's index, which info describes, if it is the host's git that has only noted new times.
func (c *change) overlookRefresh(info fs.FileInfo) {
	f, agreed := c.folder, c.folder.agreed[c.rel]
	if agreed == nil || agreed.staged == "" || agreed.sameStamp(info) {
		return
	}
	if index, err := gitrepo.ReadFile(f.root, c.rel, maxIndex); err == nil && f.staged(c.place, index) == agreed.staged {
		c.Old = review.EntryOf(info, sumOf(index), false)
	}
}
