package filesync

import (
	"bytes"
	"io"
	"io/fs"
	"path"
	"strings"

	"github.com/sable/sable/internal/host/review"
	"github.com/sable/sable/internal/host/safefs"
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

// readIndex returns a record of the host's index as it is now, or nil.
func (f *folder) readIndex(place policy.Place) *record {
	walker := safefs.Walker{Root: f.root, Step: safefs.Descend}
	defer walker.Back() //nolint:errcheck // only a Leave can fail
	dir, err := walker.To(path.Dir(place.Path))
	if err != nil {
		return nil
	}
	file, info, err := openFile(dir, path.Base(place.Path))
	if err != nil {
		return nil
	}
	defer file.Close()
	var index bytes.Buffer
	sum, err := safefs.Sum(&index, file, min(info.Size(), maxIndex))
	if err != nil || info.Size() > maxIndex {
		return nil
	}
	now := newRecord(info, sum)
	now.staged = f.staged(place, index.Bytes())
	return now
}

// noteStaged completes the record of an entry, if that is an index.
func (f *folder) noteStaged(rel string) {
	if agreed := f.agreed[rel]; agreed != nil && f.policy != nil && path.Base(rel) == "index" {
		if place := f.policy.Judge(rel, 0); place.Rule == policy.GitIndex {
			if now := f.readIndex(place); now != nil && now.content == agreed.content {
				agreed.staged = now.staged
			}
		}
	}
}

// yields reports whether c is bookkeeping in which the host's later version serves as well. info is the host's entry.
// If it is the host that has only noted new times in its index, as `git status` does, c is made to replace that version.
func (c *change) yields(info fs.FileInfo) bool {
	f, agreed := c.folder, c.folder.agreed[c.rel]
	switch {
	case info == nil || !info.Mode().IsRegular() || c.Staged || c.Flag != "" || agreed != nil && agreed.sameStamp(info):
		return false
	case c.place.Rule == policy.GitObject: // both sides have made it
		return true
	case c.place.Rule == policy.GitData: // such as the last commit's message
		return !strings.Contains(c.place.InGitDir(), "/")
	case c.place.Rule != policy.GitIndex || agreed == nil || agreed.staged == "":
		return false
	case c.staged == agreed.staged:
		return true
	}
	if now := f.readIndex(c.place); now != nil && now.staged == agreed.staged {
		c.Old = review.EntryOf(now.info, now.content, false)
	}
	return false
}
