package mounts

import (
	"io/fs"
	"os"
)

// IdentityOf identifies the file that info describes.
func IdentityOf(fs.FileInfo) Identity { return Identity{} }

// list reads a folder. Windows has no set-id bits to look for.
func list(dir *os.Root, _ bool) ([]entry, error) {
	found, err := fs.ReadDir(dir.FS(), ".")
	entries := make([]entry, len(found))
	for i, e := range found {
		entries[i] = entry{e.Name(), e.Type()}
	}
	return entries, err
}
