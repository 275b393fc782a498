package mounts

import (
	"io/fs"
)

// IdentityOf identifies the file that info describes.
func IdentityOf(fs.FileInfo) Identity { return Identity{} }
