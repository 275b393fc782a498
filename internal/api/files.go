package api

import (
	"cmp"
	"fmt"
	"io/fs"
	"time"
	"unicode/utf8"

	"github.com/sable/sable"
)

// Entry describes a file, a folder or a link.
type Entry struct {
	Name       string    `json:"name"`
	Type       string    `json:"type" enum:"file,directory,link,other"`
	Size       int64     `json:"size"`
	Mode       string    `json:"mode" doc:"Permissions in octal"`
	ModifiedAt time.Time `json:"modified_at"`
	Link       string    `json:"link,omitempty"`
	Owner      string    `json:"owner,omitempty" doc:"Absent in a plain listing"`
	Group      string    `json:"group,omitempty" doc:"Absent in a plain listing"`
	NameBase64 []byte    `json:"name_base64,omitempty" doc:"The name's bytes, if they are not UTF-8"`
	LinkBase64 []byte    `json:"link_base64,omitempty" doc:"The link's bytes, if they are not UTF-8"`
}

// EntryOf converts the library's form.
func EntryOf(info sable.FileInfo) Entry {
	kind := map[fs.FileMode]string{0: "file", fs.ModeDir: "directory", fs.ModeSymlink: "link"}[info.Mode.Type()]
	return Entry{
		Name: info.Name, Type: cmp.Or(kind, "other"), Size: info.Size, Mode: fmt.Sprintf("%04o", info.Mode.Perm()), ModifiedAt: info.ModTime.UTC(),
		Link: info.Link, Owner: info.Owner, Group: info.Group, NameBase64: unlessUTF8(info.Name), LinkBase64: unlessUTF8(info.Link),
	}
}

// unlessUTF8 returns the bytes of a text that JSON cannot carry, and nil for any other.
func unlessUTF8(text string) []byte {
	if utf8.ValidString(text) {
		return nil
	}
	return []byte(text)
}

// ExactName is the name, byte for byte.
func (e Entry) ExactName() string { return cmp.Or(string(e.NameBase64), e.Name) }

// ExactLink is a link's target, byte for byte.
func (e Entry) ExactLink() string { return cmp.Or(string(e.LinkBase64), e.Link) }

// Entries is a folder, by name.
type Entries struct {
	Entries []Entry `json:"entries"`
}

// Change is a sable.WatchEvent.
type Change struct {
	Path       string `json:"path"`
	PathBase64 []byte `json:"path_base64,omitempty"`
	Change     string `json:"change"`
	Entry      *Entry `json:"entry,omitempty"`
}

// ChangeOf converts the library's form.
func ChangeOf(event sable.WatchEvent) Change {
	change := Change{Path: event.Path, PathBase64: unlessUTF8(event.Path), Change: event.Change}
	if event.Info != nil {
		change.Entry = new(EntryOf(*event.Info))
	}
	return change
}
