//go:build unix

package docker

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/sable/sable/internal/filelock"
)

// createHeld makes a file that takeOver refuses until it is closed. It is
// locked before it has its name, so that no sweep can find it free.
func createHeld(path string) (*os.File, error) {
	f, err := os.CreateTemp(filepath.Dir(path), "new-")
	if err != nil {
		return nil, err
	}
	if err = filelock.Lock(f, false); err == nil {
		err = os.Rename(f.Name(), path)
	}
	if err != nil {
		return nil, errors.Join(err, f.Close(), os.Remove(f.Name()))
	}
	return f, nil
}

// takeOver holds a file whose holder has gone.
func takeOver(path string) (*os.File, error) {
	return filelock.Open(os.OpenFile, path, os.O_RDWR, false)
}
