package review

import (
	"errors"
	"os"
	"path/filepath"
)

// rename moves an entry from one open folder to another that is at or beneath it.
func rename(from *os.Root, old string, to *os.Root, name string) error {
	between, err := filepath.Rel(from.Name(), to.Name())
	if err != nil {
		return err
	}
	return from.Rename(old, filepath.Join(between, name))
}

// link is not supported, since Windows does not say how many names a file has.
func link(dirEntry, *os.Root, string) error { return errors.ErrUnsupported }

// linkAny is not supported either, so an undo copies what was moved.
func linkAny(dirEntry, *os.Root, string) error { return errors.ErrUnsupported }
