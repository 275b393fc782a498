package gitrepo

import (
	"io/fs"
	"os"
)

func openFolder(root *os.Root, dir string) (*os.File, error) { return root.Open(dir) }

func giveTo(fs.FileInfo, *os.Root, string) {}
