package lockfile

import (
	"errors"
	"os"
)

// Replace gives path its content in one step, once that would survive a power cut.
// It writes to temp first, which must be the caller's own and on the same file system.
func Replace(path, temp string, data []byte) error {
	f, err := os.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	return os.Rename(temp, path)
}
