package protocol

import "io/fs"

// Change is what happened to an entry.
type Change string

// The changes.
const (
	Created  Change = "created"
	Modified Change = "modified"
	Deleted  Change = "deleted"

	// Only a watch gives these. The new name of what was renamed is Created.
	Renamed Change = "renamed"
	Touched Change = "touched" // its permissions, times or attributes
)

// Entry describes a file, in a listing or as a change.
type Entry struct {
	Path    Text
	Change  Change `json:",omitempty"`
	Mode    fs.FileMode
	Size    int64
	ModTime int64   // Unix nanoseconds
	SHA256  string  `json:",omitempty"`
	Target  Text    `json:",omitempty"` // of a symbolic link
	Flag    string  `json:",omitempty"` // of a change that the gate reports
	Detail  *Detail `json:",omitempty"`
}

// Detail is what a stat, a walk and a watch add to an entry that exists.
type Detail struct {
	Owner, Group string
	Leads        *fs.FileMode      `json:",omitempty"` // the mode of what a link leads to, if it leads anywhere
	Attributes   map[string]string `json:",omitempty"` // the extended ones named "user.", without that
}

// MaxAttributes bounds the bytes in the names and values of a file's attributes.
const MaxAttributes = 4 << 10

// Weight is about how many bytes an entry holds.
func (e *Entry) Weight() int {
	n := 64 + len(e.Path) + len(e.Change) + len(e.SHA256) + len(e.Target)
	if d := e.Detail; d != nil {
		n += 32 + len(d.Owner) + len(d.Group)
		for name, value := range d.Attributes {
			n += 32 + len(name) + len(value)
		}
	}
	return n
}

// Refused is an entry of a push that the guest could not apply.
type Refused struct {
	Path Text
	Why  string
}

// MaxEntries bounds the entries that one operation may send.
const MaxEntries = 1 << 20

// Listed ends a series of entries.
type Listed struct {
	Truncated bool
	Quiet     bool // after a call: no process is left
	Idle      bool // after a call: none is left but lasting shells
	DiskHit   bool // after a call: it left a polled folder above the limit
}

// ReplayTime, in Unix nanoseconds, is a modification time that the gate never sets. The guest asks for it to repeat a write of the host's.
const ReplayTime = 1_000_000_007

// ExactPerm is a bit in the Mode of an OpWrite. With it, permissions of 0 are meant, and do not stand for the default.
const ExactPerm = fs.ModeExclusive

// MaxEdited bounds a file that is edited, which the host holds in memory.
const MaxEdited = 16 << 20
