package review

import (
	"cmp"
	"io/fs"
	"strconv"
	"time"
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
}

// stamp changes whenever a file does. Where the system has no inode numbers, only MTime is set.
type stamp struct {
	Ino   uint64 `json:"ino,omitzero"`
	MTime int64  `json:"mtime"`
	CTime int64  `json:"ctime,omitzero"`
}

// settled returns the time after which a write is sure to change the stamp.
func (s stamp) settled() time.Time {
	last, step := s.CTime, 20*time.Millisecond
	if last == 0 {
		last = s.MTime
	}
	if last%int64(time.Second) == 0 { // a coarse clock, such as FAT's
		step = 2 * time.Second
	}
	return time.Unix(0, last).Add(step)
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
	// FlagGit marks a new .git and all in it, which no patch can show and git would trust.
	FlagGit = "git"
	// FlagOutward marks a link that may lead out of the folder.
	FlagOutward = "outward_link"
	// FlagInflated marks a sparse or hard-linked file that would take the host's disk past the sandbox's limit.
	FlagInflated = "inflated"
	// FlagUnread marks an entry that was too deep, too full or closed to be read.
	FlagUnread = "unread"
)

// Change is the net difference at one path. Old is nil for a new entry, and New for one that is gone.
type Change struct {
	Path Name   `json:"path"` // from the folder, with slashes
	Old  *Entry `json:"old,omitzero"`
	New  *Entry `json:"new,omitzero"`
	Flag string `json:"flag,omitzero"`
	// Blob numbers the stored contents of both versions.
	Blob int `json:"blob,omitzero"`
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

// reviewed reports whether c is in a patch and applied without being named.
func (c *Change) reviewed() bool { return c.Flag == "" || c.Flag == FlagOutward }
