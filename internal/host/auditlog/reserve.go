package auditlog

import (
	"crypto/rand"
	"errors"
	"io"
	"os"
	"path/filepath"
)

// Removing records from a full disk first takes room: the write-ahead log must
// be folded into the database, and the removal itself is written ahead. So a
// file holds that room back, and a prune gives it up.
const (
	reserveStep = 256 << 10 // what a prune needs for itself, and the unit of growth
	reserveMax  = 64 << 20
)

// growReserve holds back enough for the write-ahead log and a commit of
// incoming bytes. It takes nothing if it cannot take all.
func growReserve(dir string, incoming int) error {
	have := fileSize(dir, reserveFile)
	want := min(((fileSize(dir, walFile)+int64(incoming))/reserveStep+2)*reserveStep, reserveMax)
	if have >= want {
		return nil
	}
	f, err := os.OpenFile(filepath.Join(dir, reserveFile), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	// Random bytes take their room on a file system that compresses, too.
	if _, err = io.CopyN(f, rand.Reader, want-have); err != nil {
		_ = f.Truncate(have)
	}
	return errors.Join(err, f.Close())
}

func releaseReserve(dir string) { _ = os.Remove(filepath.Join(dir, reserveFile)) }

func fileSize(dir, name string) int64 {
	info, err := os.Stat(filepath.Join(dir, name))
	if err != nil {
		return 0
	}
	return info.Size()
}
