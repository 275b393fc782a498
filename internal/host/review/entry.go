package review

import (
	"cmp"
	"io/fs"
	"path/filepath"
	"runtime"
	"strconv"

	"github.com/sable/sable/internal/workspace/policy"
)

// Name is a path or a link's target, which may hold any bytes. It is stored with Go's escapes.
type Name string

func (n Name) MarshalText() ([]byte, error) {
	quoted := strconv.Quote(string(n))
	return []byte(quoted[1 : len(quoted)-1]), nil
}

func (n *Name) UnmarshalText(text []byte) error {
	plain, err := strconv.Unquote(`"` + string(text) + `"`)
	*n = Name(plain)
	return err
}

// keptBits leaves the set-id bits out, so none is ever compared, copied or applied.
const keptBits = fs.ModeType | fs.ModePerm | fs.ModeSticky

// Entry is one version of a file, folder or link.
type Entry struct {
	Mode   fs.FileMode `json:"mode"`
	Size   int64       `json:"size,omitzero"`
	Link   Name        `json:"link,omitzero"`
	SHA256 string      `json:"sha256,omitzero"` // of a file, if it was read
	Stamp  stamp       `json:"stamp,omitzero"`  // of a file on the host
	MTime  int64       `json:"mtime,omitzero"`  // to give a file that is copied back, in nanoseconds
}

// EntryOf describes an entry of the host's. content is a file's SHA-256 or a link's target.
// If settled is true, a file whose metadata is still as in info is taken to have that content.
func EntryOf(info fs.FileInfo, content string, settled bool) *Entry {
	e := &Entry{Mode: info.Mode() & keptBits}
	switch {
	case e.isLink():
		return &Entry{Mode: fs.ModeSymlink, Link: Name(filepath.ToSlash(content))}
	case e.isFile():
		e.Size, e.SHA256 = info.Size(), content
		if settled && content != "" {
			e.Stamp = factsOf(info).stamp
		}
	}
	return e
}

// sameMode reports whether the host would show both modes alike. Windows keeps only whether a file is read-only.
func sameMode(a, b fs.FileMode) bool {
	switch {
	case runtime.GOOS != "windows":
		return a == b
	case a.IsRegular() && b.IsRegular():
		return a&0o200 == b&0o200
	}
	return a.Type() == b.Type()
}

// stamp changes whenever a file does. Where the system has no inode numbers, only MTime is set.
type stamp struct {
	Ino   uint64 `json:"ino,omitzero"`
	MTime int64  `json:"mtime"`
	CTime int64  `json:"ctime,omitzero"`
}

// facts are what only some systems say of a file.
type facts struct {
	stamp
	uid, gid int
	stored   int64 // the bytes that it takes on the disk
}

func (e *Entry) isDir() bool  { return e != nil && e.Mode.IsDir() }
func (e *Entry) isFile() bool { return e != nil && e.Mode.IsRegular() }
func (e *Entry) isLink() bool { return e != nil && e.Mode.Type() == fs.ModeSymlink }

// special is true of a socket, pipe or device, an overlay's mark of a deletion among them.
func special(mode fs.FileMode) bool { return mode.Type()&^(fs.ModeDir|fs.ModeSymlink) != 0 }

// The flags of a change.
const (
	// FlagHeld marks a file that the host's tools run unasked, or that has a hidden name. It waits for an apply, with or without a review.
	FlagHeld = "held"
	// FlagGit marks a hook, or a new repository and all in it, which git would trust. It is applied only by name.
	FlagGit = "git"
	// FlagOutward marks a link that may lead out of the folder.
	FlagOutward = "outward_link"
	// FlagInflated marks a sparse or hard-linked file that would take the host's disk past the sandbox's limit.
	FlagInflated = "inflated"
	// FlagUnread marks an entry that was too deep, too full or closed to be read.
	FlagUnread = "unread"
	// FlagProtected marks a change to what was read-only in the sandbox. It is never applied.
	FlagProtected = "protected"
)

// Change is the net difference at one path. Old is nil for a new entry, and New for one that is gone.
type Change struct {
	Path Name   `json:"path"` // as Folder.Path gives it
	Old  *Entry `json:"old,omitzero"`
	New  *Entry `json:"new,omitzero"`
	Flag string `json:"flag,omitzero"`
	// Blob numbers the stored contents of both versions.
	Blob int `json:"blob,omitzero"`
	// First numbers the copy-back since which the host has lacked a change at this path, and Last the one that brought this version.
	First int `json:"first,omitzero"`
	Last  int `json:"last,omitzero"`
	// Beside says that the new entry is on the host, next to the one that it conflicts with.
	Beside bool `json:"beside,omitzero"`
	// Staged says that the new entry is on the host under its temporary name, and may be the last copy of a file there.
	Staged bool `json:"staged,omitzero"`

	place   policy.Place // once a judge has seen it
	content []byte       // of a file that the applier has made up, such as a merged reflog
}

// Kind is spelled as in a result's files.
func (c *Change) Kind() string {
	switch {
	case c.Old == nil:
		return "created"
	case c.New == nil:
		return "deleted"
	}
	return "modified"
}

// Latest is the new version, or else the old.
func (c *Change) Latest() *Entry { return cmp.Or(c.New, c.Old) }

// clears reports whether the old entry must be removed first, since no rename can replace it.
func (c *Change) clears() bool {
	return c.Old != nil && (c.New == nil || c.Old.isDir() != c.New.isDir())
}

// replaces reports whether a rename puts the new entry in the old one's place.
func (c *Change) replaces() bool { return c.Old != nil && !c.Old.isDir() && !c.clears() }

// keepsContent reports whether c changes no more than a file's mode.
func (c *Change) keepsContent() bool {
	return c.Old.isFile() && c.New.isFile() && c.Old.SHA256 != "" && c.Old.SHA256 == c.New.SHA256
}

// heldBack reports whether c is applied only when it is named, and left out of a patch.
func (c *Change) heldBack() bool {
	return c.Flag == FlagGit || c.Flag == FlagInflated
}

// Waits reports whether a copy-back leaves c for a person to apply, which is no failure.
func (c *Change) Waits() bool { return c.Flag == FlagHeld || c.Flag == FlagGit }
