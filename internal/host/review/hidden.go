package review

import (
	"crypto/sha256"
	"encoding/hex"
	"io/fs"
	"os"
	"path"
	"slices"

	"github.com/sable/sable/internal/workspace/policy"
	"github.com/sable/sable/internal/workspace/substitute"
)

// This file judges the changes to entries of which the code saw nothing, or a substitute.

// substitutes reads from the folders that are open.
func (h *host) substitutes() *substitute.Source {
	folders := make([]substitute.Folder, len(h.folders))
	for i, w := range h.walkers {
		if folders[i].Host = string(h.folders[i].Host); w != nil && !h.folders[i].File {
			folders[i].Root = w.Root
		}
	}
	return substitute.New(folders)
}

// substitute returns what the code would see now in place of the host's entry at c's path.
func (j *judge) substitute(c *Change) (substitute.Entry, bool) {
	if c.place.Sight == policy.Shown {
		return substitute.Entry{}, false
	}
	i, rel := locate(j.host.folders, c.Path)
	kind, exists := j.seen(i).Type(rel)
	if !exists {
		return substitute.Entry{}, false
	}
	if j.source == nil {
		j.source = j.host.substitutes()
	}
	return j.source.Of(i, c.place, kind)
}

func describe(seen substitute.Entry) *Entry {
	switch e := (&Entry{Mode: seen.Mode}); {
	case e.isLink():
		return &Entry{Mode: fs.ModeSymlink, Link: Name(seen.Content)}
	case e.isFile():
		sum := sha256.Sum256(seen.Content)
		return &Entry{Mode: seen.Mode, Size: int64(len(seen.Content)), SHA256: hex.EncodeToString(sum[:])}
	default:
		return e
	}
}

// equalsSubstitute reports whether the code has left an entry as it saw it.
func (j *judge) equalsSubstitute(c *Change) bool {
	seen, ok := j.substitute(c)
	if !ok || c.New == nil {
		return false
	}
	e := describe(seen)
	return e.Mode.Type() == c.New.Mode.Type() && e.Link == c.New.Link && e.SHA256 == c.New.SHA256 && (seen.Secret || e.Mode&0o100 == c.New.Mode&0o100)
}

// guardsSecret reports whether the host has something at c's path, or a hidden folder above it, of which the code saw less than all.
func (j *judge) guardsSecret(c *Change) bool {
	if c.place.Sight == policy.Shown {
		return false
	}
	i, rel := locate(j.host.folders, c.Path)
	if _, exists := j.seen(i).Type(rel); exists {
		seen, ok := j.substitute(c)
		return !ok || seen.Secret
	}
	for dir := path.Dir(rel); dir != "." && c.New != nil; dir = path.Dir(dir) {
		if _, exists := j.seen(i).Type(dir); exists {
			return j.policy(i).Judge(dir, fs.ModeDir).Sight == policy.Hidden
		}
	}
	return false
}

// findOriginal settles what a change replaces. The hash of a secret is never kept. A hidden file
// that is just as git has it is the original of the code's version, though the sandbox knows nothing of it.
func (j *judge) findOriginal(c *Change) {
	if c.Old.isFile() && j.guardsSecret(c) {
		c.Old = &Entry{Mode: c.Old.Mode}
	}
	if seen, ok := j.substitute(c); ok && !seen.Secret && c.Old == nil && c.place.Sight == policy.Hidden {
		if at, err := j.host.find(c.Path); err == nil && at.info != nil && !j.set.writtenSince(factsOf(at.info).CTime) {
			if c.Old = describe(seen); c.Old.isFile() {
				c.Old.Mode = at.info.Mode() & keptBits
			}
		}
	}
}

func isAmong(info fs.FileInfo, files []fs.FileInfo) bool {
	return slices.ContainsFunc(files, func(other fs.FileInfo) bool { return os.SameFile(info, other) })
}
