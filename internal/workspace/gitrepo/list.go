package gitrepo

import (
	"errors"
	"io"
	"io/fs"
	"os"
)

// List calls visit for each entry of a folder, a few at a time and without a stat. Only an entry's name and type may be used.
func List(root *os.Root, dir string, visit func(fs.DirEntry) error) error {
	f, err := openFolder(root, dir)
	if err != nil {
		return err
	}
	defer f.Close()
	for {
		entries, err := f.ReadDir(256)
		for _, entry := range entries {
			if err := visit(entry); err != nil {
				return err
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}
